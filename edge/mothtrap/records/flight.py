"""The record of one insect's flight past an event camera."""

from datetime import date
from typing import Literal

from msgspec import Struct

from mothtrap.records.visit import UNKNOWN, AwareTime, Probability


class Flight(Struct, frozen=True, kw_only=True):
    """One flight. A quantity that was not measured is None."""

    id: str
    revision: int = 0
    trap: str
    file: str | None = None
    """The recording whose clock `start_us` and `end_us` refer to. None for a live camera."""
    start_us: int
    end_us: int
    night: date | None = None
    start: AwareTime | None = None
    end: AwareTime | None = None
    events: int
    wingbeat_hz: float | None = None
    speed_m_s: float | None = None
    size_mm: float | None = None
    group: str = UNKNOWN
    confidence: Probability | None = None
    model: str | None = None
    trained_on_simulation: bool = False
    clock_trusted: bool = True
    best_group: str | None = None
    """The most probable group, also when `group` is unknown. None for a non-insect."""
    state: Literal["closed", "retracted"] = "closed"
    recording: str | None = None
    """The content fingerprint of its recording. None for a live camera."""
    simulated: bool = False
