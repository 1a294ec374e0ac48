"""Describe a visit or flight for the review page."""

from collections.abc import Mapping
from datetime import tzinfo
from hashlib import blake2b
from typing import Any

import msgspec
from flask import url_for

from mothlab.fleet.queries.records import StoredRecord
from mothlab.fleet.queries.review_queue import NOT_COUNTED
from mothlab.web.formatting import format_duration, format_time
from mothtrap.records.review import Review
from mothtrap.records.visit import UNKNOWN
from mothtrap.store.reviews import ReviewKind


def compute_version(review: Review | None) -> str:
    """Return a digest that identifies `review`. A write states the version that it replaces."""
    return blake2b(msgspec.json.encode(review), digest_size=8).hexdigest() if review else ""


def build_item(kind: ReviewKind, stored: StoredRecord[Any], timezones: Mapping[str, tzinfo]) -> dict[str, object]:
    """Return the JSON object of one card. `taxon`, `rank` and `probability` are the model's."""
    record, review = stored.record, stored.review
    key = {"kind": kind, "trap": record.trap, "id": record.id}
    timezone = timezones.get(record.trap)
    start = format_time(record.start, timezone, "%-d %b %H:%M") if record.start else record.file
    if review:
        action = "Merged into another visit" if review.merged_into else "Reviewed"
        reviewer = review.reviewer and f" by {review.reviewer}"
        status = f"{action}{reviewer}, {format_time(review.time, timezone, '%Y-%m-%d %H:%M')}"
    else:
        status = "Not reviewed"
    return {
        "key": key,
        "version": compute_version(review),
        "review": review,
        "status": status,
        "taxon": stored.model_taxon,
        "rank": stored.model_rank,
        "probability": None if stored.model_taxon == UNKNOWN else record.confidence,
        "guess": record.best_group if kind == "flight" and record.group == UNKNOWN else None,
        "queue_name": NOT_COUNTED if review and (review.merged_into or not review.taxon) else stored.taxon,
        "night": record.night,
        "start_s": record.start and record.start.timestamp(),
        "caption": " · ".join(filter(None, (start, record.trap))),
        "image_url": url_for("crop", **key) if stored.has_crop else None,
    }


def list_facts(kind: ReviewKind, stored: StoredRecord[Any], timezone: tzinfo | None) -> list[tuple[str, str]]:
    """Return the labels and values of the large view."""
    record = stored.record
    facts = {"Trap": record.trap, "Arrival": record.start and format_time(record.start, timezone)}
    if not record.clock_trusted:
        facts["Clock"] = "not trusted"
    if kind == "visit":
        facts |= {
            "Stay": f"{format_duration(record.end - record.start)}{', so far' if record.state == 'open' else ''}",
            "Length": record.length_mm
            and f"{record.length_mm:.0f} mm{', partly out of view' if record.at_edge else ''}",
        }
    else:
        facts |= {
            "Recording": record.file and f"{record.file}, at {record.start_us / 1e6:.2f} s",
            "Duration": f"{(record.end_us - record.start_us) / 1e6:.2f} s",
            "Wingbeat": record.wingbeat_hz and f"{record.wingbeat_hz:.0f} Hz",
            "Speed": record.speed_m_s and f"{record.speed_m_s:.1f} m/s",
            "Size": record.size_mm and f"{record.size_mm:.0f} mm",
        }
    has_probability = stored.model_taxon != UNKNOWN and record.confidence is not None
    facts["Model said"] = f"{stored.model_taxon}, {record.confidence:.0%}" if has_probability else stored.model_taxon
    return [(label, value) for label, value in facts.items() if value]
