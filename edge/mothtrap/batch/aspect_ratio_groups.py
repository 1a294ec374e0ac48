"""Route frames to one sheet pipeline per aspect ratio, whatever their resolution."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mothtrap.frames import Box, Frame
from mothtrap.io.resize import resize_image
from mothtrap.sheet.checkpoint import SheetCheckpoint
from mothtrap.sheet.pipeline import SheetPipeline, VisitChange

Shape = tuple[int, int]

_ASPECT_TOLERANCE = 0.01
_MAX_GROUP_COUNT = 4


@dataclass
class _AspectRatioGroup:
    aspect: float
    small_shape: Shape
    pipeline: SheetPipeline


class AspectRatioGroups:
    """Creates each pipeline on demand, with `create_pipeline(small_shape, frame_interval_s)`."""

    def __init__(self, create_pipeline: Callable[[Shape, float], SheetPipeline]) -> None:
        self._create_pipeline = create_pipeline
        self._groups: list[_AspectRatioGroup] = []  # most recently used first
        self._changes: list[VisitChange] = []
        self.pipeline_count = 0
        self.undersized_count = 0
        self.is_empty_photo_ignored = False
        self.checkpoints: dict[Shape, SheetCheckpoint] = {}

    def update(self, frame: Frame, frame_interval_s: float) -> list[tuple[str, Box]]:
        """Process `frame`. Return the id and box of each visible track."""
        group = self._get_group(frame, frame_interval_s)
        height, width = group.small_shape
        if frame.small.shape[:2] != group.small_shape:
            frame = replace(frame, small=resize_image(frame.small, width, height))
        track_boxes = group.pipeline.update(frame)
        group.pipeline.classify_keyframes()
        self.is_empty_photo_ignored |= group.pipeline.is_empty_photo_ignored
        return track_boxes

    def take_changes(self) -> list[VisitChange]:
        """Return the visit changes of all pipelines since the last call."""
        changes, self._changes = self._changes, []
        return changes + [change for group in self._groups for change in group.pipeline.take_changes()]

    def finish(self) -> None:
        """Close every visit, and keep the final checkpoints in `checkpoints`."""
        while self._groups:
            self._finish_oldest()

    def _get_group(self, frame: Frame, frame_interval_s: float) -> _AspectRatioGroup:
        aspect = frame.width_px / frame.height_px
        for index, group in enumerate(self._groups):
            if abs(aspect / group.aspect - 1) < _ASPECT_TOLERANCE:
                self._groups.insert(0, self._groups.pop(index))
                return group
        if len(self._groups) == _MAX_GROUP_COUNT:
            self._finish_oldest()
        shape = frame.small.shape[0], frame.small.shape[1]
        self._groups.insert(0, _AspectRatioGroup(aspect, shape, self._create_pipeline(shape, frame_interval_s)))
        self.pipeline_count += 1
        return self._groups[0]

    def _finish_oldest(self) -> None:
        group = self._groups.pop()
        self.checkpoints[group.small_shape] = group.pipeline.create_checkpoint()
        self.undersized_count += group.pipeline.undersized_count
        group.pipeline.finish()
        self._changes += group.pipeline.take_changes()
