"""The state of the collector and of each trap, as the pages show it."""

import sqlite3
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from mothlab.fleet.conflicts import list_conflicts
from mothlab.fleet.queries.traps import list_traps, load_heartbeat, load_last_seen_times, load_statuses
from mothlab.fleet.sequence_gaps import count_missing, format_gaps, load_gaps_by_trap
from mothtrap.records.status import Availability, Deployment, Health
from mothtrap.records.trap_condition import TrapCondition, TrapState, evaluate_condition

# Three of the collector's heartbeats are missing.
_HEARTBEAT_TIMEOUT = timedelta(seconds=90)


class CollectorStatus(NamedTuple):
    """`state` is "live", "stopped", "not connected to the broker", or "absent" if no collector has run."""

    state: str
    heartbeat_time: datetime | None


class TrapRow(NamedTuple):
    """The status of one trap."""

    trap: str
    state: TrapState
    """Unknown unless the collector is live, since only a live collector sees a trap go offline."""
    reported_state: str | None
    condition: TrapCondition
    warnings: tuple[str, ...]
    deployment: Deployment
    health: Health | None
    missing_messages: str

    @property
    def needs_attention(self) -> bool:
        """Whether the trap is late or lost, or has a warning."""
        return self.state in ("late", "lost") or bool(self.warnings)


def build_status_context(connection: sqlite3.Connection) -> dict[str, Any]:
    """Return the template variables `now`, `collector` and `trap_rows`. Traps that need attention are first."""
    now = datetime.now(UTC)
    collector = _get_collector_status(connection, now)
    availabilities, healths = load_statuses(connection, Availability), load_statuses(connection, Health)
    deployments, gaps = load_statuses(connection, Deployment), load_gaps_by_trap(connection)
    last_seen, conflicts = load_last_seen_times(connection), defaultdict(list)
    for trap, _, detail in list_conflicts(connection):
        conflicts[trap].append(detail)
    rows = []
    for trap in list_traps(connection):
        availability, health, trap_gaps = availabilities.get(trap), healths.get(trap), gaps.get(trap)
        condition = evaluate_condition(availability, health, last_seen.get(trap), now)
        rows.append(
            TrapRow(
                trap,
                condition.state if collector.state == "live" else "unknown",
                availability.state if availability else None,
                condition,
                (*condition.warnings, *conflicts[trap]),
                deployments.get(trap) or Deployment(trap=trap),
                health,
                f"{count_missing(trap_gaps)} ({format_gaps(trap_gaps)})" if trap_gaps else "",
            )
        )
    rows.sort(key=lambda row: (row.state not in ("lost", "late"), not row.needs_attention))
    return {"now": now, "collector": collector, "trap_rows": rows}


def _get_collector_status(connection: sqlite3.Connection, now: datetime) -> CollectorStatus:
    if (heartbeat := load_heartbeat(connection)) is None:
        return CollectorStatus("absent", None)
    heartbeat_time, is_connected = heartbeat
    if now - heartbeat_time > _HEARTBEAT_TIMEOUT:
        return CollectorStatus("stopped", heartbeat_time)
    return CollectorStatus("live" if is_connected else "not connected to the broker", heartbeat_time)
