"""Derive alerts from the collector's database. Each is raised once, and cleared once."""

import sqlite3
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from mothlab.fleet.conflicts import list_conflicts
from mothlab.fleet.queries.traps import load_last_seen_times, load_statuses
from mothtrap.records.status import Availability, Health
from mothtrap.records.trap_condition import (
    LOW_BATTERY_PERCENT,
    LOW_DISK_MB,
    escape_control_characters,
    evaluate_condition,
)
from mothtrap.store.schema import transaction

# An alert clears only beyond these values, so that a reading near the threshold does not repeat it.
_RECOVERED_BATTERY_PERCENT = LOW_BATTERY_PERCENT + 10
_RECOVERED_DISK_MB = LOW_DISK_MB + 100
_CLEARED_MESSAGES = {
    "offline": "is reporting again",
    "battery": "the battery has recovered",
    "disk": "the disk has space again",
    "view": "the view is clear again",
    "conflict": "no conflict between its databases for two weeks",
}


class AlertKey(NamedTuple):
    """Identifies an alert. `subject` is the night and name of a watched taxon, and otherwise empty."""

    trap: str
    type: str
    subject: str = ""


class Notification(NamedTuple):
    """A raised or cleared alert that has not been delivered to one destination."""

    row_id: int
    trap: str
    message: str
    is_active: bool


class AlertRules(NamedTuple):
    """The names of the watched taxa, and how long a trap must stay lost before that is an alert."""

    watched_names: Collection[str] = ()
    lost_delay_s: float = 120.0


def update_alerts(
    connection: sqlite3.Connection, destination: str, rules: AlertRules, now: datetime
) -> list[Notification]:
    """Bring the alerts of `destination` up to date, and return those that it has not been sent.

    Each destination has its own rows, so that one that is down causes no repeats at the others.
    """
    with transaction(connection):
        query = "SELECT trap, type, subject, is_active, is_sent FROM alerts WHERE subject GLOB ? || '/*'"
        stored = {
            AlertKey(trap, alert_type, subject.partition("/")[2]): (is_active, is_sent)
            for trap, alert_type, subject, is_active, is_sent in connection.execute(query, (destination,))
        }
        active = {key for key, (is_active, _) in stored.items() if is_active}
        current = dict(_find_trap_alerts(connection, active, rules, now)) | dict(_find_taxa(connection, rules, now))
        clearable = [
            key for key in active if key.type != "taxon" or key.subject.partition("/")[2] in rules.watched_names
        ]
        for key in (current.keys() - active) | (set(clearable) - current.keys()):
            message = current.get(key) or _CLEARED_MESSAGES.get(key.type) or _describe_cleared_taxon(key)
            # A change that undoes an undelivered one needs no notification.
            is_sent = key in stored and not stored[key][1]
            row = (key.trap, key.type, f"{destination}/{key.subject}", message, key in current, is_sent)
            connection.execute("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?)", row)
        query = (
            "SELECT rowid, trap, message, is_active FROM alerts WHERE subject GLOB ? || '/*' AND NOT is_sent ORDER BY 1"
        )
        return [Notification(*row) for row in connection.execute(query, (destination,))]


def mark_notified(connection: sqlite3.Connection, notification: Notification) -> None:
    """Record that `notification` has been delivered."""
    connection.execute("UPDATE alerts SET is_sent = 1 WHERE rowid = ?", (notification.row_id,))


def _find_trap_alerts(
    connection: sqlite3.Connection, active: set[AlertKey], rules: AlertRules, now: datetime
) -> Iterator[tuple[AlertKey, str]]:
    healths, last_seen_times = load_statuses(connection, Health), load_last_seen_times(connection)
    for trap, availability in load_statuses(connection, Availability).items():
        key, last_seen = AlertKey(trap, "offline"), last_seen_times[trap]
        state = evaluate_condition(availability, healths.get(trap), last_seen, now).state
        if state == "late":
            yield key, "is late: it has missed its wake time or stopped reporting"
        elif state == "lost" and (key in active or (now - last_seen).total_seconds() >= rules.lost_delay_s):
            yield key, "is lost: its connection broke and has not come back"
    for trap, health in healths.items():
        yield from _find_health_alerts(trap, health, active)
    for trap, conflict_type, detail in list_conflicts(connection):
        if conflict_type != "fork":
            yield AlertKey(trap, "conflict"), detail


def _find_health_alerts(trap: str, health: Health, active: set[AlertKey]) -> Iterator[tuple[AlertKey, str]]:
    for alert_type, value, low, recovered, message in (
        ("battery", health.battery_percent, LOW_BATTERY_PERCENT, _RECOVERED_BATTERY_PERCENT, "battery low: {:.0f}%"),
        ("disk", health.disk_free_mb, LOW_DISK_MB, _RECOVERED_DISK_MB, "disk nearly full: {:.0f} MB free"),
    ):
        key = AlertKey(trap, alert_type)
        if key in active if value is None else value < (recovered if key in active else low):
            yield key, message.format(value or 0)
    if health.needs_cleaning:
        yield AlertKey(trap, "view"), "the view is dirty: clean the lens"


def _find_taxa(connection: sqlite3.Connection, rules: AlertRules, now: datetime) -> Iterator[tuple[AlertKey, str]]:
    """Visits that were stored, or nights that had ended, before alerts were first enabled raise none."""
    start = (
        connection.execute("SELECT max(rowid) FROM visits").fetchone()[0] or 0,
        f"{now - timedelta(days=1):%Y-%m-%d}",
    )
    connection.execute("INSERT OR IGNORE INTO state VALUES ('alerts_start', ?)", (msgspec.json.encode(start),))
    (value,) = connection.execute("SELECT value FROM state WHERE key = 'alerts_start'").fetchone()
    query = "SELECT trap, night, min(id) FROM visits WHERE name = ? AND (rowid > ? OR night >= ?) GROUP BY night, trap"
    for name in rules.watched_names:
        for trap, night, visit_id in connection.execute(query, (name, *msgspec.json.decode(value))):
            visit_text = escape_control_characters(visit_id)
            yield (
                AlertKey(trap, "taxon", f"{night}/{name}"),
                f"{name} recorded in the night of {night} (visit {visit_text})",
            )


def _describe_cleared_taxon(key: AlertKey) -> str:
    night, _, name = key.subject.partition("/")
    return f"{name} is no longer counted in the night of {night}"
