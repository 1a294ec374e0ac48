"""Records with plausible defaults."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import KINDS, make_night_id
from mothtrap.records.night import Night
from mothtrap.records.review import Review
from mothtrap.records.visit import Visit
from mothtrap.store.reviews import set_review

ZONE = ZoneInfo("Europe/Copenhagen")
NIGHT = date(2025, 7, 1)


def get_dusk(night=NIGHT):
    return datetime.combine(night, time(21), ZONE)


def make_visit(id="v1", night=NIGHT, **overrides):
    start = get_dusk(night) + timedelta(hours=2, microseconds=250_000)
    identification = {"taxon": "Noctua pronuba", "rank": "species", "confidence": 0.9, "best_species": "Noctua pronuba"}
    defaults = {"trap": "meadow", "state": "closed", "start": start, "end": start + timedelta(seconds=90), "frames": 45}
    return Visit(id=id, night=night, **{**defaults, **identification, "model": "moths-1", **overrides})


def make_flight(id="f1", **overrides):
    start = get_dusk() - timedelta(hours=3)
    defaults = {"trap": "meadow", "night": NIGHT, "start": start, "end": start + timedelta(seconds=1), "events": 5000}
    return Flight(
        id=id, start_us=0, end_us=1_000_000, **{**defaults, "group": "honey bee", "confidence": 0.8, **overrides}
    )


def make_night(night=NIGHT, trap="meadow", **overrides):
    defaults = {
        "start": get_dusk(night),
        "end": get_dusk(night) + timedelta(hours=8),
        "lamp_min": 480.0,
        "camera_min": 470.0,
    }
    return Night(id=make_night_id(trap, night), trap=trap, night=night, **{**defaults, "frames": 14_000, **overrides})


def make_crop(seed=0, side_px=96):
    """Return random noise, the worst case for JPEG size."""
    return np.random.default_rng(seed).integers(0, 256, (side_px, side_px, 3), dtype=np.uint8)


def review_record(store, record, taxon, **overrides):
    """Store a review of `record`, a visit or flight."""
    review = Review(taxon=taxon, rank="species", reviewer="test", time=get_dusk(), **overrides)
    store.write(lambda connection: set_review(connection, KINDS[type(record)], record.trap, record.id, review))
