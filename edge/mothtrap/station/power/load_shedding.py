"""Select the workload from the schedule, the battery level and the CPU temperature."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import cached_property

from mothtrap.station.health_warnings import HealthWarning, WarningType
from mothtrap.station.power.battery import BatteryLevel

REDUCED_INTERVAL_FACTOR = 4
DUTY_PERIOD_MIN = 30


class ThermalLevel(IntEnum):
    """Load-shedding levels. Each includes the reductions of the lower ones. A Pi 4 throttles from 80 °C."""

    NORMAL = 0
    REDUCED_CLASSIFICATION = 1
    REDUCED_FRAME_RATE = 2
    CRITICAL = 3


_THRESHOLDS_C = {
    ThermalLevel.REDUCED_CLASSIFICATION: 70,
    ThermalLevel.REDUCED_FRAME_RATE: 76,
    ThermalLevel.CRITICAL: 82,
}
_HYSTERESIS_C = 5

_BATTERY_WARNINGS = {
    BatteryLevel.REDUCED_FRAME_RATE: HealthWarning(WarningType.LOW_BATTERY, "low battery: fewer frames"),
    BatteryLevel.DUTY_CYCLE: HealthWarning(
        WarningType.LOW_BATTERY, "low battery: lamps and cameras work half the time"
    ),
    BatteryLevel.CRITICAL: HealthWarning(WarningType.CRITICAL_BATTERY, "critical battery: lamps and cameras are off"),
}
_THERMAL_WARNINGS = {
    ThermalLevel.REDUCED_CLASSIFICATION: HealthWarning(
        WarningType.HIGH_TEMPERATURE, "hot: classifying one keyframe per frame"
    ),
    ThermalLevel.REDUCED_FRAME_RATE: HealthWarning(WarningType.HIGH_TEMPERATURE, "hot: fewer frames"),
    ThermalLevel.CRITICAL: HealthWarning(WarningType.CRITICAL_TEMPERATURE, "too hot: lamps and cameras are off"),
}
_LAMP_LIMIT_WARNING = HealthWarning(
    WarningType.UNTRUSTED_CLOCK, "untrusted clock: the lamps have reached lamps.doubtful_clock_hours"
)


def get_thermal_level(temperature_c: float | None, previous: ThermalLevel) -> ThermalLevel:
    """Return the level at `temperature_c`, with hysteresis."""
    active_levels = (
        level
        for level, threshold_c in _THRESHOLDS_C.items()
        if temperature_c is not None and temperature_c >= threshold_c - (_HYSTERESIS_C if previous >= level else 0)
    )
    return max(active_levels, default=ThermalLevel.NORMAL)


def is_in_off_phase(now: datetime) -> bool:
    """Return whether `now` is in the second half of a duty period."""
    return now.minute % DUTY_PERIOD_MIN >= DUTY_PERIOD_MIN / 2


@dataclass(frozen=True)
class Workload:
    """What the station runs until its next periodic update."""

    is_lamp_scheduled: bool
    are_events_scheduled: bool
    battery_level: BatteryLevel
    thermal_level: ThermalLevel
    is_lamp_limit_reached: bool
    """The clock is untrusted, and the lamps have reached their limit for 24 hours."""
    is_in_off_phase: bool

    @property
    def is_scheduled(self) -> bool:
        """Whether any window is open, regardless of load shedding."""
        return self.is_lamp_scheduled or self.are_events_scheduled

    @cached_property
    def run_sheet(self) -> bool:
        """Whether to run the lamps and the sheet camera, which needs their light."""
        return self.is_lamp_scheduled and not self.is_lamp_limit_reached and not self._is_suspended

    @cached_property
    def run_events(self) -> bool:
        """Whether to run the event cameras."""
        return self.are_events_scheduled and not self._is_suspended

    @property
    def is_duty_cycling(self) -> bool:
        """Whether scheduled work runs only in the first half of each duty period."""
        return self.is_scheduled and self.battery_level == BatteryLevel.DUTY_CYCLE

    @cached_property
    def interval_factor(self) -> int:
        """The multiplier for `camera.interval_s`."""
        is_reduced = (
            self.battery_level >= BatteryLevel.REDUCED_FRAME_RATE
            or self.thermal_level >= ThermalLevel.REDUCED_FRAME_RATE
        )
        return REDUCED_INTERVAL_FACTOR if is_reduced else 1

    @cached_property
    def max_keyframes(self) -> int | None:
        """The maximum number of keyframes to classify per frame, or None for no limit."""
        return 1 if self.thermal_level >= ThermalLevel.REDUCED_CLASSIFICATION else None

    @property
    def warnings(self) -> list[HealthWarning]:
        """A warning for each active reduction."""
        warnings = (
            _BATTERY_WARNINGS.get(self.battery_level),
            _THERMAL_WARNINGS.get(self.thermal_level),
            _LAMP_LIMIT_WARNING if self.is_lamp_limit_reached and self.is_lamp_scheduled else None,
        )
        return [warning for warning in warnings if warning]

    @property
    def _is_suspended(self) -> bool:
        return (
            (self.battery_level == BatteryLevel.DUTY_CYCLE and self.is_in_off_phase)
            or self.battery_level == BatteryLevel.CRITICAL
            or self.thermal_level == ThermalLevel.CRITICAL
        )
