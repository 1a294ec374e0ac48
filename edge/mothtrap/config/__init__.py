"""The TOML configuration: one settings struct for each section, and the loader."""

from mothtrap.config.loader import load_config, parse_config
from mothtrap.config.sections import Config, Site

__all__ = ["Config", "Site", "load_config", "parse_config"]
