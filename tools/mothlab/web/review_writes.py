"""Validate and store the reviews that the page sends. A write never replaces a review that its sender has not seen."""

import sqlite3
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from flask import abort
from msgspec import Meta, Struct
from msgspec.structs import replace

from mothlab.fleet.queries.records import StoredRecord, load_record
from mothlab.web.name_search import NameSearch
from mothlab.web.review_items import compute_version
from mothtrap.records.review import Prediction, Review
from mothtrap.records.visit import AwareTime, Rank
from mothtrap.store.reviews import ReviewKind, set_review

ShortText = Annotated[str, Meta(max_length=200)]


class ReviewFields(Struct, frozen=True):
    """The new content of a review. Undo also sends `reviewer`, `time` and `prediction`, to restore one exactly."""

    taxon: ShortText | None
    rank: Rank = "unknown"
    count: Annotated[int, Meta(ge=1, le=1000)] = 1
    note: Annotated[str, Meta(max_length=2000)] = ""
    merged_into: str | None = None
    is_new_name: bool = False
    """The user has confirmed that `taxon` is to be added."""
    reviewer: ShortText = ""
    time: AwareTime | None = None
    prediction: Prediction | None = None


class ReviewChange(Struct, frozen=True):
    """Replace the review whose version is `replaces` ("" for none) with `review` (None to remove it)."""

    trap: str
    id: str
    replaces: str
    review: ReviewFields | None
    kind: ReviewKind = "visit"


class ReviewRequest(Struct, frozen=True):
    """The body of POST /review."""

    reviewer: ShortText
    changes: list[ReviewChange]


def apply_changes(connection: sqlite3.Connection, body: ReviewRequest) -> tuple[list[StoredRecord[Any]], list[int]]:
    """Return each changed record as it is now stored, and the indices of those that a newer review left unchanged.

    An invalid change aborts the request, so the caller's transaction rolls back.
    """
    get_search = cache(lambda kind: NameSearch(connection, kind, None))
    now = datetime.now(UTC).replace(microsecond=0)
    records, conflicts = [], []
    for index, change in enumerate(body.changes):
        stored = _load_record(connection, change)
        review = None
        if fields := change.review:
            taxon, rank = _resolve_name(get_search(change.kind), stored, fields)
            review = Review(
                taxon=taxon,
                rank=rank,
                reviewer=fields.reviewer if fields.time else body.reviewer.strip(),
                time=fields.time or now,
                note=fields.note,
                count=fields.count,
                merged_into=fields.merged_into,
                prediction=fields.prediction,
            )
        if change.replaces == compute_version(stored.review):
            _validate_record(connection, change, stored, review)
            set_review(connection, change.kind, change.trap, change.id, review)
        elif not _is_repeated(review, stored.review):
            conflicts.append(index)
        records.append(_load_record(connection, change))
    return records, conflicts


def _load_record(connection: sqlite3.Connection, change: ReviewChange) -> StoredRecord[Any]:
    return load_record(connection, change.kind, change.trap, change.id) or abort(
        404, f"There is no such {change.kind}."
    )


def _resolve_name(search: NameSearch, stored: StoredRecord[Any], fields: ReviewFields) -> tuple[str | None, Rank]:
    if fields.taxon is None or fields.time or fields.taxon in (stored.taxon, stored.model_taxon):
        return fields.taxon, fields.rank
    if match := search.resolve(fields.taxon):
        return match.taxon, match.rank
    name = " ".join(fields.taxon.split())
    if not (fields.is_new_name and any(map(str.isalnum, name))):
        abort(400, f"{name!r} is not a known name.")
    return name if fields.rank == "unknown" else name.capitalize(), fields.rank


def _validate_record(
    connection: sqlite3.Connection, change: ReviewChange, stored: StoredRecord[Any], review: Review | None
) -> None:
    if review and stored.record.state == "retracted":
        abort(409, f"This {change.kind} has been replaced by a later run. Undo, and reload the page.")
    if change.kind == "flight" and review and (review.merged_into or review.count > 1):
        abort(400, "A flight is always one insect.")
    if review and review.merged_into:
        # Follow the target's own merges, since a cycle would leave none of its visits counted.
        target_id: str | None = review.merged_into
        visited = {change.id}
        while target_id:
            target = load_record(connection, "visit", change.trap, target_id)
            if not target or target_id in visited or target.record.night != stored.record.night:
                abort(400, "A visit can be merged only into another that counts, of the same trap and night.")
            visited.add(target_id)
            target_id = target.review.merged_into if target.review else None


def _is_repeated(review: Review | None, stored_review: Review | None) -> bool:
    """Return whether `review` is already stored, as after a write that timed out and was sent again."""
    if review is None or stored_review is None:
        return review is stored_review
    return replace(review, time=stored_review.time, prediction=stored_review.prediction) == stored_review
