"""Tidy tables: a row for each visit, flight, night, and taxon in a night."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from mothlab.fleet.queries.nights import TrapNight, load_night_record
from mothlab.fleet.queries.records import StoredRecord
from mothlab.fleet.selection import Selection
from mothlab.fleet.taxa import find_lineage
from mothtrap.io.csv_tables import write_csv
from mothtrap.records.night import Night

_NAME_COLUMNS = ("taxon", "rank", "confidence", "machine_taxon", "machine_rank", "machine_confidence", "model")
_VISIT_FIELDS = (
    *("night", "start", "end", "frames", "state", "best_species"),
    *("length_mm", "box_area_px", "moved_px", "at_edge", "clock_trusted"),
)
_REVIEW_COLUMNS = ("reviewer", "reviewed", "note")
_VISIT_COLUMNS = ("trap", "track_id", *_NAME_COLUMNS, *_VISIT_FIELDS, *_REVIEW_COLUMNS, "count", "order", "family")
_FLIGHT_FIELDS = (
    *("file", "start_us", "end_us", "night", "start", "end", "events", "wingbeat_hz", "speed_m_s", "size_mm"),
    *("group", "confidence", "model", "trained_on_simulation", "clock_trusted", "best_group"),
)
_FLIGHT_COLUMNS = ("trap", "track_id", *_FLIGHT_FIELDS, "machine_group", *_REVIEW_COLUMNS)
_NIGHT_FIELDS = (
    *("start", "end", "frames", "lamp_min", "camera_min", "degraded_min", "event_camera_min", "lamp_type", "bait"),
    *("duty_cycled", "latitude", "longitude", "position_uncertainty_m", "model", "clock_trusted", "undersized"),
)
NIGHT_COLUMNS = (
    *("trap", "night", "watched", "effort_min", "visits", "visits_missing", "flights"),
    *(*_NIGHT_FIELDS, "status"),
)
COUNT_COLUMNS = ("trap", "night", "taxon", "rank", "count", "effort_min", "max_simultaneous", "status")


def write_tidy(selection: Selection, directory: Path) -> None:
    """Write `visits.csv`, `flights.csv`, `nights.csv` and `counts.csv` into `directory`."""
    write_csv(directory / "visits.csv", _VISIT_COLUMNS, _iter_visit_rows(selection))
    write_csv(directory / "flights.csv", _FLIGHT_COLUMNS, _iter_flight_rows(selection))
    night_rows = (build_night_row(night, load_night_record(selection.connection, night)) for night in selection.nights)
    write_csv(directory / "nights.csv", NIGHT_COLUMNS, night_rows)
    write_csv(directory / "counts.csv", COUNT_COLUMNS, iter_count_rows(selection, selection.nights))


def build_night_row(night: TrapNight, record: Night | None) -> list[object]:
    """Return the cells of `NIGHT_COLUMNS`. They count all of the night's records, whatever the filter."""
    counts = (night.known_visit_count, night.missing_visit_count, night.flight_count)
    fields = (getattr(record, name, None) for name in _NIGHT_FIELDS)
    return [night.trap, night.night, night.is_watched, night.effort_min, *counts, *fields, night.status]


def iter_count_rows(selection: Selection, nights: Iterable[TrapNight]) -> Iterator[tuple[object, ...]]:
    """Yield a row for each watched night and each taxon that its trap recorded. Only a full count has zeros."""
    for trap, trap_nights in groupby(nights, attrgetter("trap")):
        counted = [
            (night, selection.count_taxa(night)) for night in trap_nights if night.is_watched or night.visit_count
        ]
        ranks = {count.taxon: count.rank for _, counts in counted for count in counts.values() if count}
        for night, counts in counted:
            for taxon, rank in sorted(ranks.items()):
                zero = 0 if night.is_full_count and taxon not in counts else None
                count = counts.get(taxon)
                total, max_simultaneous = (count.count, count.max_simultaneous) if count else (zero, zero)
                yield trap, night.night, taxon, rank, total, night.effort_min, max_simultaneous, night.status


def _iter_visit_rows(selection: Selection) -> Iterator[tuple[object, ...]]:
    get_fields = attrgetter(*_VISIT_FIELDS)
    for night in selection.nights:
        for stored in selection.iter_records("visit", night):
            visit, lineage = stored.record, find_lineage(stored.taxon)
            higher_taxa = (lineage.order, lineage.family)
            if stored.review:
                name = (stored.taxon, stored.rank, None)
            else:
                name = (visit.taxon, visit.rank, visit.confidence)
                higher_taxa = (visit.order or lineage.order, visit.family or lineage.family)
            yield (
                *(visit.trap, visit.id, *name, visit.taxon, visit.rank, visit.confidence, visit.model),
                *(*get_fields(visit), *_get_review_cells(stored), stored.insect_count, *higher_taxa),
            )


def _iter_flight_rows(selection: Selection) -> Iterator[tuple[object, ...]]:
    dated = chain.from_iterable(selection.iter_records("flight", night) for night in selection.nights)
    for stored in chain(selection.iter_undated_flights(), dated):
        flight = stored.record
        cells = {name: getattr(flight, name) for name in _FLIGHT_FIELDS}
        if stored.review:
            cells |= {"group": stored.taxon, "confidence": None}
        yield flight.trap, flight.id, *cells.values(), flight.group, *_get_review_cells(stored)


def _get_review_cells(stored: StoredRecord[Any]) -> tuple[object, ...]:
    review = stored.review
    return (review.reviewer, review.time, review.note) if review else (None, None, None)
