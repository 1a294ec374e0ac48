"""The simulated environment. Its state is kept in world.json, so that it outlasts a killed station."""

import random
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct, field

from mothtrap.config import Config
from mothtrap.errors import InputError
from mothtrap.station.power.battery import CHEMISTRIES
from mothtrap.station.power.energy_model import CHARGING_EFFICIENCY, get_capacity_wh
from mothtrap.station.schedule import Schedule
from mothtrap.station.sun import estimate_irradiance_kw_m2

type Fault = Literal[
    "camera hangs", "camera unplugged", "disk full", "heat", "clock jump", "no network time", "power-off hangs"
]

WORLD_FILE_NAME = "world.json"

# The probability of each fault in an hour, and the fraction of that hour for which it lasts.
_FAULT_RATES: dict[Fault, tuple[float, float]] = {
    "camera hangs": (0.08, 0.1),
    "camera unplugged": (0.04, 0.3),
    "disk full": (0.06, 0.5),
    "heat": (0.03, 0.5),
    "clock jump": (0.06, 1.0),
    "no network time": (0.4, 1.0),
    "power-off hangs": (0.1, 1.0),
}
_I2C_FAILURE_RATE = 0.05
_MAX_STEP_S = 600
_BOOT_DURATION_S = 25
_LAMP_VOLTAGE_DROP_V = 0.03


class WorldState(Struct, kw_only=True):
    """The ground truth of a simulation. Times are Unix seconds."""

    seed: int
    has_faults: bool
    time_s: float
    end_s: float
    charge_wh: float
    boot_count: int = field(default=1, name="boots")
    boot_time_s: float = field(name="booted_s")
    system_clock_error_s: float = 0.0
    rtc_error_s: float = 0.0
    registers: dict[int, int] = {}
    """The wake board's registers."""
    pins: dict[int, bool] = {}
    """The levels of the output pins. As on a Pi, they persist when their process is killed."""
    is_system_up: bool = field(default=False, name="board_saw_system_up")
    """Whether the wake board has received SYS_UP in this boot."""
    system_up_ignored_until_s: float = 0.0
    is_halted: bool = False
    lamp_s_by_night: dict[date, float] = field(default_factory=dict, name="lit_s")
    fault_hours: dict[Fault, int] = field(default_factory=dict, name="faults_met")
    """The number of hours in which each fault affected a running station."""
    adc_gain: float = 1.0
    """The ratio of the wake board's voltage reading to the true voltage."""
    i2c_failure_rate: float = 0.0
    i2c_transfer_count: int = 0
    i2c_failure_count: int = 0
    power_off_count: int = 0
    forced_power_off_count: int = 0
    """Power-offs that hung until the shutdown alarm."""
    missing_alarm_count: int = 0
    """Power-offs without a wake alarm in the next 26 hours."""


def read_world_state(directory: Path) -> WorldState:
    """Read world.json. Raise `InputError` if it cannot be decoded."""
    try:
        return msgspec.json.decode((directory / WORLD_FILE_NAME).read_bytes(), type=WorldState)
    except msgspec.DecodeError:
        raise InputError(f"The simulation in {directory} is damaged. Delete that directory.") from None


def has_fault(state: WorldState, fault: Fault) -> bool:
    """Return whether `fault` is active. It is a function of the seed and the time."""
    (probability, fraction), (hour, offset_s) = _FAULT_RATES[fault], divmod(state.time_s, 3600)
    return (
        state.has_faults
        and offset_s < 3600 * fraction
        and random.Random(f"{state.seed}{fault}{hour}").random() < probability
    )


