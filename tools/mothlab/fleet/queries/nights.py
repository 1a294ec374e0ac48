"""Queries by trap-night, so that memory does not grow with the number of visits."""

import sqlite3
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from mothlab.fleet.queries.traps import load_timezones
from mothtrap.records.night import Night, NightStatus, get_night_status

# A row for each trap-night that has a night record or a visit. `{condition}` applies to `night` and `trap`.
_TRAP_NIGHTS = """
SELECT night, trap, status, name IS NOT NULL AS is_watched, effort_min,
    coalesce(totals.count, 0) AS visit_count, max(expected_count - coalesce(received, 0), 0) AS missing_count,
    expected_count > coalesce(received, 0) AS has_missing_visits
FROM nights INDEXED BY nights_by_night LEFT JOIN night_totals AS totals USING (night, trap)
WHERE status IS NOT NULL AND {condition}
UNION ALL
SELECT night, trap, NULL, 1, NULL, count, 0, 1 FROM night_totals AS totals
WHERE received AND {condition} AND NOT EXISTS (
    SELECT 1 FROM nights INDEXED BY nights_by_night
    WHERE nights.night = totals.night AND nights.trap = totals.trap AND status IS NOT NULL
)
"""
_NIGHT_DECODER = msgspec.json.Decoder(Night)


class NightRange(NamedTuple):
    """The nights from `first` to `last` inclusive, of `trap` or of all traps."""

    first: date = date.min
    last: date = date.max
    trap: str | None = None

    @property
    def condition(self) -> str:
        """The SQL condition on the columns `night` and `trap`."""
        night = "night = :first" if self.first == self.last else "night BETWEEN :first AND :last"
        return f"{night} AND trap = :trap" if self.trap else night

    @property
    def parameters(self) -> dict[str, str | None]:
        """The named parameters of `condition`."""
        return {"first": self.first.isoformat(), "last": self.last.isoformat(), "trap": self.trap}

    @property
    def tally_table(self) -> str:
        """The table of counts by night and name to which `condition` applies."""
        return "trap_tallies" if self.trap else "tallies"


@dataclass(slots=True)
class TrapNight:
    """The status, effort and counts of one trap in one night."""

    trap: str
    night: date
    status: NightStatus
    is_watched: bool = False
    """Whether the sheet camera gave usable images."""
    effort_min: float | None = None
    visit_count: int = 0
    """By the reviews: without rejected and merged visits, and with each of several insects."""
    missing_visit_count: int = 0
    """Visits that the trap reported but that have not been received."""
    flight_count: int = 0

    @property
    def is_full_count(self) -> bool:
        """Whether a taxon that has no visit was absent."""
        return self.status == "complete" and self.is_watched

    @property
    def known_visit_count(self) -> int | None:
        """`visit_count`, or None where it would be a false zero."""
        return self.visit_count if self.visit_count or self.is_full_count else None

    @property
    def key(self) -> tuple[str, str]:
        """The parameters of `WHERE night = ? AND trap = ?`."""
        return self.night.isoformat(), self.trap


@dataclass(slots=True)
class NightCoverage:
    """How many traps had each status in one night, and their total effort."""

    statuses: Counter[str] = field(default_factory=Counter)
    effort_min: float | None = None


class TimeSpan(NamedTuple):
    """An interval in UTC."""

    start: datetime
    end: datetime
    clock_trusted: bool


def load_trap_nights(connection: sqlite3.Connection, night_range: NightRange) -> list[TrapNight]:
    """Return each trap-night in `night_range` that has a record of any kind, sorted by trap and date."""
    get_status = _create_status_function(connection)
    nights = {}
    rows = connection.execute(_TRAP_NIGHTS.format(condition=night_range.condition), night_range.parameters)
    for night, trap, reported_status, is_watched, effort_min, visit_count, missing_count, has_missing_visits in rows:
        status = get_status(reported_status, has_missing_visits, night, trap)
        nights[trap, night] = TrapNight(
            trap, date.fromisoformat(night), status, bool(is_watched), effort_min, visit_count, missing_count
        )
    # For one trap, listing its nights first lets the index skip the flights of the others.
    query = f"""
        WITH RECURSIVE dates(date) AS (
            SELECT min(night) FROM flights WHERE night >= :first UNION ALL
            SELECT (SELECT min(night) FROM flights WHERE night > date) FROM dates WHERE date < :last
        )
        SELECT trap, night, sum(count) FROM flights INDEXED BY flights_by_night
        WHERE night IN dates AND +night <= :last {"AND trap = :trap" if night_range.trap else ""} AND name IS NOT NULL
        GROUP BY night, trap"""
    for trap, night, flight_count in connection.execute(query, night_range.parameters):
        if (trap, night) not in nights:
            nights[trap, night] = TrapNight(trap, date.fromisoformat(night), get_status(None, True, night, trap))
        nights[trap, night].flight_count = flight_count
    return [nights[key] for key in sorted(nights)]


