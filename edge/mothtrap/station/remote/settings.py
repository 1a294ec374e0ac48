"""Settings that were changed remotely, as overrides of the read-only configuration file."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from msgspec import inspect
from msgspec.structs import replace

from mothtrap.config import Config
from mothtrap.config.loader import override_config
from mothtrap.config.validation_errors import list_keys
from mothtrap.errors import InputError
from mothtrap.station.remote.protocol import Request
from mothtrap.station.remote.state import Override, SettingsTrial, StateFile

SPECIES_LIST_KEY = "model.species_list"

# Identity, credentials, consent and wiring. Every key of a path or a lamp is protected too.
_PROTECTED_PREFIXES = (
    "updates.",
    "modem.",
    "trap.id",
    "trap.published_decimals",
    "broker.password",
    "broker.allow_plaintext_password",
    "power.wake_board",
    "power.monitor",
    "power.voltage_offset_v",
)
_MAX_TRIAL_START_COUNT = 5

log = logging.getLogger(__name__)


def apply_remote_settings(file_config: Config, directory: Path, *, is_station_start: bool = False) -> Config:
    """Return `file_config` with the overrides that are stored in the data `directory`.

    With `is_station_start`, count one start of a change on trial, and revert it if it keeps failing to start.
    """
    state_file = StateFile(directory)
    if is_station_start and (trial := state_file.state.trial):
        with suppress(OSError):
            if trial.start_count < _MAX_TRIAL_START_COUNT:
                state_file.update_state(trial=replace(trial, start_count=trial.start_count + 1))
            else:
                revert_trial(state_file, trial, f"the trap did not reach its broker in {trial.start_count} starts")
    try:
        return _apply_overrides(file_config, state_file.state.overrides, state_file.directory)
    except InputError as error:
        log.warning("The remote settings are ignored, since they conflict with the configuration file: %s", error)
        return file_config


def check_remote_values(values: Mapping[str, Any]) -> None:
    """Raise `InputError` if a key is unknown or may not be changed remotely."""
    key_types = {key: key_type for key, key_type in list_keys(inspect.type_info(Config)) if key.count(".") == 1}
    for key, value in values.items():
        if key not in key_types:
            if key.count(".") == 1:
                override_config(Config(), {key: value}, Path())  # raises, naming a similar key
            raise InputError(f"{key} is not a key that can be changed remotely. Write it as section.key.")
        key_type = key_types[key]
        is_path = isinstance(key_type, inspect.CustomType) and key_type.cls is Path
        is_lamp = isinstance(key_type, inspect.StructType) and key.startswith("lamps.")
        if (is_path or is_lamp or key.startswith(_PROTECTED_PREFIXES)) and (key, value) != (SPECIES_LIST_KEY, None):
            raise InputError(f"{key} can be changed only in the trap's configuration file.")
        if key == "broker.url" and "@" in str(value):
            raise InputError("broker.url must not contain a password or a user name, since requests are not encrypted.")


def merge_values(file_config: Config, state_file: StateFile, values: Mapping[str, Any]) -> dict[str, Override]:
    """Return the stored overrides updated by `values`. Raise `InputError` if the result is invalid."""
    overrides = {key: override for key, override in state_file.state.overrides.items() if key not in values}
    for key, value in values.items():
        if value is not None:
            overrides[key] = Override(value, _digest_file_value(file_config, key))
    _apply_overrides(file_config, overrides, state_file.directory)
    return overrides


def start_trial(state_file: StateFile, request: Request, overrides: dict[str, Override]) -> None:
    """Store `overrides`, to be used from the next start until the trial is confirmed or reverted."""
    state_file.update_state(overrides=overrides, trial=SettingsTrial(request, state_file.state.overrides))


def revert_trial(state_file: StateFile, trial: SettingsTrial, reason: str) -> None:
    """Restore the overrides from before `trial`, and fail its request."""
    detail = f"reverted: {reason}"
    state_file.finish_request(trial.request, detail, is_done=False, overrides=trial.previous_overrides, trial=None)


def _apply_overrides(file_config: Config, overrides: Mapping[str, Override], base_directory: Path) -> Config:
    values = {
        key: override.value
        for key, override in overrides.items()
        if override.file_value_digest == _digest_file_value(file_config, key)
    }
    if not values:
        return file_config
    config = override_config(file_config, values, base_directory)
    config.get_site()
    return config


def _digest_file_value(file_config: Config, key: str) -> str:
    try:
        return hashlib.sha256(str(attrgetter(key)(file_config)).encode()).hexdigest()[:16]
    except AttributeError:  # a key of another software version
        return ""
