"""The JSON routes of the review page."""

import os
import sqlite3
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
from flask import Flask, Response, abort, request, url_for

from mothlab.fleet.database import open_for_reading, open_for_writing
from mothlab.fleet.queries.nights import NightRange
from mothlab.fleet.queries.records import StoredRecord, load_keyframe_location, load_record, load_taxon_ranks
from mothlab.fleet.queries.review_queue import NOT_COUNTED, QueueFilter, count_queue, list_queue
from mothlab.fleet.queries.traps import load_statuses, load_timezones
from mothlab.fleet.taxa import find_lineage
from mothlab.web.crop_analysis import group_by_similarity
from mothlab.web.name_search import NameSearch, describe_name
from mothlab.web.request_context import (
    get_date_argument,
    get_integer_argument,
    get_kind_argument,
    get_services,
    get_text_argument,
)
from mothlab.web.review_items import build_item, list_facts
from mothlab.web.review_writes import ReviewRequest, apply_changes
from mothtrap.inference.region import Location
from mothtrap.records.status import Deployment
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.store.reviews import ReviewKind
from mothtrap.store.schema import transaction

_ALL_TAXA = "*"
_MIN_LEADING_PROBABILITY = 0.2
_PAGE_SIZE = 60
_SIMILARITY_PAGE_SIZE = 600
_EMBEDDING_TIMEOUT_S = 1.0


def register_routes(app: Flask) -> None:
    """Add the routes to `app`."""
    app.add_url_rule("/review/queue", view_func=_get_queue)
    app.add_url_rule("/review/details", view_func=_get_details)
    app.add_url_rule("/taxa", view_func=_search_names)
    app.add_url_rule("/review", view_func=_save_reviews, methods=["POST"])


def _respond(**body: object) -> Response:
    return Response(msgspec.json.encode(body), mimetype="application/json", headers={"Cache-Control": "no-store"})


def _parse_range(text: str) -> tuple[float, float]:
    low, high = text.split("-")
    return float(low), float(high)


def _get_queue() -> Response:
    """Return one page of the queue and the count of each name, or the progress of comparing the page's crops."""
    kind, night = get_kind_argument(), get_date_argument("night")
    night_range = NightRange(night or date.min, night or date.max, get_text_argument("trap"))
    confidence_range = request.args.get("confidence", type=_parse_range)
    queue = QueueFilter(kind, bool(get_text_argument("done")), night_range, confidence_range)
    sorts_by_similarity = get_text_argument("sort") == "similar" and kind == "visit"
    with open_for_reading(get_services().database_path) as connection:
        ranks, order = load_taxon_ranks(connection, kind), get_text_argument("order")
        names = [name for name in ranks if order in (None, find_lineage(name).order)]
        counts = count_queue(connection, queue, [*names, NOT_COUNTED] if queue.is_reviewed and not order else names)
        taxon, offset = get_text_argument("taxon"), get_integer_argument("offset", 0)
        if taxon != _ALL_TAXA and taxon not in counts:
            taxon, offset = next(iter(counts), None), 0
        if get_text_argument("id"):
            records, taxon = [_load_requested_record(connection, kind)], None
        else:
            page_counts = {name: count for name, count in counts.items() if taxon in (name, _ALL_TAXA)}
            page_size = _SIMILARITY_PAGE_SIZE if sorts_by_similarity else _PAGE_SIZE
            records = list_queue(connection, queue, page_counts, page_size, offset)
        timezones = load_timezones(connection)
    items = [build_item(kind, stored, timezones) for stored in records]
    if sorts_by_similarity:
        paths = [_get_crop_path(stored) for stored in records]
        embeddings = get_services().analyser.embed_until_timeout(paths, _EMBEDDING_TIMEOUT_S)
        if len(embeddings) < len(paths):
            return _respond(progress=(len(embeddings), len(paths)))
        items = [items[index] | {"group": group} for index, group in group_by_similarity(embeddings)]
    taxa = [{"name": name, "rank": ranks.get(name), "count": count} for name, count in counts.items()]
    return _respond(taxa=taxa, taxon=taxon or "", offset=offset, items=items)


def _get_details() -> Response:
    """Return what the large view shows beyond the item."""
    kind = get_kind_argument()
    with open_for_reading(get_services().database_path) as connection:
        stored = _load_requested_record(connection, kind)
        record = stored.record
        facts = list_facts(kind, stored, load_timezones(connection).get(record.trap))
        if kind == "flight":
            guess = {
                "taxon": record.best_group,
                "rank": "unknown",
                "probability": None,
                "description": "the model's guess",
            }
            return _respond(facts=facts, candidates=[guess] if record.best_group else [])
        keyframe = load_keyframe_location(connection, record.trap, record.id)
        deployment = load_statuses(connection, Deployment).get(record.trap) or Deployment(trap=record.trap)
    location = Location(deployment.latitude, deployment.longitude, deployment.timezone)
    description = get_services().analyser.describe(_get_crop_path(stored), location)
    # An order is always at least as probable as its species, which would never get the first key.
    ranked = sorted(
        description.candidates if description else (),
        key=lambda candidate: candidate.rank == "order" or candidate.probability < _MIN_LEADING_PROBABILITY,
    )
    candidates = [
        {"taxon": taxon, "rank": rank, "probability": probability, "description": describe_name(taxon)}
        for taxon, rank, probability in ranked
    ]
    has_frame = keyframe.path and Path(os.fsdecode(keyframe.path)).is_file()
    frame_url = url_for("frame", trap=record.trap, id=record.id) if has_frame else None
    return _respond(facts=facts, candidates=candidates, crop_width_mm=keyframe.crop_width_mm, frame_url=frame_url)


def _search_names() -> Response:
    """Return the name that the argument `text` spells, if any, and suggestions."""
    text = request.args.get("text", "")[:200]
    with open_for_reading(get_services().database_path) as connection:
        search = NameSearch(connection, get_kind_argument(), get_services().species_list)
    return _respond(match=search.resolve(text), suggestions=search.suggest(text))


def _save_reviews() -> Response:
    """Apply the changes in one transaction. Return each record as stored, and the indices of the conflicts."""
    try:
        body = msgspec.json.decode(request.get_data(), type=ReviewRequest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        abort(400, str(error))
    with open_for_writing(get_services().database_path) as connection, transaction(connection):
        records, conflicts = apply_changes(connection, body)
        timezones = load_timezones(connection)
    get_services().table_refresher.schedule()
    items = [build_item(change.kind, stored, timezones) for change, stored in zip(body.changes, records, strict=True)]
    return _respond(items=items, conflicts=conflicts)


def _load_requested_record(connection: sqlite3.Connection, kind: ReviewKind) -> StoredRecord[Any]:
    stored = load_record(connection, kind, request.args.get("trap", ""), request.args.get("id", ""))
    return stored or abort(404, f"There is no such {kind}.")


def _get_crop_path(stored: StoredRecord[Any]) -> Path:
    return get_crop_path(get_services().database_path.parent, "visit", stored.record.trap, stored.record.id)