def load_coverage(connection: sqlite3.Connection, night_range: NightRange) -> dict[date, NightCoverage]:
    """Return the coverage of the sheets on each night of `night_range` that has a night record or a visit."""
    get_status = _create_status_function(connection)
    # A trap's time zone affects its status only in the current night, so earlier nights are grouped across traps.
    query = f"""
        SELECT night, iif(night >= :recent, trap, NULL), status, has_missing_visits, is_watched,
            count(*), sum(effort_min)
        FROM ({_TRAP_NIGHTS.format(condition=night_range.condition)}) GROUP BY 1, 2, 3, 4, 5"""
    recent = (datetime.now(UTC).date() - timedelta(days=2)).isoformat()
    coverage: dict[date, NightCoverage] = {}
    rows = connection.execute(query, night_range.parameters | {"recent": recent})
    for night, trap, reported_status, has_missing_visits, is_watched, trap_count, effort_min in rows:
        status = get_status(reported_status, has_missing_visits, night, trap)
        entry = coverage.setdefault(date.fromisoformat(night), NightCoverage())
        entry.statuses["not_run" if status == "complete" and not is_watched else status] += trap_count
        if effort_min is not None:
            entry.effort_min = (entry.effort_min or 0) + effort_min
    return coverage


def load_night_record(connection: sqlite3.Connection, night: TrapNight) -> Night | None:
    """Return the record of `night`, or None if it has none. Its `counts` are cleared, since reviews change them."""
    query = "SELECT body FROM nights WHERE night = ? AND trap = ? AND status IS NOT NULL"
    row = connection.execute(query, night.key).fetchone()
    return replace(_NIGHT_DECODER.decode(row[0]), counts=()) if row else None


def is_simulated(connection: sqlite3.Connection, night: TrapNight) -> bool:
    """Return whether `night` is simulated: by its record, or else by one of its visits or flights."""
    subqueries = (
        f"(SELECT simulated FROM {table} WHERE night = :night AND trap = :trap AND NOT retracted)"
        for table in ("nights", "visits", "flights")
    )
    parameters = {"night": night.night.isoformat(), "trap": night.trap}
    return bool(connection.execute(f"SELECT coalesce({', '.join(subqueries)})", parameters).fetchone()[0])


def count_by_taxon(connection: sqlite3.Connection, night: TrapNight) -> dict[str, int]:
    """Return the count of each taxon in `night`."""
    query = "SELECT name, count FROM trap_tallies WHERE night = ? AND trap = ? AND count"
    return dict(connection.execute(query, night.key))


def count_arrivals(
    connection: sqlite3.Connection, night_range: NightRange, bin_s: int, origin_s: float = 0.0
) -> dict[int, int]:
    """Return the insects that arrive in each bin of `bin_s` seconds after the Unix time `origin_s`."""
    query = (
        "SELECT CAST((start_s - :origin_s) / :bin_s AS INTEGER), sum(count) FROM visits INDEXED BY visits_by_night "
        f"WHERE {night_range.condition} AND name IS NOT NULL GROUP BY 1"
    )
    return dict(connection.execute(query, night_range.parameters | {"origin_s": origin_s, "bin_s": bin_s}))


def count_lengths(connection: sqlite3.Connection, night: TrapNight) -> dict[int, int]:
    """Return the measured single insects of `night` by length, rounded down to whole millimetres."""
    query = (
        "SELECT CAST(json_extract(body, '$.length_mm') AS INTEGER) AS length_mm, count(*) FROM visits "
        "WHERE night = ? AND trap = ? AND name IS NOT NULL AND count = 1 AND NOT json_extract(body, '$.at_edge') "
        "GROUP BY 1 HAVING length_mm >= 0"
    )
    return dict(connection.execute(query, night.key))


def get_time_span(connection: sqlite3.Connection, night: TrapNight) -> TimeSpan:
    """Return the interval that covers the effort, visits and flights of `night`."""
    subqueries = (
        f"SELECT start_s, end_s, doubtful_boot FROM {table} WHERE night = :night AND trap = :trap AND NOT retracted"
        for table in ("nights", "visits", "flights")
    )
    start_s, end_s, untrusted_count = connection.execute(
        f"SELECT min(start_s), max(coalesce(end_s, start_s)), count(doubtful_boot) "
        f"FROM ({' UNION ALL '.join(subqueries)})",
        {"night": night.night.isoformat(), "trap": night.trap},
    ).fetchone()
    return TimeSpan(datetime.fromtimestamp(start_s, UTC), datetime.fromtimestamp(end_s, UTC), not untrusted_count)


def _create_status_function(
    connection: sqlite3.Connection,
) -> Callable[[NightStatus | None, bool, str, str], NightStatus]:
    """Bind `get_night_status` to the current time at each trap, or on this computer if its zone is unknown."""
    now = datetime.now(UTC).astimezone()
    local_times = {trap: now.astimezone(timezone) for trap, timezone in load_timezones(connection).items()}
    return lambda reported_status, has_missing_visits, night, trap: get_night_status(
        reported_status, bool(has_missing_visits), date.fromisoformat(night), local_times.get(trap, now)
    )
