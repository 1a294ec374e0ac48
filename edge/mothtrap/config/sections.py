"""The root configuration struct, with one field for each TOML section."""

from zoneinfo import ZoneInfo

import msgspec

from mothtrap.config.events import EventSettings
from mothtrap.config.model import ModelSettings
from mothtrap.config.sheet import SheetSettings
from mothtrap.config.station import (
    CameraSettings,
    LampSettings,
    ModemSettings,
    PowerSettings,
    ScheduleSettings,
    Section,
    TrapSettings,
    UpdateSettings,
)
from mothtrap.config.uplink import BrokerSettings, StorageSettings
from mothtrap.errors import InputError
from mothtrap.records.status import Deployment

_METRES_PER_DEGREE = 111_320


class Config(Section, frozen=True, kw_only=True):
    """All settings. Every section is optional; `get_site` checks those that a live trap requires."""

    trap: TrapSettings = TrapSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    camera: CameraSettings = CameraSettings()
    lamps: LampSettings = LampSettings()
    power: PowerSettings = PowerSettings()
    sheet: SheetSettings = msgspec.field(default_factory=SheetSettings)
    model: ModelSettings = msgspec.field(default_factory=ModelSettings)
    events: EventSettings = msgspec.field(default_factory=EventSettings)
    broker: BrokerSettings = msgspec.field(default_factory=BrokerSettings)
    modem: ModemSettings = ModemSettings()
    storage: StorageSettings = msgspec.field(default_factory=StorageSettings)
    updates: UpdateSettings = UpdateSettings()

    def __post_init__(self) -> None:
        self.lamps.check_pins(self.power.has_wake_board)

    def get_site(self) -> "Site":
        """Return the trap's id, position and time zone. Raise `InputError` if one is missing or it has no camera."""
        trap = self.trap
        if trap.id is None or trap.latitude is None or trap.longitude is None or trap.timezone is None:
            missing = [key for key in ("id", "latitude", "longitude", "timezone") if getattr(trap, key) is None]
            raise InputError(f"The configuration lacks {', '.join(missing)} under [trap]. `mothtrap init` writes them.")
        if self.camera.kind == "none" and not self.events.camera_count:
            raise InputError("The trap has no camera. Set camera.kind or events.driver.")
        decimals = trap.published_decimals
        return Site(trap.id, round(trap.latitude, decimals), round(trap.longitude, decimals), trap.timezone)

    def build_deployment(self, trap_id: str, model: str | None = None, *, simulated: bool = False) -> Deployment:
        """Build the published `deployment` status, with the position rounded to `trap.published_decimals`."""
        from importlib.metadata import version

        trap, decimals = self.trap, self.trap.published_decimals
        half_diagonal_m = 0.5**0.5 * _METRES_PER_DEGREE * 10.0**-decimals
        return Deployment(
            trap=trap_id,
            latitude=None if trap.latitude is None else round(trap.latitude, decimals),
            longitude=None if trap.longitude is None else round(trap.longitude, decimals),
            position_uncertainty_m=None if trap.latitude is None else max(round(half_diagonal_m), 1),
            timezone=trap.timezone.key if trap.timezone else None,
            location_name=trap.location_name,
            project_title=trap.project_title,
            contact=trap.contact,
            licence=trap.licence,
            software=f"mothtrap {version('mothtrap')}",
            model=model,
            simulated=simulated,
        )


class Site(msgspec.Struct, frozen=True):
    """A live trap's id, position and time zone.

    The position is the published, rounded one. Lamp times computed from the exact position would reveal it.
    """

    trap: str
    latitude: float
    longitude: float
    zone: ZoneInfo
