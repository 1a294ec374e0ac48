"""The options of `process`."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from mothtrap.events.columns import TimeUnit


@dataclass(frozen=True, kw_only=True)
class ProcessOptions:
    """The options that have no configuration key."""

    boxes: bool = False
    annotate: bool = False
    jobs: int = 1
    start: datetime | None = None
    interval_s: float | None = None
    time_pattern: str | None = None
    time_source: Literal["name", "exif"] | None = None
    time_unit: "TimeUnit | None" = None
    right: Path | None = None
    calibration: Path | None = None
    simulated: bool = False
    """Marks the visits and nights as simulated, which keeps them out of publications."""
