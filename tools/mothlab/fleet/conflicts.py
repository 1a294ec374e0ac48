"""Reports that several databases publish under one trap id."""

import sqlite3
import time
from typing import Literal

ConflictType = Literal["fork", "clone", "overlap"]

_RETENTION_S = 14 * 86_400
_DETAILS: dict[ConflictType, str] = {
    "fork": "its database was restored from a backup or cloned, and has reused sequence numbers",
    "clone": "two clones of one card are publishing under this id: give one of them another trap.id",
    "overlap": "two databases report different footage for the same hours: give each camera its own trap id",
}


def report_conflict(connection: sqlite3.Connection, trap: str, conflict_type: ConflictType) -> None:
    """Record that the conflict was observed now."""
    row = (trap, conflict_type, time.time(), _DETAILS[conflict_type])
    connection.execute("REPLACE INTO trap_conflicts VALUES (?, ?, ?, ?)", row)


def expire_conflicts(connection: sqlite3.Connection) -> None:
    """Delete the conflicts that have not been observed for two weeks."""
    connection.execute("DELETE FROM trap_conflicts WHERE time_s < ?", (time.time() - _RETENTION_S,))


def list_conflicts(connection: sqlite3.Connection) -> list[tuple[str, ConflictType, str]]:
    """Return the trap, type and description of each conflict."""
    return connection.execute("SELECT trap, type, detail FROM trap_conflicts ORDER BY trap, type").fetchall()
