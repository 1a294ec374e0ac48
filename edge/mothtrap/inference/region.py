"""The region in which a bundle's species occur, and whether a trap is in it."""

import re
from datetime import timedelta, tzinfo
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

_ISO_6709 = re.compile(r"([+-])(\d\d)(\d\d)\d*([+-])(\d{3})(\d\d)\d*")
_FIXED_OFFSET = re.compile(r"Etc/GMT([+-][1-9]\d?)")
_DEGREES_PER_HOUR = 15


class Location(NamedTuple):
    """What is known of a trap's position. `timezone` is an IANA name."""

    latitude: float | None = None
    longitude: float | None = None
    timezone: str | None = None


def get_zone_name(zone: tzinfo | None) -> str | None:
    """Return the IANA name of `zone`. A fixed offset gets the name of the nearest whole hour."""
    if isinstance(zone, ZoneInfo):
        return zone.key
    offset = zone.utcoffset(None) if zone else None
    return None if offset is None else f"Etc/GMT{-round(offset / timedelta(hours=1)):+}"


class Region(Struct, frozen=True):
    """A union of rectangles, each as (south, north, west, east) in degrees."""

    name: str
    areas: tuple[tuple[float, float, float, float], ...]

    def excludes(self, location: Location) -> bool:
        """Return whether `location` is known to be outside the region, by its position or else its time zone."""
        latitude, longitude = location.latitude, location.longitude
        if latitude is None or longitude is None:
            latitude, longitude = _find_zone_position(location.timezone or "UTC")
        return longitude is not None and not any(
            west <= longitude <= east and (latitude is None or south <= latitude <= north)
            for south, north, west, east in self.areas
        )


REGIONS = {
    region.name.lower().replace(" ", "-"): region
    for region in (
        Region("Europe", ((37, 72, -11, 26), (35.8, 37, -10, -2), (34.5, 37, 12, 27), (41.5, 72, 26, 51))),
        Region("North America", ((24, 72, -170, -52),)),
        Region("Neotropics", ((-56, 24, -118, -34),)),
        Region("Africa", ((-35, 37, -18, 52),)),
        Region("Asia", ((-11, 78, 51, 180), (12, 42, 26, 51))),
        Region("Oceania", ((-48, -10, 112, 180), (-11, 0, 130, 180))),
    )
}


def _find_zone_position(timezone: str) -> tuple[float | None, float | None]:
    """Return the position of the zone's main city. A fixed offset has only a longitude, and UTC has neither."""
    if offset := _FIXED_OFFSET.fullmatch(timezone):
        return None, -_DEGREES_PER_HOUR * int(offset[1])
    directory, zone = files("tzdata.zoneinfo"), re.escape(timezone)
    table = directory.joinpath("zone.tab").read_text(encoding="utf-8")
    if row := re.search(rf"^\w\w\t(\S+)\t{zone}(?:\t|$)", table, re.MULTILINE):
        parts = _ISO_6709.findall(row[1])[0]
        latitude, longitude = (
            int(f"{sign}1") * (int(whole) + int(minutes) / 60) for sign, whole, minutes in (parts[:3], parts[3:])
        )
        return latitude, longitude
    link = re.search(rf"^L (\S+) {zone}$", directory.joinpath("tzdata.zi").read_text(encoding="utf-8"), re.MULTILINE)
    return _find_zone_position(link[1]) if link else (None, None)
