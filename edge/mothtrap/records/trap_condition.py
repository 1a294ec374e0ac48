"""Derive a trap's state and warnings from its latest status messages."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from mothtrap.records.status import Availability, Health

WAKE_GRACE_PERIOD = timedelta(minutes=30)
# Three consecutive health reports are missing.
HEALTH_TIMEOUT = timedelta(minutes=50)
LOW_BATTERY_PERCENT = 30
LOW_DISK_MB = 500

TrapState = Literal["online", "asleep", "late", "lost", "unknown"]


class TrapCondition(NamedTuple):
    """A trap's connection state and active warnings."""

    state: TrapState
    next_wake: datetime | None
    last_seen: datetime | None
    warnings: tuple[str, ...]

    @property
    def needs_attention(self) -> bool:
        """Whether the trap is late or lost, or has a warning."""
        return self.state in ("late", "lost") or bool(self.warnings)


def evaluate_condition(
    availability: Availability | None, health: Health | None, last_seen: datetime | None, now: datetime
) -> TrapCondition:
    """Return the condition of a trap at `now`.

    `last_seen` is the arrival time of the newer status. A retained or queued message arrives long after it was
    published, so a trusted `health.time` takes precedence if it is earlier.
    """
    if health and health.clock_trusted:
        last_seen = min(last_seen or now, health.time)
    state: TrapState = availability.state if availability else "unknown"
    next_wake = availability.next_wake if availability and state == "asleep" else None
    if (next_wake and now - next_wake > WAKE_GRACE_PERIOD) or (
        state == "online" and last_seen and now - last_seen > HEALTH_TIMEOUT
    ):
        state = "late"
    return TrapCondition(state, next_wake, last_seen, _list_warnings(health) if health else ())


def format_relative_time(timestamp: datetime | None, now: datetime) -> str:
    """Format `timestamp` relative to `now`, such as "5 min ago" or "in 3 h". None gives an empty string."""
    if timestamp is None:
        return ""
    minutes = abs(now - timestamp) / timedelta(minutes=1)
    if minutes < 1:
        return "now"
    unit, unit_minutes = ("min", 1) if minutes < 90 else ("h", 60) if minutes < 2880 else ("days", 1440)
    span = f"{minutes / unit_minutes:.0f} {unit}"
    return f"{span} ago" if timestamp < now else f"in {span}"


def escape_control_characters(text: str) -> str:
    """Truncate text from the network, and replace the characters that could control a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text[:300])


def _list_warnings(health: Health) -> tuple[str, ...]:
    checks = {
        "clean me": health.needs_cleaning,
        "battery low": health.battery_percent is not None and health.battery_percent < LOW_BATTERY_PERCENT,
        "disk nearly full": health.disk_free_mb is not None and health.disk_free_mb < LOW_DISK_MB,
        "clock not trusted": not health.clock_trusted,
    }
    return (*(warning for warning, applies in checks.items() if applies), *health.warnings)
