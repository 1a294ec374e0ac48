"""A trap's configuration, and a simulated world to run it in."""

import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from mothtrap.config import parse_config

SITE = {"id": "meadow", "latitude": 56.1712, "longitude": 10.2049, "timezone": "Europe/Copenhagen"}
NOON = datetime(2027, 8, 1, 10, tzinfo=UTC)
REFERENCE_BUILD = tomllib.loads(
    """
    schedule = { start = "21:00", end = "05:00" }
    lamps = { uv = { pin = 23 }, ring_light = { pin = 25, active_high = false }, type = "UV LED" }
    power = { wake_board = "witty-pi-4" }
    """
)


def make_config_text(**tables):
    """Return the reference build's TOML, overridden by `tables`. None removes a key."""
    base = REFERENCE_BUILD | {"trap": SITE}
    lines = []
    for name in base | tables:
        keys = base.get(name, {}) | tables.get(name, {})
        lines += [f"[{name}]", *(f"{key} = {_format_toml(value)}" for key, value in keys.items() if value is not None)]
    return "\n".join(lines)


def make_config(**tables):
    return parse_config(make_config_text(**tables), Path())


def make_world(directory, config=None, *, start=NOON, hours=24, seed=0, faults=False):
    from mothtrap.simulation.hardware.world import World

    directory.mkdir(exist_ok=True)
    return World.create(config or make_config(), directory, start, start + timedelta(hours=hours), seed, faults)


def _format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml(inner)}" for key, inner in value.items()) + "}"
    return msgspec.json.encode(value).decode()
