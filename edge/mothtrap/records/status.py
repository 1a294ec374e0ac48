"""Status messages, of which only the latest of each kind is kept."""

from datetime import date
from typing import Literal

from msgspec import Struct

from mothtrap.records.night import TaxonCount
from mothtrap.records.visit import AwareTime


class Counts(Struct, frozen=True, kw_only=True):
    """The running counts of the current night, including open visits."""

    trap: str
    night: date
    counts: tuple[TaxonCount, ...] = ()
    flights: int = 0
    last_taxon: str | None = None


class Health(Struct, frozen=True, kw_only=True):
    """Power, storage and camera telemetry."""

    trap: str
    time: AwareTime
    battery_v: float | None = None
    battery_percent: float | None = None
    temperature_c: float | None = None
    disk_free_mb: float | None = None
    frames_per_s: float | None = None
    focus: float | None = None
    needs_cleaning: bool = False
    backlog: int = 0
    next_wake: AwareTime | None = None
    clock_trusted: bool = True
    warnings: tuple[str, ...] = ()


class Deployment(Struct, frozen=True, kw_only=True):
    """A trap's position, and the metadata needed to publish its data."""

    trap: str
    latitude: float | None = None
    longitude: float | None = None
    position_uncertainty_m: float | None = None
    timezone: str | None = None
    location_name: str | None = None
    project_title: str | None = None
    contact: str | None = None
    licence: str | None = None
    software: str | None = None
    model: str | None = None
    simulated: bool = False


class Availability(Struct, frozen=True, kw_only=True):
    """The connection state of a trap."""

    trap: str
    state: Literal["online", "asleep", "lost"]
    next_wake: AwareTime | None = None
