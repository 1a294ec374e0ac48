"""The CSV files of an output directory. They are derived from everything in its store, with reviews applied."""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from functools import partial
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from mothtrap.batch.box_spool import BOX_COLUMNS
from mothtrap.errors import InputError
from mothtrap.io.csv_tables import read_csv, write_csv
from mothtrap.records.flight import Flight
from mothtrap.records.night import Night, get_night_status
from mothtrap.records.review import Review
from mothtrap.records.visit import Rank, Visit
from mothtrap.store.abundance import count_taxa
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.store.reviews import list_unmatched_reviews

_VISIT_FIELDS = (
    *("night", "start", "end", "frames", "taxon", "rank", "confidence", "best_species", "length_mm"),
    *("trap", "at_edge", "clock_trusted", "model"),
)
_FLIGHT_FIELDS = (
    *("start_us", "end_us", "events", "wingbeat_hz", "speed_m_s", "size_mm", "group", "confidence"),
    *("night", "start", "end", "model", "trained_on_simulation", "file", "best_group", "trap"),
)
_NIGHT_FIELDS = ("start", "end", "frames", "degraded_min", "undersized", "clock_trusted")
_REVIEW_FIELDS = ("taxon", "rank", "count", "reviewer", "time", "note")

type Row = Sequence[object]


def write_tables(connection: sqlite3.Connection, directory: Path, *, with_flights: bool = False) -> int:
    """Write visits.csv, counts.csv, nights.csv and unmatched_reviews.csv. Return the number of unmatched reviews.

    flights.csv is written if `with_flights` is set or the database has any flight.
    """
    visit_columns = ["track_id", *_VISIT_FIELDS, "crop", "order", "family", "count", "reviewer", "model_taxon"]
    write_csv(directory / "visits.csv", visit_columns, _iter_visit_rows(connection, directory))
    count_columns = ["night", "taxon", "rank", "count", "trap", "max_simultaneous"]
    write_csv(directory / "counts.csv", count_columns, _iter_count_rows(connection))
    write_csv(
        directory / "nights.csv", ["night", "trap", "status", "count", *_NIGHT_FIELDS], _iter_night_rows(connection)
    )
    if with_flights or connection.execute("SELECT 1 FROM flights").fetchone():
        flight_columns = ["track_id", *_FLIGHT_FIELDS, "count", "reviewer", "model_group"]
        write_csv(directory / "flights.csv", flight_columns, _iter_flight_rows(connection))
    unmatched = [
        [
            record.id,
            record.trap,
            record.night,
            record.start,
            *_get_fields(review, _REVIEW_FIELDS),
            _find_crop(directory, record),
        ]
        for record, review in list_unmatched_reviews(connection)
    ]
    columns = ["track_id", "trap", "night", "start", *_REVIEW_FIELDS, "crop"]
    write_or_remove_csv(directory / "unmatched_reviews.csv", columns, unmatched)
    return len(unmatched)


