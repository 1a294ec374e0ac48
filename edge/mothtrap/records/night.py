"""The record of one trap night, and the rules that derive its effort and status."""

from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from mothtrap.records.visit import AwareTime, Rank, get_night_date

NightStatus = Literal["complete", "running", "incomplete", "degraded", "not_run"]

MAX_DEGRADED_FRACTION = 0.25


class TaxonCount(Struct, frozen=True, omit_defaults=True):
    """The visits of one taxon in one night."""

    taxon: str
    rank: Rank
    count: int
    max_simultaneous: int | None = None
    """The most insects of this taxon on the sheet at one instant."""


class Night(Struct, frozen=True, kw_only=True):
    """A night's counts, by the model's names, and its effort. Effort that was not measured is None."""

    id: str
    revision: int = 0
    trap: str
    night: date
    start: AwareTime
    end: AwareTime
    counts: tuple[TaxonCount, ...] = ()
    flights: int = 0
    frames: int = 0
    lamp_min: float | None = None
    camera_min: float | None = None
    degraded_min: float | None = None
    """Camera time in which the images were unusable."""
    event_camera_min: float | None = None
    lamp_type: str | None = None
    bait: str | None = None
    duty_cycled: bool = False
    latitude: float | None = None
    longitude: float | None = None
    position_uncertainty_m: float | None = None
    model: str | None = None
    clock_trusted: bool = True
    state: Literal["running", "closed", "cut_off", "retracted"] = "closed"
    """Cut off: the trap missed part of its schedule. Retracted: its footage moved to another trap or night."""
    undersized: int = 0
    """The number of tracks that were not counted because they were under the size limit."""
    footage: tuple[str, ...] = ()
    """The smallest content fingerprints of an archive's files, which identify the same footage in another run."""
    simulated: bool = False


def get_effort_min(night: Night) -> float | None:
    """Return the minutes in which the lamp was on and the camera gave usable images, or None if not measured."""
    degraded_min = night.degraded_min or 0.0
    if night.camera_min is None:
        return 0.0 if degraded_min and degraded_min >= _get_span_min(night) else None
    usable_min = max(round(night.camera_min - degraded_min, 1), 0.0)
    return usable_min if night.lamp_min is None else min(usable_min, night.lamp_min)


def has_sheet_camera(night: Night) -> bool:
    """Return False for the night of a trap that has only event cameras."""
    has_event_camera = night.flights or night.event_camera_min is not None
    return night.camera_min is not None or night.frames > 0 or not has_event_camera


def get_reported_status(night: Night) -> NightStatus | None:
    """Return the status according to the record alone, or None if it is retracted. Pass it to `get_night_status`."""
    if night.state in ("running", "retracted"):
        return "running" if night.state == "running" else None
    camera_min = _get_span_min(night) if night.camera_min is None else night.camera_min
    if (night.degraded_min or 0.0) > MAX_DEGRADED_FRACTION * camera_min:
        return "degraded"
    effort_min = get_effort_min(night) if has_sheet_camera(night) else night.event_camera_min
    if effort_min == 0:
        return "not_run"
    return "incomplete" if night.state == "cut_off" else "complete"


def get_night_status(
    reported_status: NightStatus | None, has_missing_visits: bool, night: date, now: datetime
) -> NightStatus:
    """Return the status of a trap's night. Only in a complete night does a count of zero mean absence.

    Args:
        reported_status: `get_reported_status` of the night's record, which is the column `nights.status`. None if
            there is no record.
        has_missing_visits: Whether the record counts more visits than have been received and not retracted. Without a
            record, whether any visit has been received.
        night: The date of the night.
        now: The current time, in the trap's time zone if that is known.
    """
    if reported_status == "running" or (reported_status is None and has_missing_visits):
        return "running" if get_night_date(now) <= night else "incomplete"
    if reported_status == "complete" and has_missing_visits:
        return "incomplete"
    return reported_status or "not_run"


def _get_span_min(night: Night) -> float:
    return (night.end.timestamp() - night.start.timestamp()) / 60
