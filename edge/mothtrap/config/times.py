"""Parse the configuration's times of day and time zones."""

import re
from dataclasses import dataclass
from datetime import time, timedelta
from difflib import get_close_matches
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from mothtrap.errors import InputError

_CLOCK_TIME_PATTERN = re.compile(r"([01]?\d|2[0-4])[:.]([0-5]\d)(?::00)?")
_SUN_TIME_PATTERN = re.compile(r"(sunset|sunrise)(?:([+-])(\d{1,3})(min|h))?")
_MAX_SUN_OFFSET = timedelta(hours=6)


class TimeOfDay:
    """A daily time: a `ClockTime` or a `SunTime`."""

    @staticmethod
    def parse(value: object) -> "TimeOfDay":
        """Parse a TOML time, or text such as "21:00" or "sunset+30min". Raise `ValueError` otherwise."""
        if isinstance(value, time):
            return ClockTime(value)
        text = str(value).lower().replace(" ", "")
        if clock := _CLOCK_TIME_PATTERN.fullmatch(text):
            return ClockTime(time(int(clock[1]) % 24, int(clock[2])))
        if sun := _SUN_TIME_PATTERN.fullmatch(text):
            offset = timedelta(minutes=int(sun[3] or 0) * (60 if sun[4] == "h" else 1))
            if offset > _MAX_SUN_OFFSET:
                raise ValueError("the offset from sunset or sunrise must not exceed 6h")
            return SunTime("sunset" if sun[1] == "sunset" else "sunrise", -offset if sun[2] == "-" else offset)
        raise ValueError(f'{value!r} is not a time of day. Write it like "21:00", "sunset+30min" or "sunrise-1h"')


@dataclass(frozen=True)
class ClockTime(TimeOfDay):
    """A local wall-clock time, which follows daylight saving time."""

    at: time


@dataclass(frozen=True)
class SunTime(TimeOfDay):
    """A time relative to sunset or sunrise."""

    event: Literal["sunset", "sunrise"]
    offset: timedelta = timedelta()


def parse_timezone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`. Raise `InputError`, suggesting a similar name, if it is unknown."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        zones = sorted(available_timezones())
        similar = [zone for zone in zones if name.lower() in zone.lower()] or get_close_matches(name, zones, n=1)
        example = similar[0] if similar else "Europe/Copenhagen"
        raise InputError(f"{name!r} is not a time zone. Use an IANA name, such as {example}") from None
