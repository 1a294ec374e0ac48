"""A model of each night's energy budget, from the power figures in the configuration."""

from datetime import date, datetime

from msgspec import Struct

from mothtrap.config import Config
from mothtrap.station import sun
from mothtrap.station.power.battery import CHEMISTRIES, CRITICAL_PERCENT
from mothtrap.station.schedule import BOOT_LEAD_TIME, DAY, SHUTDOWN_DELAY, Schedule, Window

# The fraction of a panel's rated output that remains after heat, dirt, charge controller and battery losses.
CHARGING_EFFICIENCY = 0.75


class PlannedNight(Struct, frozen=True, kw_only=True):
    """One night of `mothtrap plan`. Times are local, and None if the night has no such window."""

    night: date
    lamp_on: datetime | None
    lamp_off: datetime | None
    lamp_hours: float
    polar: bool
    events_on: datetime | None
    events_off: datetime | None
    awake_hours: float
    energy_wh: float
    solar_wh: float
    battery_percent: float
    """At the end of the night, for a battery that was full before the first. At 0 the demand was not met."""


def get_capacity_wh(config: Config) -> float:
    """Return the battery's nominal capacity."""
    return config.power.battery_ah * CHEMISTRIES[config.power.battery].nominal_v


def get_usable_wh(config: Config) -> float:
    """Return the energy between a full battery and the critical level."""
    return get_capacity_wh(config) * (1 - CRITICAL_PERCENT / 100)


def plan_nights(config: Config, first_night: date, night_count: int) -> list[PlannedNight]:
    """Return the windows and energy budget of `night_count` nights, starting with a full battery."""
    schedule, power, full_wh = Schedule(config), config.power, get_capacity_wh(config)
    stored_wh = full_wh
    plan = []
    for night in (first_night + index * DAY for index in range(night_count)):
        lamp, events = schedule.get_lamp_window(night), schedule.get_event_window(night)
        lamp_hours = lamp.hours if lamp else 0.0
        awake_hours = _compute_awake_hours(schedule.get_windows(night)) if power.has_wake_board else 24.0
        energy_wh = awake_hours * power.awake_w + (24 - awake_hours) * power.asleep_w
        if config.lamps.installed or config.camera.kind != "none":
            energy_wh += lamp_hours * power.lamps_w
        if events:
            energy_wh += events.hours * config.events.camera_count * config.events.camera_w
        sun_hours = sun.estimate_peak_sun_hours(schedule.site, night) if power.sun_hours is None else power.sun_hours
        solar_wh = power.panel_wp * sun_hours * CHARGING_EFFICIENCY
        stored_wh = max(0.0, min(full_wh, stored_wh + solar_wh) - energy_wh)
        zone = schedule.site.zone
        plan.append(
            PlannedNight(
                night=night,
                lamp_on=lamp.start.astimezone(zone) if lamp else None,
                lamp_off=lamp.end.astimezone(zone) if lamp else None,
                lamp_hours=round(lamp_hours, 2),
                polar=lamp is not None and schedule.is_polar(night),
                events_on=events.start.astimezone(zone) if events else None,
                events_off=events.end.astimezone(zone) if events else None,
                awake_hours=round(awake_hours, 2),
                energy_wh=round(energy_wh, 1),
                solar_wh=round(solar_wh, 1),
                battery_percent=round(100 * stored_wh / full_wh, 1),
            )
        )
    return plan


def _compute_awake_hours(windows: list[Window]) -> float:
    merged: list[Window] = []
    for start, end in ((window.start - BOOT_LEAD_TIME, window.end + SHUTDOWN_DELAY) for window in windows):
        if merged and start <= merged[-1].end:
            merged[-1] = Window(merged[-1].start, max(merged[-1].end, end))
        else:
            merged.append(Window(start, end))
    return min(24.0, sum(window.hours for window in merged))
