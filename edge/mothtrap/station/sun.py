"""Sunrise, sunset and solar irradiance at any latitude."""

import math
from datetime import UTC, date, datetime, time, timedelta

from astral import Observer, sun

from mothtrap.config import Site

HALF_DAY = timedelta(hours=12)

# The elevation of the sun's centre when its refracted upper edge is on the horizon.
_HORIZON_DEG = -0.833
_SOLAR_CONSTANT_KW_M2 = 1.361
# The fraction of extraterrestrial irradiance that reaches the ground in a fairly cloudy climate.
_CLEARNESS_INDEX = 0.45


def compute_solar_noon(site: Site, day: date) -> datetime:
    """Return the solar noon that is nearest to 12:00 local time on `day`."""
    noon = sun.noon(Observer(site.latitude, site.longitude), day)
    # Near the date line, the solar date differs from the calendar date.
    day_offset = (datetime.combine(day, time(12), site.zone).astimezone(UTC) - noon) / timedelta(days=1)
    return noon + timedelta(days=round(day_offset))


def is_above_horizon(site: Site, timestamp: datetime) -> bool:
    """Return whether any part of the sun is visible."""
    return _compute_elevation_deg(site, timestamp) > _HORIZON_DEG


def compute_sunrise(site: Site, day: date) -> datetime | None:
    """Return the sunrise before the noon of `day`, or None in a polar day or night."""
    noon = compute_solar_noon(site, day)
    return _find_horizon_crossing(site, noon, noon - HALF_DAY)


def compute_sunset(site: Site, day: date) -> datetime | None:
    """Return the sunset after the noon of `day`, even if it is after midnight, or None in a polar day or night."""
    noon = compute_solar_noon(site, day)
    return _find_horizon_crossing(site, noon, noon + HALF_DAY)


def estimate_irradiance_kw_m2(site: Site, timestamp: datetime) -> float:
    """Return a rough mean of the irradiance on a horizontal surface, including clouds."""
    elevation_rad = math.radians(_compute_elevation_deg(site, timestamp))
    return _CLEARNESS_INDEX * _SOLAR_CONSTANT_KW_M2 * max(0.0, math.sin(elevation_rad))


def estimate_peak_sun_hours(site: Site, day: date) -> float:
    """Return the day's irradiation in kWh/m²."""
    midnight = compute_solar_noon(site, day) - HALF_DAY
    return sum(estimate_irradiance_kw_m2(site, midnight + timedelta(hours=hour + 0.5)) for hour in range(24))


def _compute_elevation_deg(site: Site, timestamp: datetime) -> float:
    return sun.elevation(Observer(site.latitude, site.longitude), timestamp.astimezone(UTC), with_refraction=False)


def _find_horizon_crossing(site: Site, day_time: datetime, night_time: datetime) -> datetime | None:
    # Bisection, because astral's sunset() is tied to a calendar date and fails for events near midnight.
    if not is_above_horizon(site, day_time) or is_above_horizon(site, night_time):
        return None
    while abs(night_time - day_time) > timedelta(seconds=1):
        midpoint = day_time + (night_time - day_time) / 2
        day_time, night_time = (midpoint, night_time) if is_above_horizon(site, midpoint) else (day_time, midpoint)
    return night_time.replace(microsecond=0)
