"""The [trap] section and those that only a live trap uses. `station.toml` documents each key."""

from datetime import time
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

from mothtrap.config.times import ClockTime, SunTime, TimeOfDay
from mothtrap.records.mqtt_codec import check_trap_id

Positive = Annotated[float, Meta(gt=0, le=100_000)]
NonNegative = Annotated[float, Meta(ge=0, le=100_000)]

_I2C_PINS = {2: "I2C", 3: "I2C"}
_WITTY_PI_PINS = dict.fromkeys((4, 14, 17), "the Witty Pi")


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A configuration section. An unknown key is an error."""


class TrapSettings(Section, frozen=True, kw_only=True):
    """The [trap] section: identity, position and publication metadata."""

    id: str | None = None
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    timezone: ZoneInfo | None = None
    published_decimals: Annotated[int, Meta(ge=0, le=7)] = 2
    location_name: str | None = None
    project_title: str | None = None
    contact: str | None = None
    licence: str | None = None
    bait: str | None = None

    def __post_init__(self) -> None:
        if self.id is not None:
            check_trap_id(self.id)


class ScheduleSettings(Section, frozen=True, kw_only=True):
    """The [schedule] section: when the lamps are on."""

    start: TimeOfDay = SunTime("sunset")
    end: TimeOfDay = SunTime("sunrise")
    max_hours: Annotated[float, Meta(gt=0, le=24)] = 24
    polar_start: TimeOfDay = ClockTime(time(21))
    polar_end: TimeOfDay = ClockTime(time(5))

    def __post_init__(self) -> None:
        if not (isinstance(self.polar_start, ClockTime) and isinstance(self.polar_end, ClockTime)):
            raise ValueError('polar_start and polar_end apply when the sun gives no times: write them like "21:00"')
        if self.start == self.end or self.polar_start == self.polar_end:
            raise ValueError('the start and the end are the same time. For a whole day, use "12:00" and "11:59"')


class CameraSettings(Section, frozen=True, kw_only=True):
    """The [camera] section: the frame camera."""

    kind: Literal["pi", "usb", "none"] = "pi"
    device: str | None = None
    width_px: Annotated[int, Meta(ge=640, le=10_000)] = 3840
    height_px: Annotated[int, Meta(ge=360, le=10_000)] = 2160
    interval_s: Annotated[float, Meta(ge=0.1, le=600)] = 2.0
    distance_mm: Annotated[float, Meta(ge=20, le=10_000)] | None = None
    usb_focus: Annotated[int, Meta(ge=0, le=65_535)] | None = None
    exposure_ms: Annotated[float, Meta(ge=0.1, le=500)] | None = None


class Lamp(Section, frozen=True, kw_only=True):
    """A lamp's relay, by BCM GPIO number."""

    pin: Annotated[int, Meta(ge=2, le=27)]
    active_high: bool = True


class LampSettings(Section, frozen=True, kw_only=True):
    """The [lamps] section."""

    uv: Lamp | None = None
    light_table: Lamp | None = None
    ring_light: Lamp | None = None
    type: str | None = None
    doubtful_clock_hours: Annotated[float, Meta(ge=0, le=24)] = 8

    @property
    def installed(self) -> dict[str, Lamp]:
        """The configured lamps, by key."""
        lamps = {"uv": self.uv, "light_table": self.light_table, "ring_light": self.ring_light}
        return {name: lamp for name, lamp in lamps.items() if lamp is not None}

    def check_pins(self, has_witty_pi: bool) -> None:
        """Raise `ValueError` if a lamp's pin is used by I2C, the Witty Pi or another lamp."""
        pin_owners = _I2C_PINS | (_WITTY_PI_PINS if has_witty_pi else {})
        for name, lamp in self.installed.items():
            if lamp.pin in pin_owners:
                raise ValueError(
                    f"lamps.{name}.pin: GPIO {lamp.pin} is taken by {pin_owners[lamp.pin]}. Use another pin"
                )
            pin_owners[lamp.pin] = f"lamps.{name}"


class PowerSettings(Section, frozen=True, kw_only=True):
    """The [power] section: wake board, battery monitor and energy budget."""

    wake_board: Literal["witty-pi-4", "none"] = "none"
    monitor: Literal["wake-board", "ina219", "ina226", "none"] = "wake-board"
    monitor_address: Annotated[int, Meta(ge=0x40, le=0x4F)] = 0x40
    voltage_offset_v: Annotated[float, Meta(ge=-1, le=1)] = 0.0
    battery: Literal["lead-acid", "lifepo4"] = "lead-acid"
    battery_ah: Positive = 100
    panel_wp: NonNegative = 100
    sun_hours: Annotated[float, Meta(ge=0, le=24)] | None = None
    # The measurements of Bjerge et al. 2021: 12.5 W by day and 30 W at night.
    awake_w: Positive = 12.5
    lamps_w: NonNegative = 17.5
    asleep_w: NonNegative = 0.1

    @property
    def has_wake_board(self) -> bool:
        """Whether the trap can power off and wake again."""
        return self.wake_board != "none"


class ModemSettings(Section, frozen=True, kw_only=True):
    """The [modem] section, from which the installer writes a NetworkManager profile."""

    apn: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,64}\Z")] | None = None
    username: str | None = None
    password: str | None = None


class UpdateSettings(Section, frozen=True, kw_only=True):
    """The [updates] section: the Ed25519 keys that may sign updates and requests, and the budget for images."""

    public_keys: tuple[str, ...] = ()
    evidence_kb_per_day: Annotated[float, Meta(ge=0, le=1_000_000)] = 0

    def __post_init__(self) -> None:
        for key in self.public_keys:
            if len(key) != 64 or set(key.lower()) - set("0123456789abcdef"):
                raise ValueError(f"{key!r} in public_keys is not the 64 hex digits that `mothlab deploy` prints")
