"""Write health, counts and deployment status to MQTT, SQLite and status.json."""

import logging
import math
from datetime import date, datetime
from typing import NamedTuple

from mothtrap.config import Config
from mothtrap.hardware.host import Host
from mothtrap.records.status import Counts, Deployment, Health
from mothtrap.station.clock import StationClock
from mothtrap.station.health_warnings import HealthWarning, WarningType, collect_warnings
from mothtrap.station.power.controller import PowerController
from mothtrap.station.power.load_shedding import Workload
from mothtrap.station.status_file import StationStatus, write_status
from mothtrap.store import Store
from mothtrap.uplink import Uplink

HEALTH_PERIOD_S = 900
_NEW_WARNING_PERIOD_S = 300

log = logging.getLogger(__name__)


class SheetCameraStatus(NamedTuple):
    """The sheet camera's part of a health message."""

    frame_count: int
    """Frames since the station started."""
    focus: float | None
    needs_cleaning: bool


class HealthReporter:
    """Publishes the station's status messages. It writes no records."""

    def __init__(
        self,
        config: Config,
        host: Host,
        store: Store,
        uplink: Uplink | None,
        clock: StationClock,
        power: PowerController,
    ) -> None:
        self._config, self._site, self._host = config, config.get_site(), host
        self._store, self._uplink, self._clock, self._power = store, uplink, clock, power
        self._model_version: str | None = None
        self._counts: Counts | None = None
        self._health: Health | None = None
        self._last_sent_s, self._last_frame_count = -math.inf, 0
        self._sent_types: set[WarningType] = set()

    def publish_deployment(self, model_version: str | None, is_simulated: bool) -> None:
        """Publish the site and the model in use."""
        self._model_version = model_version
        self._publish_status(self._config.build_deployment(self._site.trap, model_version, simulated=is_simulated))

    def publish_counts(self, night: date) -> None:
        """Publish the counts of `night`."""
        self._counts = self._store.get_counts(self._site.trap, night)
        if self._uplink:
            self._uplink.set_status(self._counts)

    def update_health(
        self,
        workload: Workload,
        next_change: datetime,
        next_wake: datetime,
        camera: SheetCameraStatus,
        warnings: list[HealthWarning],
    ) -> None:
        """Write status.json, and publish `health` if its period has passed.

        Args:
            workload: What the station is running.
            next_change: The next start or end of scheduled work.
            next_wake: When the station would wake if it powered off now.
            camera: The sheet camera's status.
            warnings: The warnings of the workers and the remote channel.
        """
        elapsed_s, zone = self._host.get_monotonic_s() - self._last_sent_s, self._site.zone
        battery, has_frame_rate = self._power.battery, self._health is not None and self._config.camera.kind != "none"
        frame_rate = round((camera.frame_count - self._last_frame_count) / max(elapsed_s, 1), 4)
        warnings = [*workload.warnings, *warnings, *self._collect_system_warnings()]
        will_power_off = self._power.can_power_off and not self._power.error_message
        self._health = Health(
            trap=self._site.trap,
            time=self._clock.now().astimezone(zone).replace(microsecond=0),
            battery_v=battery.voltage_v and round(battery.voltage_v, 2),
            battery_percent=battery.percent,
            temperature_c=self._host.read_temperature_c(),
            disk_free_mb=round(self._host.get_free_bytes(self._store.directory) / 1e6),
            frames_per_s=frame_rate if has_frame_rate else None,
            focus=camera.focus,
            needs_cleaning=camera.needs_cleaning,
            backlog=len(self._store.outbox),
            next_wake=next_wake.astimezone(zone) if will_power_off else None,
            clock_trusted=self._clock.trusted,
            warnings=tuple(warning.message for warning in warnings),
        )
        new_warnings = [warning for warning in warnings if warning.type not in self._sent_types]
        if elapsed_s >= (_NEW_WARNING_PERIOD_S if new_warnings else HEALTH_PERIOD_S):
            for warning in new_warnings:
                log.warning("%s", warning.message)
            self._last_sent_s, self._last_frame_count = self._host.get_monotonic_s(), camera.frame_count
            self._sent_types = {warning.type for warning in warnings}
            self._publish_status(self._health)
        is_active = workload.run_sheet or workload.run_events
        activity = "trapping" if is_active else "resting" if workload.is_scheduled else "waiting"
        self._write_status_file(activity, next_change, workload.run_sheet and bool(self._config.lamps.installed))

    def report_shutdown(self, next_wake: datetime | None) -> None:
        """Publish the last health message. `next_wake` is None unless the host is about to power off."""
        if self._health:
            self._publish_status(self._health)
        self._write_status_file("asleep" if next_wake else "stopped", next_wake, lamps_on=False)
        if next_wake:
            log.info("Powering off until %s.", f"{next_wake.astimezone(self._site.zone):%Y-%m-%d %H:%M}")

    def _collect_system_warnings(self) -> list[HealthWarning]:
        store = self._store
        messages = {
            WarningType.WAKE_BOARD: self._power.error_message or self._power.id_warning,
            WarningType.BATTERY_MONITOR: self._power.battery.error_message,
        }
        if not self._clock.trusted:
            messages[WarningType.UNTRUSTED_CLOCK] = "untrusted clock: times are flagged until the time is known"
        if store.dropped_crop_count:
            messages[WarningType.DROPPED_CROPS] = f"crops were dropped for lack of space: {store.dropped_crop_count}"
        if store.is_reserve_released:
            messages[WarningType.DISK_FULL] = "the disk is full: records are using the reserve"
        if store.buffered_write_count:
            messages[WarningType.DISK_FULL] = f"the disk is full: {store.buffered_write_count} writes are buffered"
        if store.quarantined_paths:
            name = store.quarantined_paths[-1].name
            messages[WarningType.DAMAGED_DATABASE] = f"a damaged database was quarantined: {name}"
        if self._uplink and self._uplink.error_message:
            messages[WarningType.BROKER] = f"broker: {self._uplink.error_message}"
        return collect_warnings(messages)

    def _publish_status(self, status: Deployment | Health) -> None:
        self._store.put_status(status)
        if self._uplink:
            self._uplink.set_status(status)

    def _write_status_file(self, activity: str, until: datetime | None, lamps_on: bool) -> None:
        if self._health:
            status = StationStatus(
                activity=activity,
                until=until and until.astimezone(self._site.zone),
                lamps_on=lamps_on,
                broker_connected=self._uplink.is_connected if self._uplink else None,
                model=self._model_version,
                counts=self._counts,
                health=self._health,
            )
            write_status(self._store.directory, status)
