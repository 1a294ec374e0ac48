"""The [events] table."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

BiasName = Literal["diff_on", "diff_off", "fo", "hpf", "refr", "diff"]


class EventSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Event camera and flight tracking settings."""

    driver: Literal["metavision", "neuromorphic-drivers", "simulated"] | None = None
    """The event camera back end. If unset, the trap has no event camera."""
    serial: str | None = None
    """The only camera, or the left one of a pair, which is the master. If unset, the first one found."""
    right_serial: str | None = None
    """The right camera of a stereo pair."""
    calibration: Path | None = None
    """The pair's file from `mothlab calibrate`."""
    schedule: Literal["lamp", "day", "always"] = "lamp"
    """While the lamp is on, from sunrise to sunset, or continuously."""
    camera_w: Annotated[float, Meta(ge=0, le=100)] = 1.5
    """The power of one camera, for the energy budget."""
    biases: dict[BiasName, int] = {}
    """Sensor biases by name, as offsets from the factory values on an IMX636."""
    max_events_per_s: Annotated[int, Meta(ge=100_000, le=20_000_000)] = 10_000_000
    """Per camera. Events above this rate are dropped and counted."""
    max_pause_s: Annotated[float, Meta(ge=0, le=60)] = 3.0
    """An insect that lands and takes off from the same position within this time is one flight."""
    min_depth_m: Annotated[float, Meta(ge=0.05, le=10)] = 0.2
    """The minimum depth of the stereo search."""
    tracker_model: Path | None = None
    """A file from `mothlab fit-tracker`. By default, the shipped model."""

    def __post_init__(self) -> None:
        if self.right_serial is not None and (self.serial is None or self.calibration is None):
            raise ValueError("a stereo pair needs serial, right_serial and calibration")
        if self.right_serial is not None and self.right_serial == self.serial:
            raise ValueError("serial and right_serial name the same camera")

    @property
    def camera_count(self) -> int:
        """The number of event cameras: 0, 1 or 2."""
        if self.driver is None:
            return 0
        return 1 if self.right_serial is None else 2
