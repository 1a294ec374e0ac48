"""Queries for the traps, their status messages and the collector's heartbeat."""

import sqlite3
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from mothtrap.records.mqtt_codec import KINDS, Status
from mothtrap.records.status import Deployment, Health


def list_traps(connection: sqlite3.Connection) -> list[str]:
    """Return the sorted ids of all traps."""
    query = " UNION ".join(f"SELECT trap FROM {table}" for table in ("received", "stores", "status"))
    return [trap for (trap,) in connection.execute(query)]


def load_statuses[StatusT: Status](connection: sqlite3.Connection, status_type: type[StatusT]) -> dict[str, StatusT]:
    """Return each trap's latest message of `status_type`."""
    decoder = msgspec.json.Decoder(status_type)
    rows = connection.execute("SELECT trap, body FROM status WHERE kind = ?", (KINDS[status_type],))
    return {trap: decoder.decode(body) for trap, body in rows}


def load_last_seen_times(connection: sqlite3.Connection) -> dict[str, datetime]:
    """Return when each trap's latest status message, other than its deployment, was received."""
    rows = connection.execute("SELECT trap, max(heard_s) FROM status WHERE kind != 'deployment' GROUP BY trap")
    return {trap: datetime.fromtimestamp(received_s, UTC) for trap, received_s in rows}


def load_timezones(connection: sqlite3.Connection) -> dict[str, tzinfo]:
    """Return the time zone of each trap that has reported a valid one."""
    timezones: dict[str, tzinfo] = {}
    for trap, deployment in load_statuses(connection, Deployment).items():
        try:
            timezones[trap] = ZoneInfo(deployment.timezone or "")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            continue
    return timezones


def load_health_history(connection: sqlite3.Connection, trap: str, duration_s: float) -> list[tuple[datetime, Health]]:
    """Return the health reports of `trap` in the `duration_s` before its latest one, with their times, in order."""
    query = (
        "SELECT time_s, body FROM health_history WHERE trap = :trap "
        "AND time_s >= (SELECT max(time_s) FROM health_history WHERE trap = :trap) - :duration_s ORDER BY time_s"
    )
    decoder = msgspec.json.Decoder(Health)
    rows = connection.execute(query, {"trap": trap, "duration_s": duration_s})
    return [(datetime.fromtimestamp(time_s, UTC), decoder.decode(body)) for time_s, body in rows]


def load_heartbeat(connection: sqlite3.Connection) -> tuple[datetime, bool] | None:
    """Return the time of the collector's last heartbeat and whether it was connected, or None if it never ran."""
    query = (
        "SELECT json_extract(json, '$.time_s'), json_extract(json, '$.is_connected') "
        "FROM (SELECT CAST(value AS TEXT) AS json FROM state WHERE key = 'collector_heartbeat')"
    )
    row = connection.execute(query).fetchone()
    return (datetime.fromtimestamp(row[0], UTC), bool(row[1])) if row else None


def to_timezone(timestamp: datetime, timezone: tzinfo | None) -> datetime:
    """Convert `timestamp` to `timezone`. If that is None, keep the stored UTC offset."""
    return timestamp.astimezone(timezone) if timezone else timestamp
