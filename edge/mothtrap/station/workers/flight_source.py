"""Runs the flight pipeline on the trap's event cameras."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from typing import Self

from msgspec.structs import replace

from mothtrap.cameras.evk4 import Evk4Camera
from mothtrap.cameras.metavision import MetavisionCamera
from mothtrap.cameras.protocols import LiveEventCamera, SyncRole
from mothtrap.config.events import EventSettings
from mothtrap.errors import MothtrapError
from mothtrap.events.calibration import Calibration, read_calibration
from mothtrap.events.synchroniser import LEFT
from mothtrap.flight.pipeline import ClassifyFlight, FlightPipeline, TrackedFlight
from mothtrap.flight.statistics import EventStatistics
from mothtrap.kernels.clusters import BATCH_US
from mothtrap.kernels.events import make_events

_STALL_TIMEOUT_S = 10.0  # a working sensor emits noise events even in darkness


class FlightSource:
    """A context manager that opens the cameras. Sensor time restarts on each opening, so `stream` must be unique.

    `get_local_time` supplies the flights' wall times.
    """

    def __init__(
        self,
        settings: EventSettings,
        *,
        trap: str,
        stream: str,
        get_local_time: Callable[[], datetime] | None = None,
        classifier: ClassifyFlight | None = None,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._trap, self._stream, self._classifier = settings, trap, stream, classifier
        self._get_local_time, self._monotonic = get_local_time, monotonic

    def __enter__(self) -> Self:
        settings = self._settings
        calibration = self._load_calibration() if settings.camera_count == 2 else None
        with ExitStack() as exit_stack:
            self._cameras: list[LiveEventCamera] = []
            # The slave must be listening before the master starts its clock.
            roles: tuple[SyncRole, ...] = ("slave", "master") if calibration else ("alone",)
            for role in roles:
                self._cameras.insert(0, self._open_camera(role))
                exit_stack.callback(self._cameras[0].close)
                if calibration:
                    calibration.check_sensor(self._cameras[0].sensor, f"the {role} camera")
            self._exit_stack = exit_stack.pop_all()
        self._pipeline = FlightPipeline(
            settings,
            self._cameras[0].sensor,
            trap=self._trap,
            stream=self._stream,
            calibration=calibration,
            classifier=self._classifier,
        )
        self._last_progress_s = [self._monotonic()] * len(self._cameras)
        self._is_advancing = [False] * len(self._cameras)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def now_us(self) -> int:
        """The latest sensor time."""
        return self._pipeline.synchroniser.latest_us[LEFT] or 0

    @property
    def statistics(self) -> EventStatistics:
        """The pipeline's counts, with the cameras' lost packets."""
        return replace(
            self._pipeline.statistics, lost_packet_count=sum(camera.lost_packets for camera in self._cameras)
        )

    def poll(self) -> list[TrackedFlight]:
        """Read each camera once, and return finished flights. Raise `MothtrapError` if a camera or its clock stops."""
        synchroniser, chunks = self._pipeline.synchroniser, []
        for index, camera in enumerate(self._cameras):
            if len(self._cameras) == 2 and self._is_advancing[1 - index] and synchroniser.is_ahead(index, BATCH_US):
                self._last_progress_s[index] = self._monotonic()
                chunks.append(make_events())
                continue
            chunks.append(events := camera.read())
            self._is_advancing[index] = len(events) > 0 and events["t"][-1] != (synchroniser.latest_us[index] or 0)
            if self._is_advancing[index]:
                self._last_progress_s[index] = self._monotonic()
            elif self._monotonic() - self._last_progress_s[index] > _STALL_TIMEOUT_S:
                raise MothtrapError(
                    f"The {('', 'right ')[index]}event camera's time has stood still for {_STALL_TIMEOUT_S:.0f} s. "
                    f"Check its {('USB', 'sync')[index]} cable."
                )
        return self._add_wall_times(self._pipeline.update(*chunks))

    def finish(self) -> list[TrackedFlight]:
        """End all tracks, and return the remaining flights."""
        return self._add_wall_times(self._pipeline.finish())

    def _add_wall_times(self, flights: list[TrackedFlight]) -> list[TrackedFlight]:
        if not flights or not self._get_local_time:
            return flights
        return [tracked.add_wall_time(self.now_us, self._get_local_time()) for tracked in flights]

    def _load_calibration(self) -> Calibration:
        if self._settings.driver == "simulated":
            from mothtrap.simulation.live_events import get_simulated_calibration

            return get_simulated_calibration()
        assert self._settings.calibration
        return read_calibration(self._settings.calibration)

    def _open_camera(self, role: SyncRole) -> LiveEventCamera:
        settings = self._settings
        if settings.driver is None:
            raise MothtrapError("The trap has no event camera: [events] names no driver.")
        if settings.driver == "simulated":
            from mothtrap.simulation.live_events import SimulatedEventCamera

            return SimulatedEventCamera(is_right=role == "slave")
        driver = MetavisionCamera if settings.driver == "metavision" else Evk4Camera
        return driver(settings, settings.right_serial if role == "slave" else settings.serial, role)
