"""The commented configuration that `mothtrap init` writes."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template

from mothtrap.config.loader import parse_config


def render_config_template(trap: str, latitude: float, longitude: float, timezone: str) -> str:
    """Return the template with the site filled in. Raise `InputError` if the result would not load."""
    template = Template(files("mothtrap.config").joinpath("station.toml").read_text(encoding="utf-8"))
    quoted = {"id": json.dumps(trap, ensure_ascii=False), "timezone": json.dumps(timezone, ensure_ascii=False)}
    text = template.substitute(quoted, latitude=latitude, longitude=longitude)
    parse_config(text, Path())
    return text
