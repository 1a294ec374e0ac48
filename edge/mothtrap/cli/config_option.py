"""The --config option of the commands that concern one live trap."""

from pathlib import Path

import click

from mothtrap.config import Config, load_config

INSTALLED_CONFIG = Path("/etc/mothtrap/trap.toml")

config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(dir_okay=False, path_type=Path),
    default=INSTALLED_CONFIG,
    show_default=True,
    help="The trap's configuration, from `mothtrap init`.",
)


def load_effective_config(config_file: Path) -> Config:
    """Return the configuration that the trap runs with: `config_file`, and the remote settings that it accepted."""
    config = load_config(config_file)
    if not config.updates.public_keys:
        return config
    from mothtrap.station.remote.settings import apply_remote_settings
    from mothtrap.station.status_file import get_data_directory

    return apply_remote_settings(config, get_data_directory(config))
