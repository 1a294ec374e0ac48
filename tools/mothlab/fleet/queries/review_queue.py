"""Queries for the records that the review page lists."""

import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple

from mothlab.fleet.queries.nights import NightRange
from mothlab.fleet.queries.records import StoredRecord, load_records
from mothtrap.records.visit import UNKNOWN
from mothtrap.store.reviews import ReviewKind

NOT_COUNTED = "-"
"""Stands for the name of rejected and merged records, which have none."""


class QueueFilter(NamedTuple):
    """Selects the unreviewed records that have a crop or, with `is_reviewed`, the reviewed ones."""

    kind: ReviewKind
    is_reviewed: bool
    night_range: NightRange
    confidence_range: tuple[float, float] | None = None
    """The model's probability, from the first value to below the second. An unknown insect counts as 0."""

    def build_source(self) -> str:
        """Return the FROM and WHERE clauses for one `:name`."""
        index = f"{self.kind}s_reviewed" if self.is_reviewed else f"{self.kind}s_to_review"
        conditions = [
            "name IS :name",
            "review IS NOT NULL AND NOT retracted" if self.is_reviewed else "has_crop AND review IS NULL",
        ]
        if self.night_range.first == self.night_range.last:
            conditions.append("night = :first")
        if self.night_range.trap:
            conditions.append("trap = :trap")
        if self.confidence_range:
            probability = f"iif(name = '{UNKNOWN}', 0, coalesce(confidence, 0))"
            conditions.append(f"{probability} >= :low AND ({probability} < :high OR :high >= 1)")
        return f"FROM {self.kind}s INDEXED BY {index} WHERE {' AND '.join(conditions)}"

    def build_parameters(self, name: str) -> dict[str, object]:
        """Return the parameters of `build_source` for `name`."""
        low, high = self.confidence_range or (0, 1)
        return {**self.night_range.parameters, "name": None if name == NOT_COUNTED else name, "low": low, "high": high}


def count_queue(connection: sqlite3.Connection, queue: QueueFilter, names: Iterable[str]) -> dict[str, int]:
    """Return the number of queued records for each of `names` that has any, in the order of `names`."""
    if queue.kind == "visit" and not queue.is_reviewed and not queue.confidence_range:
        night_range = queue.night_range
        query = f"SELECT name, sum(unreviewed) FROM {night_range.tally_table} WHERE {night_range.condition} GROUP BY 1"
        tallies = dict(connection.execute(query, night_range.parameters))
        counts = {name: tallies.get(name, 0) for name in names}
    else:
        query = f"SELECT count(*) {queue.build_source()}"
        counts = {name: connection.execute(query, queue.build_parameters(name)).fetchone()[0] for name in names}
    return {name: count for name, count in counts.items() if count}


def list_queue(
    connection: sqlite3.Connection, queue: QueueFilter, counts: dict[str, int], limit: int, offset: int
) -> list[StoredRecord[Any]]:
    """Return one page of the queue of the names in `counts`, by name and then latest night first."""
    rowids: list[tuple[int]] = []
    query = (
        f"SELECT rowid {queue.build_source()} ORDER BY night DESC, trap DESC, rowid DESC LIMIT :limit OFFSET :offset"
    )
    for name, count in counts.items():
        if offset < count and len(rowids) < limit:
            page = {"limit": limit - len(rowids), "offset": offset}
            rowids += connection.execute(query, queue.build_parameters(name) | page)
        offset = max(offset - count, 0)
    return load_records(connection, queue.kind, rowids)