class World:
    """Advances the time, the battery and the faults of a simulation in `directory`."""

    def __init__(self, config: Config, directory: Path, state: WorldState) -> None:
        self.config, self.directory, self.state = config, directory, state
        self._schedule = Schedule(config)

    @classmethod
    def create(
        cls, config: Config, directory: Path, start: datetime, end: datetime, seed: int, has_faults: bool
    ) -> Self:
        """Create and save a world with a full battery and a host that has just booted."""
        state = WorldState(
            seed=seed,
            has_faults=has_faults,
            i2c_failure_rate=_I2C_FAILURE_RATE * has_faults,
            time_s=start.timestamp(),
            end_s=end.timestamp(),
            charge_wh=get_capacity_wh(config),
            boot_time_s=start.timestamp() - _BOOT_DURATION_S,
        )
        world = cls(config, directory, state)
        world.save()
        return world

    @property
    def time(self) -> datetime:
        """The true time."""
        return datetime.fromtimestamp(self.state.time_s, UTC)

    @property
    def has_ended(self) -> bool:
        """Whether the simulation has reached its end time."""
        return self.state.time_s >= self.state.end_s

    @property
    def is_lamp_on(self) -> bool:
        """Whether any lamp is on. A resistor holds the lamp of a floating pin off."""
        return any(self.state.pins.get(lamp.pin) == lamp.active_high for lamp in self.config.lamps.installed.values())

    @property
    def battery_v(self) -> float:
        """The true battery voltage."""
        percent = 100 * self.state.charge_wh / get_capacity_wh(self.config)
        return CHEMISTRIES[self.config.power.battery].estimate_voltage(percent) - _LAMP_VOLTAGE_DROP_V * self.is_lamp_on

    def save(self) -> None:
        """Replace world.json. It is not synced, because only processes are killed."""
        path = (self.directory / WORLD_FILE_NAME).resolve()  # it may link to another disk, so that this one can fill
        temp_path = path.with_name(f".{WORLD_FILE_NAME}")
        temp_path.write_bytes(msgspec.json.encode(self.state))
        temp_path.replace(path)

    def advance_time(self, duration_s: float) -> None:
        """Integrate the battery's charge and the lamp time over `duration_s`."""
        state, power = self.state, self.config.power
        while duration_s > 0:
            step_s = min(duration_s, _MAX_STEP_S)
            load_w = power.asleep_w if state.is_halted else power.awake_w + power.lamps_w * self.is_lamp_on
            net_wh = (self._compute_panel_w() - load_w) * step_s / 3600
            state.charge_wh = min(max(state.charge_wh + net_wh, 0.0), get_capacity_wh(self.config))
            if self.is_lamp_on:
                night = self._schedule.get_night(self.time)
                state.lamp_s_by_night[night] = state.lamp_s_by_night.get(night, 0.0) + step_s
            previous_hour = state.time_s // 3600
            state.time_s, duration_s = state.time_s + step_s, duration_s - step_s
            if state.time_s // 3600 != previous_hour and not state.is_halted:
                self._apply_hourly_faults()

    def halt(self) -> None:
        """Remove the host's power."""
        self.state.is_halted, self.state.pins = True, {}

    def boot(self, downtime_s: float) -> None:
        """Start the host. As on Raspberry Pi OS, the system clock resumes from where it stopped."""
        state = self.state
        state.boot_count, state.boot_time_s = state.boot_count + 1, state.time_s
        state.is_halted = state.is_system_up = False
        state.system_clock_error_s -= downtime_s
        self.advance_time(_BOOT_DURATION_S)

    def cut_power(self, downtime_s: float, *, rtc_survives: bool) -> None:
        """Remove all power for `downtime_s`, then boot."""
        self.halt()
        self.advance_time(downtime_s)
        if not rtc_survives:
            self.state.registers = {}
        self.boot(downtime_s)
        self.save()

    def _apply_hourly_faults(self) -> None:
        state = self.state
        for fault in _FAULT_RATES:
            state.fault_hours[fault] = state.fault_hours.get(fault, 0) + has_fault(state, fault)
        if has_fault(state, "clock jump"):
            state.system_clock_error_s += random.Random(state.time_s // 3600).uniform(-2, 2) * 86400

    def _compute_panel_w(self) -> float:
        """Return the panel's output. The weather factor changes every four days."""
        weather = random.Random(f"{self.state.seed}weather{self.state.time_s // (4 * 86400)}").uniform(0.2, 1.8)
        irradiance = estimate_irradiance_kw_m2(self._schedule.site, self.time)
        return self.config.power.panel_wp * CHARGING_EFFICIENCY * weather * irradiance
