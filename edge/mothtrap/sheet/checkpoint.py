"""The stored state of a sheet pipeline. Its field names are a storage format, independent of `Track`."""

from datetime import date
from enum import Enum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from mothtrap.errors import MothtrapError
from mothtrap.records.visit import Rank

FORMAT_VERSION = 2

type StoredBounds = tuple[float, float, float, float]
type _Positive = Annotated[float, Meta(gt=0)]
type _Side = Annotated[int, Meta(ge=1, le=16384)]


class CheckpointError(MothtrapError):
    """A stored checkpoint cannot be decoded."""


class CheckpointVersionError(CheckpointError):
    """A stored checkpoint was written by a newer release."""


class TrackState(Enum):
    """The life cycle of a track. The values are stored."""

    VISIBLE = "visible"
    OCCLUDED = "occluded"
    """Not found, and something covers its position."""
    LOST = "lost"
    """Not found, and its position is empty."""
    MARK = "mark"
    """Part of the sheet. It cannot move or time out unless its position is seen empty."""
    ENDED = "ended"


class StoredIdentification(Struct, frozen=True):
    """The stored form of `Identification`."""

    taxon: str
    rank: Rank
    confidence: float
    best_species: str
    is_non_insect: bool = field(name="is_mark")
    is_confident: bool = field(name="is_sure")
    order: str | None = None
    family: str | None = None
    non_insect_probability: float = 0.0


class StoredDetection(Struct, frozen=True):
    """The stored form of `Detection`."""

    bounds: StoredBounds
    score: float
    appearance: tuple[_Positive, _Positive, _Positive, float, float, float, float, float, float]
    template: bytes
    """Empty after a migration from version 1: it is then sampled from the next frame."""
    is_at_edge: bool


class StoredTrack(Struct, frozen=True, kw_only=True):
    """The stored form of `Track`."""

    id: str
    state: TrackState
    detection: StoredDetection
    offset: tuple[int, int] = (0, 0)
    reference: StoredDetection
    start_s: float
    end_s: float
    waypoint: tuple[float, float]
    resting_bounds: StoredBounds
    frame_count: int
    detection_count: int
    undersized_frame_count: int
    stationary_frame_count: int
    max_stationary_frame_count: int
    missed_frame_count: int
    missing_since_s: float
    box_area_sum_px: float
    path_px: float
    has_arrived: bool


class TrackCheckpoint(Struct, frozen=True):
    """One track, with its classification and whether its visit was reported."""

    track: StoredTrack
    identification: StoredIdentification | None
    keyframe_quality: float
    is_counted: bool


class SheetCheckpoint(Struct, frozen=True, kw_only=True):
    """What a pipeline needs to resume after a restart, or on the next night."""

    format_version: int = FORMAT_VERSION
    night: date
    small_shape: tuple[_Side, _Side] | None
    """The height and width of `Frame.small`, in whose pixels the tracks are stored."""
    source_scale: float
    """Source pixels per pixel of `Frame.small`."""
    utc_offset_s: float
    undersized_count: int = 0
    tracks: tuple[TrackCheckpoint, ...]


class _Header(Struct):
    format_version: int = 1


def encode_checkpoint(checkpoint: SheetCheckpoint) -> bytes:
    """Serialise `checkpoint` as JSON."""
    return msgspec.json.encode(checkpoint)


def decode_checkpoint(data: bytes | msgspec.Raw) -> SheetCheckpoint:
    """Parse or migrate a checkpoint. Raise `CheckpointVersionError` if it is newer, `CheckpointError` if invalid."""
    try:
        version = msgspec.json.decode(data, type=_Header).format_version
        if version > FORMAT_VERSION:
            raise CheckpointVersionError(
                f"The sheet checkpoint has format_version={version}, and this release reads up to {FORMAT_VERSION}. "
                "Install the newer mothtrap that wrote it."
            )
        if version == 1:
            return _migrate_version_1(msgspec.json.decode(data, type=_CheckpointV1))
        return msgspec.json.decode(data, type=SheetCheckpoint)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CheckpointError(f"The sheet checkpoint cannot be decoded: {error}") from error


class _DetectionV1(Struct):
    blob: Annotated[list[float], Meta(min_length=16, max_length=16)]

    def migrate(self) -> StoredDetection:
        x, y, width, height, area, at_edge, _, _, length, breadth, _, red, green, blue, contrast, sharpness = self.blob
        appearance = (area, length, breadth, length, red, green, blue, contrast, sharpness)
        return StoredDetection((x, y, x + width, y + height), 1.0, appearance, b"", bool(at_edge))


class _TrackV1(Struct):
    id: str
    detection: _DetectionV1 = field(name="sighting")
    reference: _DetectionV1 = field(name="portrait")
    start_s: float
    end_s: float
    frames: int
    clear_frames: int
    tiny_frames: int
    still_frames: int
    missed_frames: int
    missing_since_s: float
    box_area_sum_px: int
    path_px: float
    is_hidden: bool
    has_arrived: bool
    is_fixture: bool

    def migrate(self) -> StoredTrack:
        detection = self.detection.migrate()
        left, top, right, bottom = detection.bounds
        missing_state = TrackState.OCCLUDED if self.is_hidden else TrackState.LOST
        return StoredTrack(
            id=self.id,
            state=TrackState.MARK if self.is_fixture else missing_state if self.missed_frames else TrackState.VISIBLE,
            detection=detection,
            reference=self.reference.migrate(),
            start_s=self.start_s,
            end_s=self.end_s,
            waypoint=((left + right) / 2, (top + bottom) / 2),
            resting_bounds=detection.bounds,
            frame_count=self.frames,
            detection_count=self.clear_frames,
            undersized_frame_count=self.tiny_frames,
            stationary_frame_count=self.still_frames,
            max_stationary_frame_count=self.still_frames,
            missed_frame_count=self.missed_frames,
            missing_since_s=self.missing_since_s,
            box_area_sum_px=self.box_area_sum_px,
            path_px=self.path_px,
            has_arrived=self.has_arrived,
        )


class _TrackCheckpointV1(Struct):
    track: _TrackV1
    identification: StoredIdentification | None
    view_quality: float
    is_counted: bool


class _CheckpointV1(Struct):
    night: date
    small_shape: tuple[_Side, _Side] | None
    utc_offset_s: float
    tracks: list[_TrackCheckpointV1]
    zoom: float = 1.0


def _migrate_version_1(old: _CheckpointV1) -> SheetCheckpoint:
    # Version 1 also tracked specks and stains, which it would never have counted.
    tracks = tuple(
        TrackCheckpoint(
            entry.track.migrate(),
            entry.identification
            and msgspec.structs.replace(
                entry.identification, non_insect_probability=float(entry.identification.is_non_insect)
            ),
            entry.view_quality,
            entry.is_counted,
        )
        for entry in old.tracks
        if entry.track.clear_frames or entry.track.is_fixture or entry.is_counted
    )
    return SheetCheckpoint(
        night=old.night,
        small_shape=old.small_shape,
        source_scale=old.zoom,
        utc_offset_s=old.utc_offset_s,
        tracks=tracks,
    )
