"""The operating windows of the lamps and cameras. Times are in UTC, so that durations survive DST changes."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple

from mothtrap.config import Config
from mothtrap.config.times import ClockTime, SunTime, TimeOfDay
from mothtrap.records.visit import get_night_date
from mothtrap.station import sun

DAY = timedelta(days=1)

BOOT_LEAD_TIME = timedelta(minutes=2)
"""The trap wakes this long before a window starts."""
SHUTDOWN_DELAY = timedelta(minutes=5)
"""The trap stays on this long after a window, to send its backlog and receive updates."""


class Window(NamedTuple):
    """A half-open interval of scheduled work."""

    start: datetime
    end: datetime

    @property
    def hours(self) -> float:
        """The duration."""
        return (self.end - self.start) / timedelta(hours=1)

    def get_overlap_s(self, start: datetime, end: datetime) -> float:
        """Return the seconds from `start` to `end` that lie in the window."""
        return max((min(self.end, end) - max(self.start, start)).total_seconds(), 0.0)


class Schedule:
    """The windows that a configuration defines. `get_lamp_window` and `get_event_window` take a night's date."""

    def __init__(self, config: Config) -> None:
        self.site = config.get_site()
        self.has_sheet_camera = config.camera.kind != "none"
        self._settings = config.schedule
        self._event_mode = config.events.schedule if config.events.camera_count else None
        self._has_lamp_window = self.has_sheet_camera or bool(config.lamps.installed) or self._event_mode == "lamp"
        self.get_lamp_window = lru_cache(maxsize=8)(self._compute_lamp_window)
        self.get_event_window = lru_cache(maxsize=8)(self._compute_event_window)

    def get_night(self, timestamp: datetime) -> date:
        """Return the night, from local noon to noon, that contains `timestamp`."""
        return get_night_date(timestamp.astimezone(self.site.zone))

    def get_tonight(self, now: datetime) -> date:
        """Return the current night, or the next one if its windows have ended."""
        night = self.get_night(now)
        return night if any(window.end > now for window in self.get_windows(night)) else night + DAY

    def is_lamp_scheduled(self, now: datetime) -> bool:
        """Return whether `now` is in a window of the lamps and the sheet camera."""
        return self._is_in_window(self.get_lamp_window, now)

    def are_events_scheduled(self, now: datetime) -> bool:
        """Return whether `now` is in a window of the event cameras."""
        return self._is_in_window(self.get_event_window, now)

    def get_windows(self, night: date) -> list[Window]:
        """Return the lamp and event windows of `night`, sorted by start."""
        return sorted(window for window in (self.get_lamp_window(night), self.get_event_window(night)) if window)

    def get_camera_windows(self, night: date) -> list[Window]:
        """Return the windows of the sheet camera, or else the event cameras, clipped to the two noons of `night`."""
        get_window = self.get_lamp_window if self.has_sheet_camera else self.get_event_window
        start, end = (self._convert_to_utc(day, time(12)) for day in (night, night + DAY))
        windows = filter(None, map(get_window, self._get_nearby_nights(start)))
        return [
            Window(max(start, window.start), min(end, window.end))
            for window in windows
            if window.get_overlap_s(start, end)
        ]

    def get_next_change(self, now: datetime) -> datetime:
        """Return the next start or end of a window, or `now` plus one day if there is none."""
        edges = (
            edge for night in self._get_nearby_nights(now) for window in self.get_windows(night) for edge in window
        )
        return min((edge for edge in edges if edge > now), default=now + DAY)

    def get_next_start(self, now: datetime) -> datetime:
        """Return the next start of a window, or `now` plus one day if there is none."""
        starts = (window.start for night in self._get_nearby_nights(now) for window in self.get_windows(night))
        return min((start for start in starts if start > now), default=now + DAY)

    def is_polar(self, night: date) -> bool:
        """Return whether the schedule refers to a sunset or sunrise that `night` does not have."""
        return None in (self._resolve_time(self._settings.start, night), self._resolve_time(self._settings.end, night))

    def _get_nearby_nights(self, now: datetime) -> list[date]:
        return [self.get_night(now) + day_offset * DAY for day_offset in (-1, 0, 1, 2)]

    def _is_in_window(self, get_window: Callable[[date], Window | None], now: datetime) -> bool:
        windows = map(get_window, self._get_nearby_nights(now))
        return any(window and window.start <= now < window.end for window in windows)

    def _compute_lamp_window(self, night: date) -> Window | None:
        if not self._has_lamp_window:
            return None
        settings = self._settings
        is_polar = self.is_polar(night)
        start_rule, end_rule = (
            (settings.polar_start, settings.polar_end) if is_polar else (settings.start, settings.end)
        )
        start, end = self._resolve_time(start_rule, night), self._resolve_time(end_rule, night)
        if start and end and end <= start and _may_span_noon(start_rule, end_rule):
            end = self._resolve_time(end_rule, night + DAY)
        if not (start and end and start < end):
            return None
        return Window(start, min(end, start + timedelta(hours=settings.max_hours)))

    def _compute_event_window(self, night: date) -> Window | None:
        if self._event_mode == "lamp":
            return self.get_lamp_window(night)
        if self._event_mode == "always":
            return Window(self._convert_to_utc(night, time(12)), self._convert_to_utc(night + DAY, time(12)))
        noon = sun.compute_solar_noon(self.site, night)
        if self._event_mode is None or not sun.is_above_horizon(self.site, noon):
            return None
        next_midnight = sun.compute_solar_noon(self.site, night + DAY) - sun.HALF_DAY
        return Window(
            sun.compute_sunrise(self.site, night) or noon - sun.HALF_DAY,
            sun.compute_sunset(self.site, night) or next_midnight,
        )

    def _resolve_time(self, rule: TimeOfDay, night: date) -> datetime | None:
        if isinstance(rule, ClockTime):
            return self._convert_to_utc(night if rule.at >= time(12) else night + DAY, rule.at)
        assert isinstance(rule, SunTime)
        is_sunset = rule.event == "sunset"
        event = sun.compute_sunset(self.site, night) if is_sunset else sun.compute_sunrise(self.site, night + DAY)
        return event and event + rule.offset

    def _convert_to_utc(self, day: date, local_time: time) -> datetime:
        return datetime.combine(day, local_time, self.site.zone).astimezone(UTC)


def _may_span_noon(start_rule: TimeOfDay, end_rule: TimeOfDay) -> bool:
    """Distinguish "09:00" to "17:00" from "sunset" to "22:00", which is empty at midsummer."""
    if isinstance(start_rule, SunTime):
        return start_rule.event == "sunrise" and not (isinstance(end_rule, SunTime) and end_rule.event == "sunrise")
    return isinstance(end_rule, ClockTime)
