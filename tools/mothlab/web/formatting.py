"""Text formatting that the pages and the report share."""

from datetime import datetime, timedelta, tzinfo
from typing import Any

from mothlab.fleet.queries.traps import to_timezone
from mothlab.fleet.taxa import find_lineage
from mothtrap.records.trap_condition import format_relative_time


def format_time(timestamp: datetime, timezone: tzinfo | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format `timestamp` in `timezone`, or at its stored offset, followed by the zone's name."""
    local_time = to_timezone(timestamp, timezone)
    return f"{local_time:{pattern}} {get_timezone_name(local_time)}"


def get_timezone_name(local_time: datetime) -> str:
    """Return an abbreviation such as CEST, or else an offset such as UTC+02:00."""
    name = local_time.tzname() or ""
    return name if name.isalpha() else f"UTC{local_time:%:z}"


def format_duration(duration: timedelta) -> str:
    """Format `duration` in its two largest units."""
    minutes, seconds = divmod(round(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def is_italic(name: str) -> bool:
    """Return whether `name` is that of a species or genus."""
    return find_lineage(name).genus is not None


TEMPLATE_GLOBALS: dict[str, Any] = {
    "format_time": format_time,
    "format_relative_time": format_relative_time,
    "is_italic": is_italic,
}
