"""Store reviews, and carry those of retracted records to the records that replace them."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from mothtrap.io.atomic_write import write_atomically
from mothtrap.records.flight import Flight
from mothtrap.records.review import Prediction, Review
from mothtrap.records.visit import Visit
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.store.ddl import COUNTED_NAME
from mothtrap.store.record_matching import VisitMatcher, match_records, score_flights

ReviewKind = Literal["visit", "flight"]
REVIEW_KINDS: tuple[ReviewKind, ...] = ("visit", "flight")

_NAME_FIELDS = {"visit": "$.taxon", "flight": "$.group"}
_ORPHANED = "retracted AND review IS NOT NULL"


def set_review(
    connection: sqlite3.Connection, kind: ReviewKind, trap: str, record_id: str, review: Review | None
) -> bool:
    """Set the review of a record, or remove it if `review` is None. Return whether the record exists.

    A review without a `prediction` is stored with the model's current one.
    """
    where, key = "WHERE trap = ? AND id = ?", (trap, record_id)
    model_name = f"json_extract(body, '{_NAME_FIELDS[kind]}')"
    row = connection.execute(
        f"SELECT {model_name}, coalesce(json_extract(body, '$.rank'), 'unknown'), confidence, "
        f"json_extract(body, '$.model') FROM {kind}s {where}",
        key,
    ).fetchone()
    if row is None:
        return False
    if review and not review.prediction:
        review = replace(review, prediction=Prediction(*row))
    values = (msgspec.json.encode(review).decode(), review.count) if review else (None, 1)
    connection.execute(f"UPDATE {kind}s SET review = ?, count = ? {where}", (*values, *key))
    counted_name = COUNTED_NAME.format(kind=kind, model_name=f"iif(retracted, NULL, {model_name})")
    connection.execute(f"UPDATE {kind}s SET name = {counted_name} {where}", key)
    return True


def carry_reviews(connection: sqlite3.Connection, directory: Path, trap: str, night: date) -> None:
    """Move the reviews of retracted visits to the unreviewed visits of `trap` and `night` that show the same insects.

    A review follows its visit's id from another trap, or else moves to the visit that overlaps it in time and position.
    Its crop, in the data directory `directory`, is copied with it. A review with no match stays where it is.
    Call it inside a transaction.
    """
    key = (night.isoformat(), trap)
    if connection.execute("SELECT 1 FROM nights WHERE night = ? AND trap = ? AND retracted", key).fetchone():
        return
    dates = [(night + timedelta(days=days)).isoformat() for days in (-1, 1)]
    query = f"SELECT body FROM visits INDEXED BY visits_orphaned WHERE {_ORPHANED} AND night BETWEEN ? AND ?"
    matcher, new_ids = VisitMatcher(directory), {}
    if orphans := _load_records(connection, Visit, query, dates):
        query = "SELECT body FROM visits WHERE night = ? AND trap = ? AND review IS NULL"
        targets = _load_records(connection, Visit, query, key)
        new_ids = _move_reviews(connection, directory, "visit", trap, orphans, targets, matcher.score_visits)
    _update_merge_targets(connection, trap, night, new_ids, matcher)


def carry_flight_reviews(connection: sqlite3.Connection, directory: Path, trap: str, recording: str) -> None:
    """Do as `carry_reviews` for the flights of `trap` whose `recording` has the given value."""
    condition = "json_extract(body, '$.recording') = ?"
    query = f"SELECT body FROM flights INDEXED BY flights_orphaned WHERE {_ORPHANED} AND {condition}"
    if not (orphans := _load_records(connection, Flight, query, [recording])):
        return
    query = f"SELECT body FROM flights WHERE trap = ? AND review IS NULL AND {condition}"
    targets = _load_records(connection, Flight, query, [trap, recording])
    _move_reviews(connection, directory, "flight", trap, orphans, targets, score_flights)


def list_unmatched_reviews(connection: sqlite3.Connection) -> list[tuple[Visit | Flight, Review]]:
    """Return each retracted record that still has a review, with that review."""
    record_types: dict[str, type[Visit | Flight]] = {"visit": Visit, "flight": Flight}
    return [
        (msgspec.json.decode(body, type=record_type), msgspec.json.decode(review, type=Review))
        for kind, record_type in record_types.items()
        for body, review in connection.execute(f"SELECT body, review FROM {kind}s WHERE {_ORPHANED} ORDER BY night")
    ]


def _load_records[RecordT](
    connection: sqlite3.Connection, record_type: type[RecordT], query: str, parameters: Sequence[str]
) -> list[RecordT]:
    return [msgspec.json.decode(body, type=record_type) for (body,) in connection.execute(query, parameters)]


def _move_reviews[RecordT: (Visit, Flight)](
    connection: sqlite3.Connection,
    directory: Path,
    kind: ReviewKind,
    trap: str,
    orphans: list[RecordT],
    targets: list[RecordT],
    score_pair: Callable[[RecordT, RecordT], float],
) -> dict[str, str]:
    """Return the new id of each orphan that was matched by overlap."""
    targets_by_id = {target.id: target for target in targets}
    unmatched = [orphan for orphan in orphans if orphan.trap == trap]
    for orphan in orphans:
        if orphan.trap != trap and (target := targets_by_id.pop(orphan.id, None)):
            _move_review(connection, directory, kind, orphan, target)
            if target.state == "retracted":
                unmatched.append(target)
    active = [target for target in targets_by_id.values() if target.state != "retracted"]
    pairs = match_records(unmatched, active, score_pair)
    for orphan, target in pairs:
        _move_review(connection, directory, kind, orphan, target)
    return {orphan.id: target.id for orphan, target in pairs}


def _update_merge_targets(
    connection: sqlite3.Connection, trap: str, night: date, new_ids: dict[str, str], matcher: VisitMatcher
) -> None:
    """Point each merge whose target is retracted at the visit that replaced the target."""
    query = (
        "SELECT merged.id, merged.review, target.body FROM visits AS merged JOIN visits AS target "
        "ON target.trap = merged.trap AND target.id = json_extract(merged.review, '$.merged_into') "
        "WHERE merged.night = ? AND merged.trap = ? AND merged.review IS NOT NULL AND target.retracted"
    )
    key = (night.isoformat(), trap)
    for visit_id, review, body in connection.execute(query, key).fetchall():
        target = msgspec.json.decode(body, type=Visit)
        if target.id not in new_ids:
            query = "SELECT body FROM visits WHERE night = ? AND trap = ? AND NOT retracted"
            pairs = match_records([target], _load_records(connection, Visit, query, key), matcher.score_visits)
            new_ids |= {old.id: new.id for old, new in pairs}
        if new_ids.get(target.id, visit_id) != visit_id:
            updated = replace(msgspec.json.decode(review, type=Review), merged_into=new_ids[target.id])
            set_review(connection, "visit", trap, visit_id, updated)


def _move_review(
    connection: sqlite3.Connection, directory: Path, kind: ReviewKind, source: Visit | Flight, target: Visit | Flight
) -> None:
    query = f"SELECT review, keyframe FROM {kind}s WHERE trap = ? AND id = ?"
    review, keyframe = connection.execute(query, (source.trap, source.id)).fetchone()
    source_path, target_path = (get_crop_path(directory, kind, record.trap, record.id) for record in (source, target))
    # The review labels the crop that the person saw. The file is copied, since the transaction may roll back.
    with suppress(FileNotFoundError):
        content = source_path.read_bytes()
        with write_atomically(target_path) as temp_path:
            temp_path.write_bytes(content)
        query = f"UPDATE {kind}s SET has_crop = 1, keyframe = coalesce(?, keyframe) WHERE trap = ? AND id = ?"
        connection.execute(query, (keyframe, target.trap, target.id))
    set_review(connection, kind, target.trap, target.id, msgspec.json.decode(review, type=Review))
    set_review(connection, kind, source.trap, source.id, None)
