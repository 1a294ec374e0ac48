"""The job that runs the sheet pipeline over one sequence, and returns its visits and crops."""

import io
import os
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from mothtrap.batch.annotation import AnnotatedVideo
from mothtrap.batch.aspect_ratio_groups import AspectRatioGroups, Shape
from mothtrap.batch.box_spool import BoxSpool
from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.frame_loader import FileFrame, FrameLoader
from mothtrap.batch.scheduler import ProgressCallback
from mothtrap.batch.sequences import FrameSequence
from mothtrap.batch.timestamps import to_local_time
from mothtrap.cameras.image_quality import ImageQuality, measure_sheet_brightness
from mothtrap.config import Config
from mothtrap.errors import InputError
from mothtrap.frames import Box, Image
from mothtrap.io.atomic_write import write_atomically
from mothtrap.records.visit import Visit
from mothtrap.sheet.checkpoint import CheckpointError, SheetCheckpoint, decode_checkpoint, encode_checkpoint
from mothtrap.sheet.pipeline import SheetPipeline, SheetPipelineFactory, VisitChange
from mothtrap.store.crop_cache import DESK_CROP_SIDE_PX, encode_crop
from mothtrap.store.keyframes import KeyframeLocation
from mothtrap.store.record_matching import compute_box_iou

# Visit ids derive from the pipeline's trap, and must not change when the footage is assigned to another one.
_PIPELINE_TRAP = "archive"
_FRAMES_PER_POLL = 100

_factory_cache = threading.local()


class ClosedVisit(NamedTuple):
    """A counted visit with its encoded crop."""

    visit: Visit
    crop: bytes | None
    keyframe: KeyframeLocation | None


@dataclass
class SheetResult:
    """The result of a `SheetJob`. `start` and `end` are None if no frame could be decoded."""

    model: str
    visits: dict[str, ClosedVisit] = field(default_factory=dict)
    start: datetime | None = None
    end: datetime | None = None
    frame_count: int = 0
    duration_s: float = 0.0
    degraded_s: float = 0.0
    undersized_count: int = 0
    checkpoints: bytes | None = None
    boxes: bytes = b""
    """The contents of a `BoxSpool`."""
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


@dataclass(frozen=True, kw_only=True)
class SheetJob:
    """Counts one camera's night."""

    config: Config
    run_id: str
    """Jobs with the same id share their configuration, so a worker loads the models once."""
    sequence: FrameSequence
    trap: str
    source_id: str
    checkpoints: bytes | None = None
    """`SheetResult.checkpoints` of the camera's previous night."""
    interval_s: float | None = None
    thread_count: int = 1
    with_boxes: bool = False
    video_path: Path | None = None
    """Where to write the annotated video."""

    @property
    def file_count(self) -> int:
        """The number of photos or videos."""
        return len(self.sequence)

    def run(self, advance: ProgressCallback) -> SheetResult:
        """Track and classify the insects. Raises InputError if the files or models are not accessible."""
        if not (directory := self.sequence.directories[0].path).is_dir():
            raise InputError(f"{directory} does not exist on {os.uname().nodename}.")
        with ExitStack() as stack:
            return _SheetRun(self, stack).process_frames(advance)


