"""Sort an archive into sequences: one camera's photos, or videos, of one night in time order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, tzinfo
from os import fsdecode, fsencode
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.discovery import SourceDirectory
from mothtrap.batch.file_names import get_camera_path
from mothtrap.batch.file_times import TimedFile, TimeOptions, TimeResolver
from mothtrap.batch.fingerprints import FILE_IDENTITY, compute_file_fingerprint
from mothtrap.batch.timestamps import (
    is_factory_default_time,
    is_plausible_time,
    resolve_utc_offsets,
    to_local_time,
    to_wall_seconds,
)
from mothtrap.errors import InputError
from mothtrap.io.exif import read_exif_time
from mothtrap.io.images import UnreadableImageError
from mothtrap.records.visit import get_night_date

_EXIF_ZONE_SAMPLE_COUNT = 3
_MAX_VIDEO_LEAD_S = 10


class MediaFile(NamedTuple):
    """A photo, or a video with its start time."""

    directory: SourceDirectory
    name: str
    fingerprint: int
    clock_s: float
    utc_s: float

    @property
    def path(self) -> Path:
        """The absolute path."""
        return self.directory.path / self.name

    @property
    def label(self) -> str:
        """The path relative to the input directory."""
        return self.directory.label + self.name


@dataclass(frozen=True)
class FrameSequence:
    """One camera's files of one night. They are held in arrays, since a season has millions."""

    camera_path: tuple[str, ...]
    """The directory's path without dates, then the camera's name if the files have one."""
    night: date
    zone: tzinfo
    is_video: bool
    is_dated: bool
    """Whether the times come from the files' names or metadata."""
    clock_trusted: bool
    directories: tuple[SourceDirectory, ...]
    directory_indices: NDArray[np.int32]
    names: NDArray[np.bytes_]
    identities: NDArray[Any]
    """Of dtype `FILE_IDENTITY`, in time order."""

    @property
    def start_s(self) -> float:
        """The Unix time of the first file."""
        return float(self.identities["utc_s"][0])

    @property
    def end_s(self) -> float:
        """The Unix time of the last file."""
        return float(self.identities["utc_s"][-1])

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[MediaFile]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> MediaFile:
        directory = self.directories[self.directory_indices[index]]
        return MediaFile(directory, fsdecode(self.names[index]), *self.identities[index].item())

    def get_frame_interval_s(self) -> float:
        """Return the median time between files. A single photo is a time-lapse, and frames may share a second."""
        gaps = np.sort(np.diff(self.identities["utc_s"]))
        return max(float(gaps[len(gaps) // 2]), 0.1) if len(gaps) else 3600.0

    def select_files(self, indices: NDArray[Any]) -> "FrameSequence":
        """Return the sequence of the files at `indices`, an index array or a mask."""
        return replace(
            self,
            directory_indices=self.directory_indices[indices],
            names=self.names[indices],
            identities=self.identities[indices],
        )

    def merge(self, other: "FrameSequence") -> "FrameSequence":
        """Return this sequence with the files of `other` added, in time order."""
        merged = replace(
            self,
            is_dated=self.is_dated and other.is_dated,
            clock_trusted=self.clock_trusted and other.clock_trusted,
            directories=self.directories + other.directories,
            directory_indices=np.concatenate([self.directory_indices, other.directory_indices + len(self.directories)]),
            names=np.concatenate([self.names, other.names]),
            identities=np.concatenate([self.identities, other.identities]),
        )
        return merged.select_files(np.argsort(merged.identities["utc_s"], kind="stable"))


def build_sequences(
    directories: Iterable[tuple[SourceDirectory, Sequence[str]]], options: TimeOptions, diagnostics: Diagnostics
) -> list[FrameSequence]:
    """Return the sequences in the directories' named files, by camera and night.

    Raises InputError if a time zone is needed and unknown.
    """
    parts: defaultdict[tuple[tuple[str, ...], date], list[FrameSequence]] = defaultdict(list)
    for directory, names in directories:
        for part in _split_directory(directory, names, options, diagnostics):
            parts[part.camera_path, part.night].append(part)
    joined = (sequence for key in sorted(parts) for sequence in _join_parts(parts[key], diagnostics))
    return [_check_clock(sequence, diagnostics) for sequence in joined]


def _split_directory(
    directory: SourceDirectory, names: Sequence[str], options: TimeOptions, diagnostics: Diagnostics
) -> Iterator[FrameSequence]:
    groups: defaultdict[tuple[str, date, bool], list[tuple[datetime, TimedFile]]] = defaultdict(list)
    hours = set()
    for file in TimeResolver(directory.path, options, diagnostics).resolve_times(names):
        assert file.clock
        hours.add(file.clock.hour)
        clock = file.clock.astimezone(options.zone) if file.clock.tzinfo and options.zone else file.clock
        groups[file.parsed.camera, get_night_date(clock), file.is_video].append((clock, file))
    for (camera, night, is_video), group in groups.items():
        first_bracket = min(file.parsed.bracket_index for _, file in group)
        exposures = [(clock, file) for clock, file in group if file.parsed.bracket_index == first_bracket]
        if len(exposures) < len(group):
            diagnostics.ignored["further exposures of an HDR bracket"] += len(group) - len(exposures)
        exposures.sort(key=lambda item: (to_wall_seconds(item[0]), item[1].parsed.frame_index, item[1].parsed.counter))
        clocks, files = zip(*exposures, strict=True)
        zone = options.zone or _find_zone(directory.path, files)
        part = FrameSequence(
            camera_path=(*get_camera_path(str(directory.path), hours), *filter(None, [camera])),
            night=night,
            zone=zone,
            is_video=is_video,
            is_dated=all(file.is_dated for file in files),
            clock_trusted=all(file.clock_trusted for file in files),
            directories=(directory,),
            directory_indices=np.zeros(len(files), np.int32),
            names=np.array([fsencode(file.name) for file in files]),
            identities=_identify_files(directory.path, files, clocks, zone, diagnostics),
        )
        if len(part := _drop_duplicates(part, diagnostics)):
            yield part


def _identify_files(
    directory: Path, files: Sequence[TimedFile], clocks: Sequence[datetime], zone: tzinfo, diagnostics: Diagnostics
) -> NDArray[Any]:
    """Return the `FILE_IDENTITY` of each file. The fingerprint of an empty or unreadable file is 0."""
    identities = np.zeros(len(files), FILE_IDENTITY)
    for index, file in enumerate(files):
        try:
            identities["fingerprint"][index] = compute_file_fingerprint(f"{directory}/{file.name}")
        except UnreadableImageError as error:
            diagnostics.skip_file(error.path, error.reason)
    identities["clock_s"] = [to_wall_seconds(file.clock) for file in files if file.clock]
    wall_s = np.array([to_wall_seconds(clock) for clock in clocks])
    counters = np.array([file.parsed.counter for file in files])
    offsets = resolve_utc_offsets(wall_s, zone, counters, lambda index: (directory / files[index].name).stat().st_mtime)
    if offsets.warning and not all(clock.tzinfo for clock in clocks):
        diagnostics.warn(f"{directory}, night of {get_night_date(clocks[0])}: {offsets.warning}.")
    identities["utc_s"] = [
        clock.timestamp() if clock.tzinfo else utc_s
        for clock, utc_s in zip(clocks, (wall_s - offsets.seconds).tolist(), strict=True)
    ]
    return identities


def _drop_duplicates(part: FrameSequence, diagnostics: Diagnostics) -> FrameSequence:
    """Sort `part` by time, without unreadable files and without copies that have the time of their original."""
    readable = np.flatnonzero(part.identities["fingerprint"])
    # An undated copy was given a time of its own.
    keys = part.identities[["fingerprint", "utc_s"] if part.is_dated or not part.is_video else ["fingerprint"]]
    unique = readable[np.sort(np.unique(keys[readable], return_index=True)[1])]
    if len(unique) < len(readable):
        diagnostics.ignored["copies of other files"] += len(readable) - len(unique)
    return part.select_files(unique[np.argsort(part.identities["utc_s"][unique], kind="stable")])


def _find_zone(directory: Path, files: Sequence[TimedFile]) -> tzinfo:
    for file in files:
        if file.clock and file.clock.tzinfo:
            return file.clock.tzinfo
    for file in files[:_EXIF_ZONE_SAMPLE_COUNT]:
        with suppress(UnreadableImageError):
            if (exif_time := read_exif_time(directory / file.name)) and exif_time.tzinfo:
                return exif_time.tzinfo
    raise InputError(
        f"The files in {directory} do not state their time zone. Give the zone of the camera's clock with "
        "--timezone, such as --timezone Europe/Copenhagen or --timezone UTC."
    )


def _join_parts(parts: list[FrameSequence], diagnostics: Diagnostics) -> list[FrameSequence]:
    """Join the parts of one camera path and night that follow each other. Parts that overlap in time stay separate."""
    joined: list[FrameSequence] = []
    for part in sorted(parts, key=lambda part: (part.is_video, part.start_s, part.directories[0].path)):
        if part.is_video and any(_duplicates_photos(part, sequence) for sequence in joined):
            for file in part:
                diagnostics.skip_file(file.path, "a video of a time that the photos beside it cover")
            continue
        for index, sequence in enumerate(joined):
            if sequence.is_video == part.is_video and sequence.end_s < part.start_s:
                joined[index] = sequence.merge(part)
                break
        else:
            joined.append(part)
    return joined


def _duplicates_photos(videos: FrameSequence, photos: FrameSequence) -> bool:
    """Motion can save each event as both photos and a video, which starts a few seconds earlier."""
    if photos.is_video or len(photos) <= 2 * len(videos):
        return False
    return videos.start_s <= photos.end_s and videos.end_s >= photos.start_s - _MAX_VIDEO_LEAD_S


def _check_clock(sequence: FrameSequence, diagnostics: Diagnostics) -> FrameSequence:
    start = to_local_time(sequence.start_s, sequence.zone)
    if not sequence.is_dated or (is_plausible_time(start) and not is_factory_default_time(start)):
        return sequence
    diagnostics.warn(
        f"{sequence[0].path} is dated {start:%Y-%m-%d %H:%M}, so the camera's clock was probably reset or not set. "
        "The records of that night have clock_trusted false."
    )
    return replace(sequence, clock_trusted=False)
