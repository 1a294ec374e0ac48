"""Start a camera's worker, request captures at a fixed interval, and restart the worker when it fails."""

import logging
import math
import secrets
from collections.abc import Callable
from multiprocessing.connection import Connection

from mothtrap.backoff import ExponentialBackoff
from mothtrap.hardware.host import Host
from mothtrap.station.clock import StationClock
from mothtrap.station.health_warnings import HealthWarning, WarningType
from mothtrap.station.workers.process import TaskFactory, Worker, WorkerError, WorkerTimeoutError
from mothtrap.station.workers.tasks import CaptureOptions, Command, Request, Response

TIMEOUTS_S: dict[Command, float] = {"open": 120, "capture": 30, "pause": 60, "finish": 60}
_CAMERA_NAMES = {WarningType.SHEET_CAMERA: "sheet camera", WarningType.EVENT_CAMERA: "event camera"}

log = logging.getLogger(__name__)


class Supervisor:
    """The supervisor of one camera's worker.

    Args:
        host: The host computer.
        clock: The source of the requests' timestamps.
        interval_s: The initial time between captures.
        warning_type: The warning for a failure of this camera.
        create_task: Takes a stream id and the capture interval, and returns the factory for a new worker's task.
        on_response: Takes each response, and the seconds that it covers if it is for a capture.
    """

    def __init__(
        self,
        host: Host,
        clock: StationClock,
        interval_s: float,
        warning_type: WarningType,
        create_task: Callable[[str, float], TaskFactory],
        on_response: Callable[[Response, float | None], None],
    ) -> None:
        self._host, self._clock, self._interval_s, self._warning_type = host, clock, interval_s, warning_type
        self._create_task, self._on_response = create_task, on_response
        self._worker: Worker | None = None
        self._command: Command = "open"
        self._due_s = self._last_response_s = self._last_progress_s = host.get_monotonic_s()
        self._backoff = ExponentialBackoff(initial_delay_s=5, max_delay_s=300)
        self._is_enabled = False
        self.warnings: list[HealthWarning] = []

    @property
    def pending_connection(self) -> Connection | None:
        """The worker's connection if a response is outstanding."""
        return self._worker.connection if self._worker and self._worker.is_busy else None

    @property
    def due_s(self) -> float:
        """The monotonic time at which to call `poll_worker`, unless a response arrives first."""
        if self._worker and self._worker.deadline_s is not None:
            return self._worker.deadline_s
        return self._due_s if self._is_enabled else math.inf

    @property
    def stalled_s(self) -> float:
        """The time for which every request has timed out."""
        return self._host.get_monotonic_s() - self._last_progress_s if self._is_enabled else 0.0

    def poll_worker(self, interval_s: float, options: CaptureOptions) -> None:
        """Handle a response if there is one, and send the next request if it is due."""
        now_s = self._host.get_monotonic_s()
        if interval_s != self._interval_s:
            self.stop_worker("pause")
            self._interval_s = interval_s
        if not self._is_enabled:
            self._is_enabled, self._due_s, self._last_progress_s = True, now_s, now_s
        try:
            if self._worker and self._worker.is_busy and (response := self._worker.poll_response()):
                self._handle_response(response)
        except WorkerError as error:
            self._handle_error(error)
        if (self._worker and self._worker.is_busy) or now_s < self._due_s:
            return
        if self._worker is None:
            self._send_request("open", options)
        else:
            self._send_request("capture", options)
            self._due_s = max(self._due_s + interval_s, now_s + interval_s / 2)

    def stop_worker(self, last_command: Command, *, force: bool = False) -> None:
        """Send `last_command`, handle its response and end the worker. With `force`, start one if none is running."""
        self._is_enabled = False
        try:
            if self._worker and self._worker.is_busy:
                self._handle_response(self._worker.wait_for_response())
        except WorkerError as error:
            self._handle_error(error)
        try:
            if self._worker or force:
                self._handle_response(self._send_request(last_command, CaptureOptions()).wait_for_response())
                self.terminate_worker()
        except WorkerError as error:
            self._handle_error(error)

    def terminate_worker(self) -> None:
        """End the worker without a last request."""
        worker, self._worker = self._worker, None
        if worker:
            worker.stop()

    def _send_request(self, command: Command, options: CaptureOptions) -> Worker:
        # Record ids derive from the stream id, so it is random: independent of the clock, and never reused.
        self._worker = self._worker or Worker(self._create_task(secrets.token_hex(8), self._interval_s), self._host)
        self._command = command
        self._worker.send_request(Request(command, self._clock.now(), options), TIMEOUTS_S[command])
        return self._worker

    def _handle_response(self, response: Response) -> None:
        now_s = self._host.get_monotonic_s()
        elapsed_s, self._last_response_s = now_s - self._last_response_s, now_s
        if self._command == "open":
            self._due_s = now_s
        elif self._command == "capture":
            self._last_progress_s, self.warnings = now_s, response.warnings
            self._backoff.reset()
            self._on_response(response, min(elapsed_s, 2 * self._interval_s))
        else:
            self._on_response(response, None)

    def _handle_error(self, error: WorkerError) -> None:
        now_s, name = self._host.get_monotonic_s(), _CAMERA_NAMES[self._warning_type]
        if not isinstance(error, WorkerTimeoutError):
            self._last_progress_s = now_s
        if (warnings := [HealthWarning(self._warning_type, f"no data from the {name}: {error}")]) != self.warnings:
            log.warning("Restarting the %s: %s", name, error)
        self._worker, self.warnings = None, warnings
        self._due_s = now_s + self._backoff.next_delay_s()
