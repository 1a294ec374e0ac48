"""The state of one tracked object. Times are POSIX seconds, and pixels are those of `Frame.small`."""

import math
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from mothtrap.kernels.appearance import Appearance
from mothtrap.sheet.checkpoint import StoredDetection, StoredTrack, TrackState
from mothtrap.sheet.detection import Bounds, Detection

# A shorter step is wind or noise in the box, and is not added to the path.
_MIN_PATH_STEP_PX = 6.0
# A flier can hover for a frame or two, so a new pose is trusted only after this many.
_SETTLED_FRAME_COUNT = 4


@dataclass(slots=True, eq=False, kw_only=True)
class Track:
    """One insect or mark."""

    id: str
    """Empty for an object that was there before this night, and has not moved."""
    state: TrackState = TrackState.VISIBLE
    detection: Detection
    """The latest detection. Its template is matched at `offset`."""
    offset: tuple[int, int] = (0, 0)
    reference: Detection
    """The latest detection that shows the whole insect at rest, or else the best."""
    resting_pose: tuple[Detection, tuple[int, int]] | None = None
    """While it moves, the detection and offset with which it last rested."""
    start_s: float
    end_s: float
    waypoint: tuple[float, float]
    """The end of the path."""
    resting_bounds: Bounds
    """Where it has stayed for the most frames."""
    frame_count: int = 0
    detection_count: int = 0
    """The frames in which it was sharp, and the network detected it above its threshold."""
    undersized_frame_count: int = 0
    stationary_frame_count: int = 0
    max_stationary_frame_count: int = 0
    missed_frame_count: int = 0
    missing_since_s: float = 0.0
    box_area_sum_px: float = 0.0
    path_px: float = 0.0
    has_arrived: bool = False
    """It was not in the night's first frame."""

    @classmethod
    def from_detection(cls, track_id: str, detection: Detection, time_s: float) -> Self:
        """Create a track with no frames yet. With an empty `track_id` it is a mark."""
        return cls(
            id=track_id,
            state=TrackState.VISIBLE if track_id else TrackState.MARK,
            detection=detection,
            reference=detection,
            start_s=time_s,
            end_s=time_s,
            waypoint=detection.bounds.centre,
            resting_bounds=detection.bounds,
        )

    @classmethod
    def from_stored(cls, stored: StoredTrack) -> Self:
        """Restore a track from a checkpoint."""
        values: dict[str, Any] = msgspec.structs.asdict(stored) | {
            "detection": _restore_detection(stored.detection),
            "reference": _restore_detection(stored.reference),
            "resting_bounds": Bounds(*stored.resting_bounds),
        }
        return cls(**values)

    def to_stored(self) -> StoredTrack:
        """Return the track's checkpoint."""
        values = {name: getattr(self, name) for name in StoredTrack.__struct_fields__}
        values |= {name: StoredDetection(*values[name]) for name in ("detection", "reference")}
        return StoredTrack(**values)

    def to_mark(self) -> "Track":
        """Return a mark at this position, with no id and no history."""
        mark = Track.from_detection("", self.detection, 0.0)
        mark.follow_camera(*self.offset)
        return mark

    @property
    def bounds(self) -> Bounds:
        """The latest known position."""
        return self.detection.bounds.translate(*self.offset)

    @property
    def has_moved(self) -> bool:
        """Whether its path is longer than half its size."""
        return self.path_px > self.reference.bounds.size / 2

    @property
    def has_rested(self) -> bool:
        """Whether it has been unmoved between two frames."""
        return self.max_stationary_frame_count > 0

    @property
    def is_undersized(self) -> bool:
        """Whether it was under the size limit in most frames."""
        return 2 * self.undersized_frame_count > self.frame_count

    def set_detection(self, detection: Detection, *, is_confident: bool) -> None:
        """Move the track to `detection`, which replaces its template."""
        if self.stationary_frame_count > 0 and not (self.resting_pose or self.detection.is_at_edge):
            self.resting_pose = (self.detection, self.offset)
        self.detection, self.stationary_frame_count = detection, -1
        self.set_offset(0, 0)
        self.detection_count += is_confident
        if not self.has_rested:
            self._update_reference()

    def _update_reference(self) -> None:
        is_larger = self.detection.appearance.area > self.reference.appearance.area
        if not self.detection.is_at_edge or (self.reference.is_at_edge and is_larger):
            self.reference = self.detection._replace(score=self.detection.score or self.reference.score)

    def set_offset(self, offset_x: int, offset_y: int) -> None:
        """Move the track relative to its latest detection."""
        self.offset = (offset_x, offset_y)
        if (step_px := math.dist(self.waypoint, centre := self.bounds.centre)) > _MIN_PATH_STEP_PX:
            self.path_px, self.waypoint = self.path_px + step_px, centre

    def record_frame(self, time_s: float, *, is_undersized: bool) -> None:
        """Count a frame in which the object is visible."""
        self.end_s, self.missed_frame_count = time_s, 0
        self.frame_count += 1
        self.undersized_frame_count += is_undersized
        self.box_area_sum_px += self.detection.size**2
        self.stationary_frame_count += 1
        if self.stationary_frame_count == _SETTLED_FRAME_COUNT:
            self.resting_pose = None
            self._update_reference()
        if self.stationary_frame_count > self.max_stationary_frame_count:
            self.max_stationary_frame_count, self.resting_bounds = self.stationary_frame_count, self.detection.bounds
        if self.state is not TrackState.MARK:
            self.state = TrackState.VISIBLE

    def record_miss(self, time_s: float) -> None:
        """Count a frame in which the object is not visible."""
        if not self.missed_frame_count:
            self.missing_since_s = time_s
        self.missed_frame_count += 1

    def follow_camera(self, shift_x: int, shift_y: int) -> None:
        """Displace the track with the image, adding nothing to its path."""
        self.offset = (self.offset[0] + shift_x, self.offset[1] + shift_y)
        self.waypoint = (self.waypoint[0] + shift_x, self.waypoint[1] + shift_y)


def _restore_detection(stored: StoredDetection) -> Detection:
    return Detection(
        Bounds(*stored.bounds), stored.score, Appearance(*stored.appearance), stored.template, stored.is_at_edge
    )
