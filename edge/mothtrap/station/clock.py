"""The station's clock: a boot time plus monotonic time, so that it steps only on an explicit correction."""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct, field

from mothtrap.hardware.host import Host
from mothtrap.hardware.witty_pi import RtcReading

CLOCK_TOLERANCE = timedelta(seconds=30)
"""A smaller error does not justify revising records."""


class ClockAdjustment(NamedTuple):
    """A step to apply to the clock, and whether the clock is trusted afterwards."""

    offset: timedelta
    trusted: bool


class ClockCorrection(NamedTuple):
    """`offset` must be added to the timestamps from `since` to `until`."""

    offset: timedelta
    since: datetime
    until: datetime

    def covers(self, time: datetime) -> bool:
        """Return whether the correction applies to `time`."""
        return self.since <= time <= self.until

    def apply(self, time: datetime) -> datetime:
        """Return `time`, corrected if the correction covers it."""
        return time + self.offset if self.covers(time) else time


class ClockCheckpoint(Struct, kw_only=True):
    """The saved state of a `StationClock`."""

    boot_id: str
    boot_time: datetime
    """The station time at which the monotonic clock read zero."""
    system_boot_time: datetime
    """The same instant by the system clock. A change shows that the system clock was set."""
    continuous_since: datetime = field(name="unbroken_since")
    """All timestamps from here on have the same error, if any."""
    last_time: datetime
    trusted: bool


class StationClock:
    """A clock that is trusted once it was set from the network, or from an RTC that was set from a trusted clock."""

    def __init__(self, host: Host, rtc: RtcReading | None, checkpoint: ClockCheckpoint | None) -> None:
        self._host = host
        self._min_rtc_time = checkpoint.last_time - CLOCK_TOLERANCE if checkpoint and checkpoint.trusted else None
        self.downtime_s = 0.0
        """The measured time since the checkpoint, or 0 if it is unknown."""
        if checkpoint and checkpoint.boot_id == host.boot_id:
            self._state = checkpoint
            is_continuous = True
        else:
            is_continuous = self._initialise_after_boot(rtc if rtc and self._is_plausible(rtc) else None, checkpoint)
        if checkpoint and is_continuous:
            self.downtime_s = max(0.0, (self.now() - checkpoint.last_time).total_seconds())

    @property
    def trusted(self) -> bool:
        """Whether the time is known to be correct."""
        return self._state.trusted

    @property
    def continuous_since(self) -> datetime:
        """The start of the period that the next correction will cover."""
        return self._state.continuous_since

    def now(self) -> datetime:
        """Return the station time in UTC."""
        return self._state.boot_time + self._get_uptime()

    def create_checkpoint(self) -> ClockCheckpoint:
        """Return the state to store."""
        self._state.last_time = self.now()
        return self._state

    def find_adjustment(self, rtc: RtcReading | None) -> ClockAdjustment | None:
        """Compare with the network time, the RTC and the system clock. Return None if no step is needed."""
        state, system_boot_time = self._state, self._host.get_system_time() - self._get_uptime()
        was_set_manually = abs(system_boot_time - state.system_boot_time) > CLOCK_TOLERANCE
        true_boot_time = rtc.time - self._get_uptime() if rtc and self.trusts_rtc(rtc) else None
        if self._host.has_network_time():
            true_boot_time = system_boot_time
        if true_boot_time and (not state.trusted or abs(true_boot_time - state.boot_time) > CLOCK_TOLERANCE):
            return ClockAdjustment(true_boot_time - state.boot_time, trusted=True)
        if was_set_manually and not state.trusted:
            return ClockAdjustment(system_boot_time - state.boot_time, trusted=False)
        return None

    def apply_adjustment(self, adjustment: ClockAdjustment) -> ClockCorrection:
        """Step the clock. Return the correction for the timestamps that it has issued."""
        state = self._state
        correction = ClockCorrection(adjustment.offset, state.continuous_since, self.now())
        state.boot_time += adjustment.offset
        state.continuous_since += adjustment.offset
        state.system_boot_time = self._host.get_system_time() - self._get_uptime()
        state.trusted, self._min_rtc_time = adjustment.trusted, None
        return correction

    def trusts_rtc(self, rtc: RtcReading) -> bool:
        """Return whether `rtc` was set from a trusted clock and has not gone backwards."""
        return rtc.trusted and self._is_plausible(rtc)

    def finalise_timestamps(self) -> None:
        """Exclude the trusted timestamps so far from corrections, so that drift never revises earlier nights."""
        if self.trusted:
            self._state.continuous_since = self.now()

    def _is_plausible(self, rtc: RtcReading) -> bool:
        return self._min_rtc_time is None or rtc.time >= self._min_rtc_time

    def _initialise_after_boot(self, rtc: RtcReading | None, previous: ClockCheckpoint | None) -> bool:
        """Return whether the RTC has measured the gap since the previous boot."""
        system_time = self._host.get_system_time()
        estimate = max(system_time, previous.last_time + timedelta(seconds=1)) if previous else system_time
        now = rtc.time if rtc else estimate
        trusted = rtc is not None and rtc.trusted
        is_continuous = rtc is not None and previous is not None and previous.trusted == trusted
        self._state = ClockCheckpoint(
            boot_id=self._host.boot_id,
            boot_time=now - self._get_uptime(),
            system_boot_time=system_time - self._get_uptime(),
            continuous_since=previous.continuous_since if previous and is_continuous and not trusted else now,
            last_time=now,
            trusted=trusted,
        )
        return is_continuous

    def _get_uptime(self) -> timedelta:
        return timedelta(seconds=self._host.get_monotonic_s())
