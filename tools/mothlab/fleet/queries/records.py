"""Queries for individual visits and flights."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from mothlab.fleet.queries.nights import NightRange, TrapNight
from mothtrap.records.flight import Flight
from mothtrap.records.review import Review
from mothtrap.records.visit import UNKNOWN, Rank, Visit
from mothtrap.store.keyframes import KeyframeLocation
from mothtrap.store.reviews import ReviewKind

_COLUMNS = "body, review, has_crop"
_DECODERS: dict[ReviewKind, msgspec.json.Decoder[Any]] = {
    "visit": msgspec.json.Decoder(Visit),
    "flight": msgspec.json.Decoder(Flight),
}
_REVIEW_DECODER = msgspec.json.Decoder(Review)


class StoredRecord[RecordT](NamedTuple):
    """A visit or flight with its review."""

    record: RecordT
    review: Review | None
    has_crop: bool
    taxon: str
    """The reviewed name if there is one, else the model's. Empty if the record is rejected."""
    rank: Rank
    insect_count: int
    model_taxon: str
    model_rank: Rank

    @property
    def probability(self) -> float | None:
        """The model's probability for `taxon`. None if that is reviewed or unknown."""
        record: Any = self.record
        return None if self.review or self.taxon == UNKNOWN else record.confidence


def load_record(
    connection: sqlite3.Connection, kind: ReviewKind, trap: str, record_id: str
) -> StoredRecord[Any] | None:
    """Return one visit or flight, or None if it does not exist."""
    rows = connection.execute(f"SELECT {_COLUMNS} FROM {kind}s WHERE trap = ? AND id = ?", (trap, record_id))
    return next(_decode_rows(kind, rows), None)


def load_records(
    connection: sqlite3.Connection, kind: ReviewKind, rowids: Iterable[tuple[int]]
) -> list[StoredRecord[Any]]:
    """Return the records with `rowids`, which a query has selected and sorted from an index alone."""
    query = f"SELECT {_COLUMNS} FROM {kind}s WHERE rowid = ?"
    return list(_decode_rows(kind, (connection.execute(query, rowid).fetchone() for rowid in rowids)))


def load_keyframe_location(connection: sqlite3.Connection, trap: str, visit_id: str) -> KeyframeLocation:
    """Return the source frame and scale of a visit's crop, as far as they are stored."""
    row = connection.execute("SELECT keyframe FROM visits WHERE trap = ? AND id = ?", (trap, visit_id)).fetchone()
    return msgspec.json.decode(row[0], type=KeyframeLocation) if row and row[0] else KeyframeLocation()


def iter_records(connection: sqlite3.Connection, kind: ReviewKind, night: TrapNight) -> Iterator[StoredRecord[Any]]:
    """Yield the counted visits or flights of `night`, in order of start."""
    query = f"SELECT {_COLUMNS} FROM {kind}s WHERE night = ? AND trap = ? AND name IS NOT NULL ORDER BY start_s, rowid"
    return _decode_rows(kind, connection.execute(query, night.key))


def iter_undated_flights(connection: sqlite3.Connection) -> Iterator[StoredRecord[Flight]]:
    """Yield the counted flights that have no wall-clock time."""
    query = f"SELECT {_COLUMNS} FROM flights WHERE night IS NULL AND name IS NOT NULL ORDER BY trap, rowid"
    return _decode_rows("flight", connection.execute(query))


def list_latest_visits(
    connection: sqlite3.Connection, night_range: NightRange, limit: int
) -> list[StoredRecord[Visit]]:
    """Return the last `limit` counted visits in `night_range`, latest first."""
    query = (
        f"SELECT rowid FROM visits INDEXED BY visits_by_night WHERE {night_range.condition} AND name IS NOT NULL "
        "ORDER BY start_s DESC LIMIT :limit"
    )
    return load_records(connection, "visit", connection.execute(query, night_range.parameters | {"limit": limit}))


def list_flights(
    connection: sqlite3.Connection, trap: str | None, group: str | None, limit: int, offset: int
) -> list[StoredRecord[Flight]]:
    """Return one page of counted flights, latest first. Undated ones follow, by recording and sensor time."""
    query = """
        SELECT rowid FROM flights INDEXED BY flights_by_start
        WHERE name = coalesce(?, name) AND trap = coalesce(?, trap)
        ORDER BY start_s DESC, json_extract(body, '$.file'), json_extract(body, '$.start_us') DESC LIMIT ? OFFSET ?"""
    return load_records(connection, "flight", connection.execute(query, (group, trap, limit, offset)))


def load_taxon_ranks(connection: sqlite3.Connection, kind: ReviewKind = "visit") -> dict[str, Rank]:
    """Return each name under which a record counts, with its rank, by a skip scan of the name index."""
    query = f"""
        WITH RECURSIVE names(taxon) AS (
            SELECT min(name) FROM {kind}s UNION ALL
            SELECT (SELECT min(name) FROM {kind}s WHERE name > taxon) FROM names WHERE taxon IS NOT NULL
        )
        SELECT taxon, (SELECT json_extract(coalesce(review, body), '$.rank') FROM {kind}s WHERE name = taxon)
        FROM names WHERE taxon IS NOT NULL"""
    return {taxon: rank or "unknown" for taxon, rank in connection.execute(query)}


def _decode_rows(kind: ReviewKind, rows: Iterable[tuple[str, str | None, int]]) -> Iterator[StoredRecord[Any]]:
    decode = _DECODERS[kind].decode
    for body, review_body, has_crop in rows:
        record = decode(body)
        rank: Rank
        taxon, rank = (record.taxon, record.rank) if kind == "visit" else (record.group, "unknown")
        if review_body is None:
            yield StoredRecord(record, None, bool(has_crop), taxon, rank, 1, taxon, rank)
        else:
            review = _REVIEW_DECODER.decode(review_body)
            yield StoredRecord(
                record, review, bool(has_crop), review.taxon or "", review.rank, review.count, taxon, rank
            )
