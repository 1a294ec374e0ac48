"""Estimate a 12 V battery's state of charge, and the load-shedding level, from its voltage."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from statistics import median

from mothtrap.errors import MothtrapError

CRITICAL_PERCENT = 20
_CURVE_PERCENTS = tuple(range(0, 101, 10))
# A reading outside this range comes from a bench supply or a loose wire.
_MIN_PLAUSIBLE_V, _MAX_PLAUSIBLE_V = 8.0, 16.0
_MAX_FAILURE_COUNT = 10


@dataclass(frozen=True)
class Chemistry:
    """The voltages of one battery type."""

    nominal_v: float
    curve_v: tuple[float, ...]
    """The typical voltage under a light load at 0, 10, ... 100% state of charge."""
    cutoff_v: float
    """The wake board's cut-off, which is below the station's own shutdown threshold."""
    recovery_v: float

    def estimate_percent(self, voltage_v: float) -> float:
        """Return the state of charge at `voltage_v`."""
        return _interpolate(voltage_v, self.curve_v, _CURVE_PERCENTS)

    def estimate_voltage(self, percent: float) -> float:
        """Return the voltage at a state of charge of `percent`."""
        return _interpolate(percent, _CURVE_PERCENTS, self.curve_v)


CHEMISTRIES = {
    "lead-acid": Chemistry(12.0, (11.2, 11.5, 11.7, 11.85, 12.0, 12.1, 12.25, 12.35, 12.45, 12.55, 12.7), 11.2, 12.2),
    "lifepo4": Chemistry(12.8, (11.0, 12.2, 12.6, 12.8, 12.92, 13.0, 13.06, 13.12, 13.2, 13.28, 13.4), 11.6, 13.0),
}


class BatteryLevel(IntEnum):
    """Load-shedding levels. Each includes the reductions of the lower ones."""

    GOOD = 0
    REDUCED_FRAME_RATE = 1
    DUTY_CYCLE = 2
    CRITICAL = 3


_THRESHOLDS_PERCENT = {
    BatteryLevel.REDUCED_FRAME_RATE: 45,
    BatteryLevel.DUTY_CYCLE: 35,
    BatteryLevel.CRITICAL: CRITICAL_PERCENT,
}
# Larger than the voltage rise when the lamps switch off.
_HYSTERESIS_PERCENT = 20


def get_battery_level(percent: float, previous: BatteryLevel) -> BatteryLevel:
    """Return the level at a state of charge of `percent`, with hysteresis."""
    active_levels = (
        level
        for level, threshold in _THRESHOLDS_PERCENT.items()
        if percent < threshold + (_HYSTERESIS_PERCENT if previous >= level else 0)
    )
    return max(active_levels, default=BatteryLevel.GOOD)


class Battery:
    """The battery's state, from the median of the last three readings, so that one outlier has no effect."""

    def __init__(
        self, read_voltage: Callable[[], float] | None, chemistry: Chemistry, level: BatteryLevel = BatteryLevel.GOOD
    ) -> None:
        self._read_voltage = read_voltage
        self._chemistry = chemistry
        self._readings: deque[float] = deque(maxlen=3)
        self._failure_count = 0
        self.level = level
        self.voltage_v: float | None = None
        self.error_message: str | None = None

    @property
    def percent(self) -> float | None:
        """The estimated state of charge, or None without a valid reading."""
        return None if self.voltage_v is None else round(self._chemistry.estimate_percent(self.voltage_v), 1)

    def measure(self) -> None:
        """Take a reading, and update `level`.

        A failed reading keeps the level. After `_MAX_FAILURE_COUNT` in a row it becomes `GOOD`, so that a broken
        monitor does not stop the trap.
        """
        if self._read_voltage is None:
            self.level = BatteryLevel.GOOD
            return
        try:
            readings = [self._read_voltage() for _ in range(1 if self._readings else 3)]
            if not _MIN_PLAUSIBLE_V <= median(readings) <= _MAX_PLAUSIBLE_V:
                raise MothtrapError(f"it reads {median(readings):.1f} V, which is not a 12 V battery")
        except (OSError, MothtrapError) as error:
            self.error_message, self.voltage_v = f"the battery monitor failed: {error}", None
            self._failure_count += 1
            if self._failure_count >= _MAX_FAILURE_COUNT:
                self.level = BatteryLevel.GOOD
                self._readings.clear()
            return
        self._readings.extend(readings)
        self.error_message, self._failure_count, self.voltage_v = None, 0, median(self._readings)
        self.level = get_battery_level(self._chemistry.estimate_percent(self.voltage_v), self.level)


def _interpolate(x: float, xs: tuple[float, ...], ys: tuple[float, ...]) -> float:
    import numpy as np  # deferred: `mothtrap plan` needs only this module's constants

    return float(np.interp(x, xs, ys))
