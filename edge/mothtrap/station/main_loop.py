"""The main loop. One thread owns the database, GPIO and broker connection; each camera runs in a worker process."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from mothtrap.backoff import ExponentialBackoff
from mothtrap.cameras.image_quality import ImageQuality
from mothtrap.config import Config
from mothtrap.errors import InputError, MothtrapError
from mothtrap.hardware.host import Host, PowerAction
from mothtrap.hardware.lamps import Lamps
from mothtrap.inference.bundle import read_bundle
from mothtrap.station.checkpoint import load_checkpoint
from mothtrap.station.clock import StationClock
from mothtrap.station.effort import EffortTracker
from mothtrap.station.health import HealthReporter, SheetCameraStatus
from mothtrap.station.health_warnings import HealthWarning, WarningType, collect_warnings
from mothtrap.station.power.battery import BatteryLevel
from mothtrap.station.power.controller import PowerController
from mothtrap.station.power.load_shedding import ThermalLevel, Workload, get_thermal_level, is_in_off_phase
from mothtrap.station.power.shutdown_policy import ShutdownPolicy
from mothtrap.station.record_writer import RecordWriter
from mothtrap.station.remote.channel import RemoteChannel
from mothtrap.station.remote.model_updates import ModelRegistry
from mothtrap.station.remote.settings import apply_remote_settings
from mothtrap.station.schedule import BOOT_LEAD_TIME, Schedule
from mothtrap.station.workers.process import TaskFactory, UnkillableWorkerError
from mothtrap.station.workers.supervisor import Supervisor
from mothtrap.station.workers.tasks import CaptureOptions, Command, FlightTask, Response, SheetTask
from mothtrap.store import Store
from mothtrap.uplink import Uplink

_PERIODIC_TASK_PERIOD_S = 60
_BATTERY_PERIOD_S = 300
_METERING_DELAY_S = 180
_REMOTE_POLL_PERIOD_S = 1
_STALL_TIMEOUT_S = 600  # after this long with only worker timeouts, the systemd watchdog is no longer notified

log = logging.getLogger(__name__)


def run_station(
    file_config: Config, host: Host, directory: Path, should_stop: Callable[[], bool]
) -> PowerAction | None:
    """Run the trap on the data `directory` until `should_stop` returns true or a power action is needed.

    Remote settings override `file_config`. When they change, the station restarts within this call.

    Returns:
        The power action that was requested from `host`, if any.
    """
    action, needs_restart = None, True
    while needs_restart and not action:
        with ExitStack() as stack:
            config = apply_remote_settings(file_config, directory, is_station_start=True)
            lamps = stack.enter_context(Lamps(config.lamps, host))
            get_free_bytes = partial(host.get_free_bytes, directory)
            store = Store(directory, config.storage, boot_id=host.boot_id, is_live=True, get_free_bytes=get_free_bytes)
            stack.callback(_close_store, store)
            station = Station(config, file_config, host, store, lamps)
            stack.callback(station.close)
            action = station.run(should_stop)
            needs_restart = station.needs_restart and not should_stop()
    if action:
        host.request_power_action(action)
    return action


def _close_store(store: Store) -> None:
    try:
        store.close()
    except MothtrapError as error:  # must not prevent a power-off on a critical battery
        log.error("%s", error)


class Station:
    """Runs the schedule: switches the lamps, supervises the workers and records their results."""

    def __init__(self, config: Config, file_config: Config, host: Host, store: Store, lamps: Lamps) -> None:
        self._config, self._host, self._store, self._lamps = config, host, store, lamps
        self._schedule, self._checkpoint = Schedule(config), load_checkpoint(store)
        self._power = PowerController(config.power, host, self._checkpoint.battery_level)
        self._clock = StationClock(host, self._power.read_rtc(), self._checkpoint.clock)
        self._checkpoint.lamp_usage.advance_time(self._clock.downtime_s, is_on=False)
        self._effort = EffortTracker(store, self._clock, self._schedule, self._checkpoint.open_night)
        self._writer = RecordWriter(config, store, self._clock, self._checkpoint, self._effort, host.is_simulated)
        self._shutdown_policy = ShutdownPolicy(self._schedule, self._power, host)
        self._models = ModelRegistry(config, store.directory)
        create_supervisor = partial(Supervisor, host, self._clock, config.camera.interval_s)
        self._sheet = create_supervisor(WarningType.SHEET_CAMERA, self._create_sheet_task, self._record_sheet)
        self._flights = create_supervisor(WarningType.EVENT_CAMERA, self._create_flight_task, self._record_flights)
        self._supervisors = [self._sheet, self._flights] if config.events.camera_count else [self._sheet]
        trap = self._schedule.site.trap
        self._uplink = Uplink(store, config.broker, trap, monotonic=host.get_monotonic_s) if config.broker.url else None
        self._remote = self._uplink and RemoteChannel(file_config, store, self._models, self._uplink, host, self._clock)
        self._reporter = HealthReporter(config, host, store, self._uplink, self._clock, self._power)
        self._thermal_level = ThermalLevel.NORMAL
        self._image_quality: ImageQuality | None = None
        self._frame_count = 0
        self._metering_backoff = ExponentialBackoff(initial_delay_s=2 * _METERING_DELAY_S, max_delay_s=3600)
        self._metering_due_s = 0.0
        self._published_change_count: int | None = None
        self._lamp_accounted_s = self._periodic_due_s = self._battery_due_s = host.get_monotonic_s()

    @property
    def needs_restart(self) -> bool:
        """Whether remote settings were changed or reverted, so that a new `Station` must take over."""
        return bool(self._remote and self._remote.needs_restart)

    def run(self, should_stop: Callable[[], bool]) -> PowerAction | None:
        """Loop until `should_stop` returns true, or a restart or power action is needed. Return that action."""
        self._host.notify_systemd("READY=1")
        action: PowerAction | None = None
        try:
            self._publish_model()
            while not (action or self.needs_restart or should_stop()):
                action = self._run_iteration()
            self._stop_cameras()
        except UnkillableWorkerError as error:
            log.error("Rebooting: %s.", error)
            action = "reboot"
        self._set_lamps(False)
        self._writer.update_night()
        next_wake = self._shutdown_policy.get_next_wake(self._clock.now()) if action == "poweroff" else None
        self._publish_counts()
        self._reporter.report_shutdown(next_wake)
        if action or not self.needs_restart:
            self._host.notify_systemd("STOPPING=1")
        if self._uplink:
            self._uplink.close(next_wake and next_wake.astimezone(self._schedule.site.zone))
        if action == "poweroff":
            self._power.set_power_off_timeout(self._clock.now())
        return action

    def close(self) -> None:
        """Switch the lamps off and terminate the workers. Safe to call after an exception."""
        self._lamps.set_state(False)
        for supervisor in self._supervisors:
            with suppress(UnkillableWorkerError):
                supervisor.terminate_worker()

    def _run_iteration(self) -> PowerAction | None:
        now_s = self._host.get_monotonic_s()
        if now_s >= self._periodic_due_s and self._run_periodic_tasks(now_s):
            return "poweroff"
        if self.needs_restart:
            return None
        self._poll_cameras()
        self._publish_counts()
        if self._uplink:
            self._uplink.poll()
        if self._remote:
            self._remote.poll()
            if self._effort.night is None:
                self._run_remote_idle_step()
        self._wait_for_work()
        return None

    def _run_periodic_tasks(self, now_s: float) -> bool:
        """Do the work that is not needed for each frame. Return whether to power off."""
        self._store.flush()  # after a full disk: retries buffered writes, and restores the reserve
        self._account_lamp_time(now_s)
        self._synchronise_clock()
        if now_s >= self._battery_due_s or self._power.battery.error_message:
            self._battery_due_s = now_s + _BATTERY_PERIOD_S
            self._power.battery.measure()
            self._checkpoint.battery_level = self._power.battery.level
        self._thermal_level = get_thermal_level(self._host.read_temperature_c(), self._thermal_level)
        now = self._clock.now()
        self._workload = self._select_workload(now)
        next_change = self._schedule.get_next_change(now)
        delay_s = min(_PERIODIC_TASK_PERIOD_S, (next_change - now).total_seconds())
        self._periodic_due_s = self._host.get_monotonic_s() + delay_s
        self._update_open_night(now)
        self._correct_exposure(now_s)
        self._writer.save_state_if_stale()
        focus = self._image_quality.focus if self._image_quality else None
        camera = SheetCameraStatus(self._frame_count, focus, self._writer.needs_cleaning)
        next_wake = self._shutdown_policy.get_next_wake(now)
        self._reporter.update_health(self._workload, next_change, next_wake, camera, self._collect_warnings())
        if all(supervisor.stalled_s < _STALL_TIMEOUT_S for supervisor in self._supervisors):
            self._host.notify_systemd("WATCHDOG=1")
        return self._shutdown_policy.prepare_power_off(
            now,
            self._workload,
            is_busy=self._is_busy(),
            has_buffered_writes=bool(self._store.buffered_write_count),
        )

    def _account_lamp_time(self, now_s: float) -> None:
        elapsed_s, self._lamp_accounted_s = now_s - self._lamp_accounted_s, now_s
        self._checkpoint.lamp_usage.advance_time(elapsed_s, self._lamps.is_on)
        if self._lamps.is_on:
            self._effort.add_lamp_time(elapsed_s)

    def _select_workload(self, now: datetime) -> Workload:
        is_over_limit = self._checkpoint.lamp_usage.total_hours >= self._config.lamps.doubtful_clock_hours
        return Workload(
            is_lamp_scheduled=self._schedule.is_lamp_scheduled(now),
            are_events_scheduled=self._schedule.are_events_scheduled(now),
            battery_level=self._power.battery.level,
            thermal_level=self._thermal_level,
            is_lamp_limit_reached=is_over_limit and not self._clock.trusted,
            is_in_off_phase=is_in_off_phase(now),
        )

    def _synchronise_clock(self) -> None:
        if adjustment := self._clock.find_adjustment(self._power.read_rtc()):
            self._stop_cameras()
            self._writer.correct_clock(adjustment)
            log.info("Stepped the clock by %+.0f s.", adjustment.offset.total_seconds())
        self._power.synchronise_rtc(self._clock)
        self._shutdown_policy.refresh_alarm(self._clock.now())

    def _update_open_night(self, now: datetime) -> None:
        night = self._schedule.get_night(now) if self._workload.is_scheduled else None
        if self._effort.night and self._effort.night != night:
            self._stop_cameras("finish")
            log.info("The night of %s has ended.", self._effort.night)
            self._publish_counts()
            self._writer.close_night()
        if self._effort.night is None:
            # Models change only between nights, so that one model classifies a whole night.
            if self._models.install_pending(self._host):
                self._publish_model()
            if night:
                self._run_remote_idle_step()
            if night and not self.needs_restart:
                log.info("The night of %s has started.", night)
                self._writer.open_night(night)
        if self._effort.night:
            self._effort.record_activity(is_duty_cycling=self._workload.is_duty_cycling)

    def _run_remote_idle_step(self) -> None:
        workload, now = self._workload, self._clock.now()
        may_reclassify = (
            (workload.battery_level, workload.thermal_level) == (BatteryLevel.GOOD, ThermalLevel.NORMAL)
            and not workload.is_scheduled
            and self._schedule.get_next_start(now) > now + BOOT_LEAD_TIME
        )
        if self._remote and self._remote.run_idle_step(may_reclassify=may_reclassify):
            self._publish_model()

    def _correct_exposure(self, now_s: float) -> None:
        """Reopen the camera while its frames are dark or overexposed, since it meters only when it is opened."""
        if not (self._workload.run_sheet and self._image_quality and self._image_quality.is_badly_exposed):
            self._metering_backoff.reset()
            self._metering_due_s = now_s + _METERING_DELAY_S
        elif now_s >= self._metering_due_s:
            self._metering_due_s = now_s + self._metering_backoff.next_delay_s()
            self._sheet.stop_worker("pause")

    def _publish_model(self) -> None:
        self._effort.model_version = None
        with suppress(InputError):  # the worker fails on the same bundle, and that error reaches `health`
            self._effort.model_version = read_bundle(self._models.get_bundle_path(self._models.kinds[0])).version
        self._reporter.publish_deployment(self._effort.model_version, self._writer.is_simulated)

    def _publish_counts(self) -> None:
        if self._effort.night and self._published_change_count != self._writer.change_count:
            self._published_change_count = self._writer.change_count
            self._reporter.publish_counts(self._effort.night)

    def _poll_cameras(self) -> None:
        workload, interval_s = self._workload, self._config.camera.interval_s
        if not workload.run_sheet:
            self._sheet.stop_worker("pause")  # before the lamps switch off, or its last frame would be dark
        self._set_lamps(workload.run_sheet)
        if workload.run_sheet and self._config.camera.kind != "none":
            include_view = bool(self._remote and self._remote.is_view_requested)
            options = CaptureOptions(workload.max_keyframes, include_view)
            self._sheet.poll_worker(interval_s * workload.interval_factor, options)
        if workload.run_events:
            self._flights.poll_worker(interval_s, CaptureOptions())
        else:
            self._flights.stop_worker("pause")

    def _create_sheet_task(self, stream_id: str, interval_s: float) -> TaskFactory:
        night, state = self._effort.night, self._writer.sheet_state
        assert night
        config = self._models.apply_bundles(self._config)
        return partial(SheetTask, config, self._host.get_camera_factory(config), stream_id, night, interval_s, state)

    def _create_flight_task(self, stream_id: str, _interval_s: float) -> TaskFactory:
        return partial(FlightTask, self._models.apply_bundles(self._config), stream_id)

    def _record_sheet(self, response: Response, duration_s: float | None) -> None:
        self._image_quality = response.image_quality or self._image_quality
        if duration_s is not None and self._image_quality:
            self._frame_count += 1
            self._effort.add_frame(duration_s, self._image_quality)
        if response.view_jpeg and self._remote:
            self._remote.submit_view(response.view_jpeg)
        if response.checkpoint:
            self._effort.set_undersized_count(response.undersized_count)
            self._writer.put_visits(response.changes, response.checkpoint)

    def _record_flights(self, response: Response, duration_s: float | None) -> None:
        self._effort.add_event_camera_time(duration_s or 0.0)
        if response.flights:
            self._writer.put_flights(response.flights)

    def _set_lamps(self, is_on: bool) -> None:
        if is_on != self._lamps.is_on:
            self._account_lamp_time(self._host.get_monotonic_s())
            self._lamps.set_state(is_on)

    def _stop_cameras(self, last_command: Command = "pause") -> None:
        self._sheet.stop_worker(last_command, force=last_command == "finish" and bool(self._store.get_open_visits()))
        self._flights.stop_worker(last_command)
        self._set_lamps(False)

    def _is_busy(self) -> bool:
        is_sending = self._uplink and self._uplink.is_connected and len(self._store.outbox) > 0
        return bool(is_sending or (self._remote and self._remote.is_busy))

    def _collect_warnings(self) -> list[HealthWarning]:
        messages = {
            WarningType.IMAGE_QUALITY: self._image_quality.error_message if self._image_quality else None,
            WarningType.CORRUPT_CHECKPOINT: self._writer.error_message,
            WarningType.MODEL: self._models.error_message,
            WarningType.REMOTE_UPDATE: self._remote.error_message if self._remote else None,
        }
        return [*self._sheet.warnings, *self._flights.warnings, *collect_warnings(messages)]

    def _wait_for_work(self) -> None:
        due_s, connections = self._periodic_due_s, []
        if self._remote and self._remote.is_busy:
            due_s = min(due_s, self._host.get_monotonic_s() + _REMOTE_POLL_PERIOD_S)
        for supervisor in self._supervisors:
            due_s = min(due_s, supervisor.due_s)
            if connection := supervisor.pending_connection:
                connections.append(connection)
        self._host.wait(connections, max(due_s - self._host.get_monotonic_s(), 0.001))
