"""Read and validate the TOML configuration file."""

import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from mothtrap.config.sections import Config
from mothtrap.config.times import TimeOfDay, parse_timezone
from mothtrap.config.validation_errors import format_syntax_error, format_validation_error
from mothtrap.errors import InputError

_MAX_CHARACTERS = 1_000_000


def load_config(path: Path | str) -> Config:
    """Read the configuration at `path`. Relative paths in it resolve against its directory.

    Raise `InputError`, naming the key and the fix, if the file is unreadable or invalid.
    """
    path = Path(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"the file has over {_MAX_CHARACTERS:,} characters, the limit for a configuration.")
        return parse_config(text, path.absolute().parent)
    except PermissionError:
        raise InputError(f"Permission denied: {path} can contain a password. Try again with sudo.") from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. `mothtrap init` writes a configuration.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_config(text: str, base_directory: Path) -> Config:
    """Parse TOML `text`, resolving relative paths against `base_directory`. Raise `InputError` if it is invalid."""
    try:
        return _convert_sections(tomllib.loads(text), base_directory)
    except tomllib.TOMLDecodeError as error:
        raise InputError(format_syntax_error(error, text)) from None
    except RecursionError:
        raise InputError("brackets are nested too deeply.") from None


def override_config(config: Config, values: Mapping[str, object], base_directory: Path) -> Config:
    """Return `config` with `values`, keyed like "schedule.end" and validated as in a file."""
    sections = {name: msgspec.structs.asdict(section) for name, section in msgspec.structs.asdict(config).items()}
    for dotted_key, value in values.items():
        section_name, _, key = dotted_key.partition(".")
        sections.setdefault(section_name, {})[key] = value
    return _convert_sections(sections, base_directory)


def _convert_sections(sections: Mapping[str, object], base_directory: Path) -> Config:
    try:
        return msgspec.convert(sections, Config, dec_hook=partial(_decode_value, base_directory))
    except msgspec.ValidationError as error:
        raise InputError(format_validation_error(error, Config)) from None


def _decode_value(base_directory: Path, value_type: type, value: object) -> object:
    if isinstance(value, value_type):
        return value
    if value_type is TimeOfDay:
        return TimeOfDay.parse(value)
    if not isinstance(value, str):
        raise ValueError("Expected text in quotes")
    if value_type is ZoneInfo:
        return parse_timezone(value)
    try:
        return base_directory / Path(value).expanduser()
    except RuntimeError:
        raise ValueError(f"{value!r} begins in the home directory of an unknown user. Use ~/ for your own") from None
