"""Decide when to power off and when to wake."""

from datetime import datetime, timedelta

from mothtrap.backoff import ExponentialBackoff
from mothtrap.hardware.host import Host
from mothtrap.station.power.battery import BatteryLevel
from mothtrap.station.power.controller import PowerController
from mothtrap.station.power.load_shedding import Workload
from mothtrap.station.schedule import BOOT_LEAD_TIME, SHUTDOWN_DELAY, Schedule

MIN_SLEEP = timedelta(minutes=20)
_MANUAL_START_UPTIME_S = 15 * 60  # lets the operator log in
_TRANSFER_TIMEOUT_S = 15 * 60
_CRITICAL_SHUTDOWN_DELAY_S = 60  # lets the critical-battery warning reach the broker


class ShutdownPolicy:
    """Keeps the wake alarm set, and decides when the station may power off."""

    def __init__(self, schedule: Schedule, power: PowerController, host: Host) -> None:
        self._schedule, self._power, self._host = schedule, power, host
        self._alarm_time: datetime | None = None
        # The board ignores SYS_UP for up to 28 s after a reboot, so a successful set-up is repeated too.
        self._refresh_backoff = ExponentialBackoff(initial_delay_s=60, max_delay_s=3600)
        self._last_active_s = self._refresh_due_s = host.get_monotonic_s()
        self._earliest_shutdown_s = _MANUAL_START_UPTIME_S if power.was_started_manually() else 0.0

    def get_next_wake(self, now: datetime) -> datetime:
        """Return the wake time for a power-off at `now`."""
        return self._schedule.get_next_start(now + MIN_SLEEP) - BOOT_LEAD_TIME

    def set_alarm(self, now: datetime) -> bool:
        """Set the alarm to the next wake time. Return whether it was verified."""
        self._alarm_time = self.get_next_wake(now)
        self._refresh_due_s = self._host.get_monotonic_s() + self._refresh_backoff.next_delay_s()
        return self._power.set_wake_alarm(self._alarm_time, now)

    def refresh_alarm(self, now: datetime) -> None:
        """Keep the alarm in the future, and set it again after any fault of the board.

        The battery may fail at any time, and an alarm that fires while the Pi is on cancels its next power-off.
        """
        is_due = self._host.get_monotonic_s() >= self._refresh_due_s
        is_ahead = self._alarm_time and now + MIN_SLEEP - BOOT_LEAD_TIME < self._alarm_time <= self.get_next_wake(now)
        if is_due or self._power.error_message or not is_ahead:
            self.set_alarm(now)

    def prepare_power_off(self, now: datetime, workload: Workload, *, is_busy: bool, has_buffered_writes: bool) -> bool:
        """Return whether to power off now. That requires a verified alarm, even on a critical battery.

        Args:
            now: The station time.
            workload: What the station is running.
            is_busy: A transfer or remote request is in progress. It delays the power-off for a limited time.
            has_buffered_writes: Records exist only in memory. Only a critical battery overrides that.
        """
        now_s = self._host.get_monotonic_s()
        # A level restored from the checkpoint must be confirmed, or a failed monitor would end every night.
        is_critical = workload.battery_level == BatteryLevel.CRITICAL and self._power.battery.voltage_v is not None
        if workload.is_scheduled and not is_critical:
            self._last_active_s = now_s
            return False
        idle_s = now_s - self._last_active_s
        if is_critical:
            is_due = idle_s >= _CRITICAL_SHUTDOWN_DELAY_S
        else:
            is_due = (
                idle_s >= (_TRANSFER_TIMEOUT_S if is_busy else SHUTDOWN_DELAY.total_seconds())
                and not has_buffered_writes
                and now_s >= self._earliest_shutdown_s
                and self._schedule.get_next_start(now) > now + MIN_SLEEP
            )
        return is_due and self._power.can_power_off and self.set_alarm(now)
