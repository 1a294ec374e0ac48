"""Sampling effort: how long the lamps and cameras worked in each night."""

from collections.abc import Sequence
from datetime import date, datetime

from msgspec import Struct, field
from msgspec.structs import replace

from mothtrap.cameras.image_quality import ImageQuality
from mothtrap.station.checkpoint import load_state
from mothtrap.station.clock import ClockCorrection, StationClock
from mothtrap.station.schedule import Schedule
from mothtrap.store import Store

_MAX_BLURRED_S = 1800
_MIN_COVERAGE = 0.9


class EffortInterval(Struct, kw_only=True):
    """The effort in a part of one night during which the clock was continuous."""

    start: datetime
    end: datetime
    clock_trusted: bool
    model: str | None = None
    frame_count: int = field(default=0, name="frames")
    lamp_s: float = 0.0
    camera_s: float = 0.0
    degraded_s: float = 0.0
    blurred_s: float = 0.0
    event_camera_s: float = 0.0
    duty_cycled: bool = False
    undersized_count: int = 0
    """The night's running total of tracks under the size limit."""


def is_cut_off(schedule: Schedule, night: date, intervals: Sequence[EffortInterval], frame_interval_s: float) -> bool:
    """Return whether the camera worked for less than `_MIN_COVERAGE` of the time scheduled in `night`."""
    windows = schedule.get_camera_windows(night)
    covered_s = sum(
        min(
            interval.camera_s if schedule.has_sheet_camera else interval.event_camera_s,
            sum(window.get_overlap_s(interval.start, interval.end) for window in windows),
        )
        for interval in intervals
    )
    # The time after a window's last frame is not recorded.
    return covered_s < sum(_MIN_COVERAGE * window.hours * 3600 - frame_interval_s for window in windows)


class EffortTracker:
    """Accumulates the open night's effort in memory, and stores each night's intervals under `effort/<night>`."""

    def __init__(self, store: Store, clock: StationClock, schedule: Schedule, night: date | None) -> None:
        self._store, self._clock, self._schedule = store, clock, schedule
        self._intervals = self._load_intervals(night) if night else []
        self.night = night
        """The open night, if any."""
        self.model_version: str | None = None
        """The model recorded in new intervals."""

    def get_intervals(self, night: date) -> Sequence[EffortInterval]:
        """Return the intervals of `night`, including unsaved effort if it is open."""
        return self._intervals if night == self.night else self._load_intervals(night)

    def open_night(self, night: date) -> None:
        """Start or continue accumulating the effort of `night`."""
        self.night, self._intervals = night, self._load_intervals(night)
        self._extend_interval().model = self.model_version

    def close_night(self) -> None:
        """Discard the open night from memory. Call `save` first."""
        self.night, self._intervals = None, []

    def add_lamp_time(self, duration_s: float) -> None:
        """Record that the lamps were on for the last `duration_s`."""
        self._extend_interval().lamp_s += duration_s

    def add_frame(self, duration_s: float, quality: ImageQuality) -> None:
        """Record one sheet frame that covers the last `duration_s`."""
        interval = self._extend_interval()
        interval.frame_count += 1
        interval.camera_s += duration_s
        interval.degraded_s += duration_s * bool(quality.error_message)
        interval.blurred_s += duration_s * quality.is_blurred

    def set_undersized_count(self, track_count: int) -> None:
        """Record the sheet pipeline's total for the open night."""
        self._extend_interval().undersized_count = track_count

    def add_event_camera_time(self, duration_s: float) -> None:
        """Record that the event camera worked for the last `duration_s`."""
        self._extend_interval().event_camera_s += duration_s

    def record_activity(self, *, is_duty_cycling: bool) -> None:
        """Extend the open night to the present."""
        self._extend_interval().duty_cycled |= is_duty_cycling

    def is_lens_dirty(self, *, is_night_over: bool) -> bool | None:
        """Return whether the open night was blurred for too long, or None if the camera took no frame."""
        camera_s = sum(interval.camera_s for interval in self._intervals)
        limit_s = min(_MAX_BLURRED_S, camera_s / 2) if is_night_over else _MAX_BLURRED_S
        return sum(interval.blurred_s for interval in self._intervals) >= limit_s if camera_s else None

    def save(self) -> None:
        """Write the open night's intervals to the store."""
        if self.night:
            self._save_intervals(self.night, self._intervals)

    def apply_correction(self, nights: list[date], correction: ClockCorrection) -> dict[date, list[EffortInterval]]:
        """Move the intervals of `nights` that `correction` covers. Return the new intervals of each changed night."""
        changed: dict[date, list[EffortInterval]] = {}
        moved = []
        for night in nights:
            intervals = self.get_intervals(night)
            if covered := [interval for interval in intervals if correction.covers(interval.start)]:
                changed[night] = [interval for interval in intervals if interval not in covered]
                moved += covered
        for interval in moved:
            start, end = interval.start + correction.offset, interval.end + correction.offset
            night = self._schedule.get_night(start)
            corrected = replace(interval, start=start, end=end, clock_trusted=self._clock.trusted)
            changed.setdefault(night, list(self.get_intervals(night))).append(corrected)
        for night, intervals in changed.items():
            self._save_intervals(night, intervals)
        if self.night:
            self._intervals = changed.get(self.night, self._intervals)
        return changed

    def _extend_interval(self) -> EffortInterval:
        """Extend the last interval to the present, or start a new one after a clock discontinuity. Return it."""
        now = self._clock.now()
        if not self._intervals or self._intervals[-1].start < self._clock.continuous_since:
            self._intervals.append(
                EffortInterval(start=now, end=now, clock_trusted=self._clock.trusted, model=self.model_version)
            )
        self._intervals[-1].end = now
        return self._intervals[-1]

    def _load_intervals(self, night: date) -> list[EffortInterval]:
        return load_state(self._store, f"effort/{night}", list[EffortInterval]) or []

    def _save_intervals(self, night: date, intervals: list[EffortInterval]) -> None:
        self._store.set_state(f"effort/{night}", intervals or None)
