"""The web pages and the exports over a large simulated season."""

import sqlite3
import statistics
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace

from mothlab.bench.harness import MOTHLAB, BenchmarkContext, BenchmarkResult, measure_child_process
from mothlab.datasets.simulated_season import ZONE, SimulatedSeason
from mothlab.export import FORMATS
from mothlab.fleet.database import open_for_reading, open_for_writing
from mothlab.web.app import create_app
from mothtrap.records.flight import Flight
from mothtrap.records.status import Health
from mothtrap.store.ddl import create_derived_objects
from mothtrap.store.schema import save_record, transaction

_PAGES = (
    *("/", "/fleet", "/trap?trap=trap-1", "/season", "/season?taxon=Noctua+pronuba", "/season?trap=trap-1"),
    *("/flights", "/review", "/review/queue", "/review/queue?trap=trap-1", "/review/queue?done=1"),
    *("/review/queue?kind=flight", "/review/queue?confidence=0-0.9", "/taxa?text=noc+pro"),
)
_FIRST_NIGHT = date(2025, 5, 1)
_ORIGINAL_TRAP_COUNT = 2


def run_benchmarks(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the time of each page, and the peak memory of each export of two traps."""
    trap_count, night_count = (200, 150) if context.full else (10, 20)
    traps = tuple(f"trap-{index}" for index in range(trap_count))
    path = context.temp_directory / "fleet" / "trap.db"
    populate_database(
        path, SimulatedSeason(traps[:_ORIGINAL_TRAP_COUNT], _FIRST_NIGHT, night_count, 330, taxon_count=200)
    )
    yield from _measure_exports(path, context.temp_directory)
    _copy_traps(path, traps)
    yield from measure_pages(path)


def populate_database(path: Path, season: SimulatedSeason) -> None:
    """Write `season` to `path`, with every visit unreviewed, a flight per ten records, and 30 days of health."""
    with open_for_writing(path) as connection, transaction(connection):
        for index, record in enumerate(season.generate_records()):
            save_record(connection, record)
            if index % 10 == 0:
                flight = Flight(id=f"{index}", trap=record.trap, start_us=0, end_us=1, events=5000)
                save_record(connection, replace(flight, night=record.night, start=record.start, end=record.end))
        connection.execute("UPDATE visits SET has_crop = 1")
        connection.execute("UPDATE flights SET has_crop = 1")
        now = datetime.now(ZONE)
        for trap in season.traps:
            for age in range(30 * 96, -1, -1):
                timestamp = now - timedelta(minutes=15 * age)
                health = Health(trap=trap, time=timestamp, battery_percent=80, battery_v=12.5, temperature_c=age % 30)
                row = (trap, timestamp.timestamp(), msgspec.json.encode(health).decode())
                connection.execute("INSERT INTO health_history VALUES (?, ?, ?)", row)
            connection.execute("INSERT INTO status VALUES (?, 'health', ?, ?)", row)


def measure_pages(path: Path) -> Iterator[BenchmarkResult]:
    """Yield each page's median CPU time over five requests. Only the operating system caches the database."""
    client, note = create_app(path).test_client(), f"{_count_visits(path):,} visits"
    for page in _PAGES:
        times_ms = []
        for _ in range(5):
            start_s = time.process_time()
            if (status := client.get(page).status_code) != 200:
                raise RuntimeError(f"{page} returned status {status}")
            times_ms.append(1000 * (time.process_time() - start_s))
        yield BenchmarkResult(f"page {page}", statistics.median(times_ms), "ms", max_target=200, note=note)


def _measure_exports(path: Path, temp_directory: Path) -> Iterator[BenchmarkResult]:
    for name in FORMATS:
        options = ("--format", name, "--out", temp_directory / name, "--title", "T", "--contact", "C")
        usage = measure_child_process(MOTHLAB, "export", path, *options)
        note = f"{usage.cpu_s:.1f} s for {_count_visits(path):,} visits"
        yield BenchmarkResult(f"export {name}", usage.peak_mb, "MB", max_target=300, note=note)


def _count_visits(path: Path) -> int:
    with open_for_reading(path) as connection:
        return int(connection.execute("SELECT sum(received) FROM night_totals").fetchone()[0])


def _copy_traps(path: Path, traps: tuple[str, ...]) -> None:
    """Give the other `traps` copies of the first ones' records, interleaved as a collector would receive them."""
    with open_for_writing(path) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000")
        pairs = [(traps[index % _ORIGINAL_TRAP_COUNT], trap) for index, trap in enumerate(traps)][_ORIGINAL_TRAP_COUNT:]
        with transaction(connection):
            # Building the indexes and tallies once afterwards is faster than updating them.
            query = "SELECT type, name FROM sqlite_master WHERE sql IS NOT NULL AND type != 'table'"
            tallies = [("table", name) for name in ("tallies", "trap_tallies", "night_totals")]
            for object_type, name in connection.execute(query).fetchall() + tallies:
                connection.execute(f"DROP {object_type} {name}")
            for table in ("status", "visits", "flights", "nights"):
                _copy_rows(connection, table, pairs)
            create_derived_objects(connection)
        connection.execute("PRAGMA journal_mode = WAL")


def _copy_rows(connection: sqlite3.Connection, table: str, pairs: list[tuple[str, str]]) -> None:
    values = {"trap": "copy", "body": """replace(body, '"' || original || '"', '"' || copy || '"')"""}
    columns = ", ".join(values.get(name, name) for _, name, *_ in connection.execute(f"PRAGMA table_info({table})"))
    connection.execute(f"CREATE TEMP TABLE originals AS SELECT * FROM {table}")
    connection.execute(
        f"WITH pairs(original, copy) AS MATERIALIZED (VALUES {', '.join(['(?, ?)'] * len(pairs))}) "
        f"INSERT INTO {table} SELECT {columns} FROM originals CROSS JOIN pairs ON trap = original",
        [trap for pair in pairs for trap in pair],
    )
    connection.execute("DROP TABLE originals")
