"""Reviewed crops and flight segments, as labelled examples for teaching and training."""

from datetime import date
from pathlib import Path
from typing import NamedTuple

import msgspec

from mothlab.fleet.database import find_database, open_for_reading
from mothtrap.records.review import Review
from mothtrap.records.visit import UNKNOWN, Rank
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.store.reviews import ReviewKind


class ReviewedCrop(NamedTuple):
    """A crop or segment file and its label. `taxon` is None for a non-insect, and `night` for an undated flight."""

    path: Path
    taxon: str | None
    rank: Rank
    trap: str
    night: date | None
    visit_id: str


def list_reviewed_crops(source: Path) -> list[ReviewedCrop]:
    """Return the reviewed crops at `source`, except those reviewed as unknown."""
    return [crop for crop in _list_reviewed_files(source, "visit") if crop.taxon != UNKNOWN]


def list_reviewed_flights(source: Path) -> list[ReviewedCrop]:
    """Return the reviewed flight segments at `source`. The taxon "unknown" is an insect of no listed group."""
    return _list_reviewed_files(source, "flight")


def _list_reviewed_files(source: Path, kind: ReviewKind) -> list[ReviewedCrop]:
    """Omit crops of several insects, and merged visits, whose reviews do not confirm a name."""
    directory = find_database(source).parent
    crops = []
    with open_for_reading(source) as connection:
        query = f"SELECT trap, id, night, review FROM {kind}s WHERE review IS NOT NULL ORDER BY name, night"
        for trap, record_id, night, body in connection.execute(query):
            review = msgspec.json.decode(body, type=Review)
            path = get_crop_path(directory, kind, trap, record_id)
            if review.count == 1 and not review.merged_into and path.is_file():
                night_date = date.fromisoformat(night) if night else None
                crops.append(ReviewedCrop(path, review.taxon, review.rank, trap, night_date, record_id))
    return crops
