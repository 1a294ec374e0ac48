"""Aggregates for the overview pages. Each reads only a tally table or an index."""

import sqlite3
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from mothlab.fleet.queries.nights import NightRange
from mothlab.fleet.queries.records import load_taxon_ranks

_NIGHT_SOURCES = {"night_totals": "received", "nights": "status IS NOT NULL", "flights": "name IS NOT NULL"}


def find_adjacent_night(
    connection: sqlite3.Connection, operator: Literal["<", "<=", ">", ">="], night: date, trap: str | None = None
) -> date | None:
    """Return the nearest night that compares to `night` by `operator` and has a record, of `trap` if it is given."""
    is_later = operator.startswith(">")
    candidates = []
    for table, condition in _NIGHT_SOURCES.items():
        # A trap's flights are not searched, since that would scan those of the other traps.
        if not (trap and table == "flights"):
            query = (
                f"SELECT night FROM {table} WHERE night {operator} ? AND {condition} AND trap = coalesce(?, trap) "
                f"ORDER BY night {'' if is_later else 'DESC'} LIMIT 1"
            )
            candidates += [row[0] for row in connection.execute(query, (night.isoformat(), trap))]
    return date.fromisoformat((min if is_later else max)(candidates)) if candidates else None


def find_latest_night(connection: sqlite3.Connection, trap: str | None = None) -> date | None:
    """Return the latest night. A night in the future, from a wrong clock, is used only if there is no other."""
    limit = datetime.now(UTC).date() + timedelta(days=2)
    return find_adjacent_night(connection, "<", limit, trap) or find_adjacent_night(connection, "<=", date.max, trap)


def count_taxa_in_range(connection: sqlite3.Connection, night_range: NightRange) -> Counter[str]:
    """Return the total count of each taxon."""
    query = f"SELECT name, sum(count) FROM {night_range.tally_table} WHERE {night_range.condition} GROUP BY name"
    return +Counter(dict(connection.execute(query, night_range.parameters)))


def count_by_night(connection: sqlite3.Connection, night_range: NightRange, taxon: str | None) -> dict[date, int]:
    """Return the count of `taxon`, or of all taxa, in each night that has any."""
    query = (
        f"SELECT night, sum(count) FROM {night_range.tally_table} "
        f"WHERE {night_range.condition} AND name = coalesce(:taxon, name) AND count GROUP BY night"
    )
    rows = connection.execute(query, night_range.parameters | {"taxon": taxon})
    return {date.fromisoformat(night): count for night, count in rows}


def has_flights(connection: sqlite3.Connection) -> bool:
    """Return whether any flight is stored."""
    return connection.execute("SELECT 1 FROM flights").fetchone() is not None


def count_flights_by_group(connection: sqlite3.Connection, trap: str | None) -> Counter[str]:
    """Return the number of flights in each group, of `trap` if it is given."""
    query = (
        f"SELECT count(*) FROM flights INDEXED BY flights_by_name WHERE name = :name {'AND trap = :trap' * bool(trap)}"
    )
    groups = load_taxon_ranks(connection, "flight")
    return +Counter({name: connection.execute(query, {"name": name, "trap": trap}).fetchone()[0] for name in groups})
