"""The worker tasks: a camera with its pipeline. Frames and events never leave the worker process."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, override

from msgspec import Struct

from mothtrap.config import Config
from mothtrap.sheet.checkpoint import decode_checkpoint, encode_checkpoint
from mothtrap.station.checkpoint import SheetState
from mothtrap.station.health_warnings import HealthWarning, WarningType
from mothtrap.station.workers.process import WorkerTask

if TYPE_CHECKING:
    from mothtrap.cameras.image_quality import ImageQuality
    from mothtrap.cameras.protocols import Camera
    from mothtrap.flight.pipeline import TrackedFlight
    from mothtrap.sheet.pipeline import SheetPipeline, VisitChange

type Command = Literal["open", "capture", "pause", "finish"]

CHECKPOINT_PERIOD = timedelta(minutes=1)
_CLASSIFICATION_FRACTION = 0.5  # of the frame interval
_VIEW_JPEG_QUALITY = 80


class CaptureOptions(NamedTuple):
    """The options of a sheet capture."""

    max_keyframes: int | None = None
    """The maximum number of keyframes to classify afterwards, or None for no limit."""
    include_view: bool = False


class Request(NamedTuple):
    """A command for a worker, with the station's time."""

    command: Command
    time: datetime
    options: CaptureOptions = CaptureOptions()


class Response(Struct):
    """A worker's results since its last response."""

    changes: "list[VisitChange]" = []
    checkpoint: bytes | None = None
    """The encoded sheet checkpoint. Sent with every change, and once per `CHECKPOINT_PERIOD`."""
    image_quality: "ImageQuality | None" = None
    undersized_count: int = 0
    view_jpeg: bytes | None = None
    """The downscaled frame, if `CaptureOptions.include_view` was set."""
    flights: "list[TrackedFlight]" = []
    event_count: int = 0
    warnings: list[HealthWarning] = []


@dataclass
class SheetTask(WorkerTask):
    """Captures one frame per request, and runs the sheet pipeline on it."""

    config: Config
    camera_factory: "Callable[[], Camera]"
    stream_id: str
    night: date
    interval_s: float
    state: SheetState | None
    _camera: "Camera | None" = None
    _frame_count: int = 0
    _next_checkpoint_time: datetime | None = None

    @cached_property
    def _pipeline(self) -> "SheetPipeline":
        """Created lazily, so that retrying an unplugged camera does not load the models."""
        from mothtrap.sheet.pipeline import SheetPipelineFactory

        pipeline = SheetPipelineFactory(self.config).create_pipeline(
            trap=self.config.get_site().trap,
            stream=self.stream_id,
            night=self.night,
            frame_interval_s=self.interval_s,
            checkpoint=decode_checkpoint(self.state.checkpoint) if self.state else None,
        )
        for correction in self.state.corrections if self.state else ():
            pipeline.shift_clock(correction.offset, correction.since)
        return pipeline

    @override
    def handle_request(self, request: Request) -> Response:
        response = Response()
        match request.command:
            case "open":
                self._camera = self.camera_factory()
            case "capture":
                self._process_frame(request, response)
            case "pause":
                self._pipeline.classify_keyframes()
            case "finish":
                self._pipeline.finish()
        response.changes, response.undersized_count = self._pipeline.take_changes(), self._pipeline.undersized_count
        if response.changes or response.image_quality or request.command in ("pause", "finish"):
            response.checkpoint = encode_checkpoint(self._pipeline.create_checkpoint())
        if visit_count := self._pipeline.unclassified_visit_count:
            message = f"classification is behind: {visit_count} visits ended unclassified"
            response.warnings.append(HealthWarning(WarningType.CLASSIFICATION_BACKLOG, message))
        if self._pipeline.is_empty_photo_ignored:
            message = "sheet.empty_photo is ignored: its aspect ratio differs from the camera's"
            response.warnings.append(HealthWarning(WarningType.EMPTY_PHOTO, message))
        return response

    @override
    def close(self) -> None:
        if self._camera:
            self._camera.close()

    def _process_frame(self, request: Request, response: Response) -> None:
        assert self._camera
        self._frame_count += 1
        with self._camera.capture(f"{self.stream_id}-{self._frame_count}", request.time) as frame:
            self._pipeline.update(frame)
        if self._next_checkpoint_time is None or request.time >= self._next_checkpoint_time:
            from mothtrap.cameras.image_quality import measure_image_quality
            from mothtrap.cameras.region import crop_to_region

            response.image_quality = measure_image_quality(crop_to_region(frame.small, self.config.sheet.region))
            self._next_checkpoint_time = request.time + CHECKPOINT_PERIOD
        if request.options.include_view:
            import simplejpeg

            response.view_jpeg = simplejpeg.encode_jpeg(frame.small.copy(), _VIEW_JPEG_QUALITY)
        # Classification must not delay the next frame. Remaining keyframes stay in the pipeline's bounded queue.
        deadline_s = time.monotonic() + _CLASSIFICATION_FRACTION * self.interval_s
        pending_count = self._pipeline.pending_keyframe_count
        for _ in range(min(request.options.max_keyframes or pending_count, pending_count)):
            self._pipeline.classify_keyframes(1)
            if time.monotonic() > deadline_s:
                break


class FlightTask(WorkerTask):
    """Reads events continuously. A request fetches the flights that have ended."""

    def __init__(self, config: Config, stream_id: str) -> None:
        self._config, self._stream_id = config, stream_id
        self._exit_stack = ExitStack()
        self._is_open = False
        self._flights: list[TrackedFlight] = []

    @override
    def handle_request(self, request: Request) -> Response:
        self._request_time, self._request_s = request.time, time.monotonic()
        if request.command == "open":
            self._open_source()
        else:
            self._flights += self._source.poll() if request.command == "capture" else self._source.finish()
        flights, self._flights, statistics = self._flights, [], self._source.statistics
        warnings = [HealthWarning(WarningType.EVENT_DATA, message) for message in statistics.format_warnings()]
        return Response(flights=flights, event_count=statistics.event_count, warnings=warnings)

    @override
    def run_background_step(self) -> bool:
        # The simulated camera never blocks, so it is read only on request.
        if not self._is_open or self._config.events.driver == "simulated":
            return False
        self._flights += self._source.poll()
        return True

    @override
    def close(self) -> None:
        self._exit_stack.close()

    def _open_source(self) -> None:
        from mothtrap.inference.flight_classifier import FlightClassifier
        from mothtrap.station.workers.flight_source import FlightSource

        source = FlightSource(
            self._config.events,
            trap=self._config.get_site().trap,
            stream=self._stream_id,
            get_local_time=self._get_station_time,
            classifier=FlightClassifier(self._config.model),
        )
        self._source = self._exit_stack.enter_context(source)
        self._is_open = True

    def _get_station_time(self) -> datetime:
        return self._request_time + timedelta(seconds=time.monotonic() - self._request_s)