def write_or_remove_csv(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    """Write `rows` to `path`, or remove the file if there are none."""
    if rows:
        write_csv(path, columns, rows)
    else:
        path.unlink(missing_ok=True)


def write_boxes(connection: sqlite3.Connection, directory: Path, new_ids: set[str], new_rows: Iterable[Row]) -> None:
    """Write boxes.csv: `new_rows`, of the tracks `new_ids`, after the existing rows of other unretracted visits."""
    path = directory / "boxes.csv"
    kept_ids = {visit_id for (visit_id,) in connection.execute("SELECT id FROM visits WHERE NOT retracted")} - new_ids

    def iter_rows() -> Iterator[Row]:
        for row in read_csv(path, BOX_COLUMNS) if kept_ids and path.exists() else ():
            if row.get_text("track_id") in kept_ids:
                yield [row.get_text(column) for column in BOX_COLUMNS]
        yield from new_rows

    write_csv(path, BOX_COLUMNS, iter_rows())


def back_up_orphaned_tables(connection: sqlite3.Connection, directory: Path) -> Path | None:
    """If a CSV file lists records that the database lacks, copy the CSV files to a new directory and return it."""
    if not any(map(partial(_has_unknown_records, connection, directory), ("visits", "flights"))):
        return None
    backup = next(path for number in count(1) if not (path := directory / f"backup-{number}").exists())
    backup.mkdir()
    for path in directory.glob("*.csv"):
        shutil.copyfile(path, backup / path.name)
    return backup


def _has_unknown_records(connection: sqlite3.Connection, directory: Path, table: str) -> bool:
    if not (path := directory / f"{table}.csv").exists():
        return False
    known_ids = {record_id for (record_id,) in connection.execute(f"SELECT id FROM {table}")}
    try:
        return any(row.get_text("track_id") not in known_ids for row in read_csv(path, ["track_id"]))
    except InputError:
        return True


def _iter_counted[RecordT](
    connection: sqlite3.Connection, record_type: type[RecordT], table: str, order: str
) -> Iterator[tuple[RecordT, Review | None]]:
    decode_record, decode_review = msgspec.json.Decoder(record_type).decode, msgspec.json.Decoder(Review).decode
    for body, review in connection.execute(f"SELECT body, review FROM {table} WHERE name IS NOT NULL ORDER BY {order}"):
        yield decode_record(body), decode_review(review) if review else None


def _iter_visit_rows(connection: sqlite3.Connection, directory: Path) -> Iterator[Row]:
    for visit, review in _iter_counted(connection, Visit, "visits", "trap, start_s, end_s, id"):
        review_cells = _get_review_cells(review, visit.taxon)
        if review and review.taxon and review.taxon != visit.taxon:
            visit = _rename_visit(visit, review.taxon, review.rank)
        yield [
            visit.id,
            *_get_fields(visit, _VISIT_FIELDS),
            _find_crop(directory, visit),
            visit.order,
            visit.family,
            *review_cells,
        ]


def _rename_visit(visit: Visit, name: str, rank: Rank) -> Visit:
    from mothtrap.inference.taxonomy import get_taxonomy  # loaded only if a review needs it

    taxon = get_taxonomy().find_taxon(name)
    order, family = (taxon.order, taxon.family) if taxon else (None, None)
    return replace(visit, taxon=name, rank=rank, confidence=None, order=order, family=family)


def _iter_flight_rows(connection: sqlite3.Connection) -> Iterator[Row]:
    order = "json_extract(body, '$.file'), json_extract(body, '$.start_us'), id"
    for flight, review in _iter_counted(connection, Flight, "flights", order):
        review_cells = _get_review_cells(review, flight.group)
        if review and review.taxon and review.taxon != flight.group:
            flight = replace(flight, group=review.taxon, confidence=None)
        yield [flight.id, *_get_fields(flight, _FLIGHT_FIELDS), *review_cells]


def _iter_count_rows(connection: sqlite3.Connection) -> Iterator[Row]:
    for night, trap in connection.execute("SELECT night, trap FROM night_totals WHERE count ORDER BY night, trap"):
        for taxon in count_taxa(connection, trap, date.fromisoformat(night)):
            yield night, taxon.taxon, taxon.rank, taxon.count, trap, taxon.max_simultaneous


def _iter_night_rows(connection: sqlite3.Connection) -> Iterator[Row]:
    query = (
        "SELECT body, status, expected_count > coalesce(received, 0), coalesce(night_totals.count, 0) "
        "FROM nights LEFT JOIN night_totals USING (night, trap) WHERE NOT retracted ORDER BY night, trap"
    )
    for body, reported_status, has_missing_visits, visit_count in connection.execute(query):
        night = msgspec.json.decode(body, type=Night)
        status = get_night_status(
            reported_status, has_missing_visits, night.night, datetime.now(night.end.tzinfo or UTC)
        )
        yield night.night, night.trap, status, visit_count, *_get_fields(night, _NIGHT_FIELDS)


def _get_review_cells(review: Review | None, model_name: str) -> Row:
    if review is None:
        return 1, None, model_name
    return review.count, review.reviewer, review.prediction.taxon if review.prediction else model_name


def _get_fields(value: object, names: Sequence[str]) -> list[object]:
    return [getattr(value, name) for name in names]


def _find_crop(directory: Path, record: Visit | Flight) -> Path | None:
    path = get_crop_path(Path(), "visit" if isinstance(record, Visit) else "flight", record.trap, record.id)
    return path if (directory / path).exists() else None
