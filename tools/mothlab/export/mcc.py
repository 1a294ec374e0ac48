"""The two tables of MCC-trap, the software of Bjerge et al. 2021."""

from collections.abc import Iterator
from datetime import tzinfo
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from mothlab.fleet.queries.nights import TrapNight
from mothlab.fleet.queries.records import load_taxon_ranks
from mothlab.fleet.queries.traps import load_timezones, to_timezone
from mothlab.fleet.selection import Selection
from mothtrap.io.csv_tables import write_csv
from mothtrap.records.visit import UNKNOWN

_TRACK_COLUMNS = (
    *("id", "startdate", "starttime", "endtime", "duration"),
    *("class", "counts", "confidence", "size", "distance"),
)


def write_mcc(selection: Selection, directory: Path) -> None:
    """Write `statistics.csv` and `tracks.csv`. They have no trap column, so several traps get a directory each."""
    names = [*(name for name in load_taxon_ranks(selection.connection) if name != UNKNOWN), UNKNOWN]
    classes = list(filter(selection.includes_name, names))
    timezones = load_timezones(selection.connection)
    counted = (night for night in selection.nights if night.known_visit_count is not None)
    by_trap = {trap: list(nights) for trap, nights in groupby(counted, attrgetter("trap"))} or {"": []}
    for trap, nights in by_trap.items():
        trap_directory = directory / trap if len(by_trap) > 1 else directory
        trap_directory.mkdir(exist_ok=True)
        statistics = (_build_statistics_row(selection, night, classes) for night in nights)
        write_csv(trap_directory / "statistics.csv", ("date", *classes, "total"), statistics)
        write_csv(
            trap_directory / "tracks.csv", _TRACK_COLUMNS, _iter_track_rows(selection, nights, timezones.get(trap))
        )


def _build_statistics_row(selection: Selection, night: TrapNight, classes: list[str]) -> list[object]:
    counts = {taxon: count.count if count else None for taxon, count in selection.count_taxa(night).items()}
    zero = 0 if night.is_full_count else None
    total = (sum(filter(None, counts.values())) or None) if counts else zero
    return [f"{night.night:%Y%m%d}", *(counts.get(name, zero) for name in classes), total]


def _iter_track_rows(
    selection: Selection, nights: list[TrapNight], timezone: tzinfo | None
) -> Iterator[tuple[object, ...]]:
    for night in nights:
        for stored in selection.iter_records("visit", night):
            visit = stored.record
            start, end = to_timezone(visit.start, timezone), to_timezone(visit.end, timezone)
            times = (f"{start:%Y%m%d}", start.time().isoformat("seconds"), end.time().isoformat("seconds"))
            duration_s = f"{(visit.end - visit.start).total_seconds():.2f}"
            percent = None if stored.review or visit.confidence is None else f"{100 * visit.confidence:.2f}"
            cells = (*times, duration_s, stored.taxon, visit.frames, percent, visit.box_area_px, visit.moved_px)
            # The table has no count column, so each of several insects is a row.
            for index in range(stored.insect_count):
                yield f"{visit.id}:{index + 1}" if index else visit.id, *cells