class _SheetRun:
    def __init__(self, job: SheetJob, stack: ExitStack) -> None:
        self._job, self._stack = job, stack
        self._factory = _get_factory(job)
        self._result = SheetResult(self._factory.classifier.name)
        self._groups = AspectRatioGroups(self._create_pipeline)
        self._checkpoints = _decode_checkpoints(job.checkpoints)
        self._video: AnnotatedVideo | None = None
        self._crops: dict[str, Image] = {}
        self._samples: dict[str, _TrackSamples] = {}
        self._is_degraded = False

    def process_frames(self, advance: ProgressCallback) -> SheetResult:
        job, result = self._job, self._result
        loader = FrameLoader(
            job.sequence, result.diagnostics, thread_count=job.thread_count, interval_s=job.interval_s, advance=advance
        )
        boxes, interval_s = BoxSpool(box_buffer := io.BytesIO()), 0.0
        for item in loader:
            track_boxes = self._groups.update(item.frame, interval_s := item.frame_interval_s)
            self._add_effort(item)
            for track_id, box in track_boxes:
                (self._samples.get(track_id) or self._samples.setdefault(track_id, _TrackSamples())).add(item, box)
            if job.with_boxes:
                boxes.add_frame(item.file.label, item.number, item.frame.time, track_boxes)
            if job.video_path:
                self._annotate_frame(job.video_path, item, track_boxes)
            elif result.frame_count % _FRAMES_PER_POLL == 0:
                self._collect_visits()
        self._groups.finish()
        self._collect_visits()
        if result.start and result.end:
            result.duration_s = (result.end - result.start).total_seconds() + interval_s
            unreadable_count = 0 if job.sequence.is_video else len(job.sequence) - result.frame_count
            result.degraded_s += interval_s * (self._is_degraded + unreadable_count)
        result.boxes = box_buffer.getvalue()
        result.undersized_count = self._groups.undersized_count
        checkpoints = self._groups.checkpoints.items()
        result.checkpoints = msgspec.msgpack.encode([(shape, encode_checkpoint(state)) for shape, state in checkpoints])
        self._add_diagnostics()
        return result

    def _create_pipeline(self, shape: Shape, frame_interval_s: float) -> SheetPipeline:
        return self._factory.create_pipeline(
            trap=_PIPELINE_TRAP,
            stream=self._job.source_id,
            night=self._job.sequence.night,
            frame_interval_s=frame_interval_s,
            checkpoint=self._checkpoints.get(shape),
        )

    def _add_effort(self, item: FileFrame) -> None:
        """A dark or overexposed frame degrades the time until the next frame."""
        result, time = self._result, item.frame.time
        if self._is_degraded and result.end:
            result.degraded_s += (time - result.end).total_seconds()
        self._is_degraded = ImageQuality(measure_sheet_brightness(item.frame.small), None).error_message is not None
        result.start, result.end = result.start or time, time
        result.frame_count += 1

    def _annotate_frame(self, path: Path, item: FileFrame, track_boxes: list[tuple[str, Box]]) -> None:
        if self._video is None:
            temp_path = self._stack.enter_context(write_atomically(path))
            self._video = self._stack.enter_context(closing(AnnotatedVideo(temp_path)))
        self._video.update_labels(change.visit for change in self._collect_visits())
        self._video.add_frame(item.frame, track_boxes)

    def _collect_visits(self) -> list[VisitChange]:
        changes = self._groups.take_changes()
        for visit, crop in changes:
            if crop is not None:
                self._crops[visit.id] = crop
            if visit.state == "closed":
                self._result.visits[visit.id] = self._close_visit(visit, self._crops.pop(visit.id, None))
            elif visit.state == "retracted":
                self._result.visits.pop(visit.id, None)
        return changes

    def _close_visit(self, visit: Visit, crop: Image | None) -> ClosedVisit:
        job, sequence = self._job, self._job.sequence
        start, end = (to_local_time(time.timestamp(), sequence.zone) for time in (visit.start, visit.end))
        visit = replace(visit, trap=job.trap, start=start, end=end, clock_trusted=sequence.clock_trusted)
        keyframe = None
        if samples := self._samples.pop(visit.id, None):
            crop_fraction = None if crop is None else crop.shape[1] / samples.full_width_px
            width_mm = job.config.sheet.width_mm
            crop_width_mm = round(crop_fraction * width_mm, 1) if crop_fraction and width_mm else None
            keyframe = replace(samples.choose_location(visit), crop_width_mm=crop_width_mm)
            keyframe = keyframe if sequence.is_video else replace(keyframe, frame_number=None)
        return ClosedVisit(visit, None if crop is None else encode_crop(crop, DESK_CROP_SIDE_PX), keyframe)

    def _add_diagnostics(self) -> None:
        diagnostics, sequence = self._result.diagnostics, self._job.sequence
        diagnostics.notices = dict.fromkeys(self._factory.classifier.notices)
        if self._groups.is_empty_photo_ignored:
            diagnostics.warn("sheet.empty_photo was ignored for images with a different aspect ratio.")
        if self._groups.pipeline_count > 1:
            diagnostics.warn(
                f"{sequence.directories[0].path}, night of {sequence.night}: the images differ in aspect ratio. "
                "Each ratio is tracked separately, so an insect that appears in two counts twice."
            )


class _TrackSamples:
    """The boxes of a track in its frames 1, 2, 4, 8 and so on."""

    def __init__(self) -> None:
        self.full_width_px = 1
        self._frame_count = 0
        self._samples: list[tuple[list[float], KeyframeLocation]] = []

    def add(self, item: FileFrame, box: Box) -> None:
        self._frame_count += 1
        if self._frame_count.bit_count() == 1:
            self.full_width_px = item.full_width_px
            sides = (item.frame.width_px, item.frame.height_px) * 2
            location = KeyframeLocation(
                path=os.fsencode(item.file.path),
                frame_number=item.number,
                orientation=item.orientation,
                box=(int(box.x), int(box.y), int(box.width), int(box.height)),
            )
            self._samples.append(([value / side for value, side in zip(box, sides, strict=True)], location))

    def choose_location(self, visit: Visit) -> KeyframeLocation:
        """Return the latest of the samples nearest to where the insect stayed longest."""
        return max(reversed(self._samples), key=lambda item: compute_box_iou(item[0], visit.box or item[0]))[1]


def _get_factory(job: SheetJob) -> SheetPipelineFactory:
    key = (job.run_id, str(job.sequence.zone))
    if getattr(_factory_cache, "key", None) != key:
        _factory_cache.factory, _factory_cache.key = SheetPipelineFactory(job.config, timezone=job.sequence.zone), key
    factory: SheetPipelineFactory = _factory_cache.factory
    return factory


def _decode_checkpoints(data: bytes | None) -> dict[Shape, SheetCheckpoint]:
    with suppress(CheckpointError, msgspec.DecodeError):  # the night is then counted as the camera's first
        items = msgspec.msgpack.decode(data or b"", type=list[tuple[Shape, bytes]])
        return {shape: decode_checkpoint(encoded) for shape, encoded in items}
    return {}
