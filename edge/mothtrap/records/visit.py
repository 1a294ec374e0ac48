"""The record of one insect on the sheet, from arrival to departure."""

from datetime import date, datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct

Rank = Literal["species", "genus", "family", "order", "unknown"]
VisitState = Literal["open", "closed", "retracted"]
AwareTime = Annotated[datetime, Meta(tz=True)]
Probability = Annotated[float, Meta(ge=0, le=1)]

UNKNOWN = "unknown"


class Visit(Struct, frozen=True, kw_only=True):
    """One counted visit. Open and closed visits count; retracted ones do not."""

    id: str
    revision: int = 0
    """Assigned by the store, from 1. A higher revision supersedes a lower one."""
    trap: str
    state: VisitState
    night: date
    start: AwareTime
    end: AwareTime
    frames: int
    taxon: str = UNKNOWN
    rank: Rank = "unknown"
    confidence: Probability | None = None
    best_species: str | None = None
    length_mm: float | None = None
    box_area_px: int | None = None
    """The mean bounding-box area, in source pixels."""
    moved_px: int | None = None
    """The path length, in source pixels."""
    at_edge: bool = False
    """The insect was never fully inside the frame."""
    model: str | None = None
    clock_trusted: bool = True
    order: str | None = None
    family: str | None = None
    box: tuple[float, float, float, float] | None = None
    """Where the insect stayed longest: x, y, width and height, as fractions of the frame."""
    simulated: bool = False


def get_night_date(local_time: datetime) -> date:
    """Return the date that names the night of `local_time`: the local date of the preceding noon."""
    return (local_time.replace(tzinfo=None) - timedelta(hours=12)).date()
