"""Build a `Night` record from the stored visits and flights and from the recording intervals."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Protocol
from zoneinfo import ZoneInfo

from mothtrap.records.mqtt_codec import make_night_id
from mothtrap.records.night import Night
from mothtrap.records.status import Deployment
from mothtrap.store.store import Store


class Interval(Protocol):
    """A period in which a trap was recording."""

    @property
    def start(self) -> datetime:
        """The start time."""

    @property
    def end(self) -> datetime:
        """The end time."""

    @property
    def frame_count(self) -> int:
        """The number of frames processed."""

    @property
    def clock_trusted(self) -> bool:
        """Whether `start` and `end` come from a trusted clock."""


def build_night(
    store: Store,
    deployment: Deployment,
    night: date,
    intervals: Sequence[Interval],
    *,
    lamp_min: float | None = None,
    camera_min: float | None = None,
    degraded_min: float | None = None,
    event_camera_min: float | None = None,
    lamp_type: str | None = None,
    bait: str | None = None,
    duty_cycled: bool = False,
    is_running: bool = False,
    is_cut_off: bool = False,
    undersized: int = 0,
    footage: tuple[str, ...] = (),
) -> Night:
    """Return the record of `night` for the trap of `deployment`, without storing it.

    The counts are derived from `store`. The time span and frame count come from `intervals`, which must not be empty.
    `is_running` and `is_cut_off` set its state. The other keyword arguments are the `Night` fields.
    """
    start, end = min(interval.start for interval in intervals), max(interval.end for interval in intervals)
    if deployment.timezone:
        start, end = (time.astimezone(ZoneInfo(deployment.timezone)) for time in (start, end))
    return Night(
        id=make_night_id(deployment.trap, night),
        trap=deployment.trap,
        night=night,
        start=start,
        end=end,
        counts=store.count_taxa(deployment.trap, night, apply_reviews=False),
        flights=store.count_flights(deployment.trap, night),
        frames=sum(interval.frame_count for interval in intervals),
        lamp_min=lamp_min,
        camera_min=camera_min,
        degraded_min=degraded_min,
        event_camera_min=event_camera_min,
        lamp_type=lamp_type,
        bait=bait,
        duty_cycled=duty_cycled,
        state="running" if is_running else "cut_off" if is_cut_off else "closed",
        undersized=undersized,
        footage=footage,
        simulated=deployment.simulated,
        latitude=deployment.latitude,
        longitude=deployment.longitude,
        position_uncertainty_m=deployment.position_uncertainty_m,
        model=deployment.model,
        clock_trusted=all(interval.clock_trusted for interval in intervals),
    )
