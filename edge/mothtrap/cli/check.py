"""`mothtrap check`"""

from pathlib import Path

import click

from mothtrap.cli.config_option import config_option, load_effective_config
from mothtrap.errors import InputError
from mothtrap.hardware.host import RaspberryPi
from mothtrap.station.self_test import SelfTest
from mothtrap.station.status_file import get_data_directory, lock_data_directory

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


@click.command()
@config_option
@click.option(
    "--preview",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to save the camera's image.  [default: preview.jpg in the data directory]",
)
@click.option("--trust-clock", is_flag=True, help="The system's time is correct: set the wake board's clock from it.")
def command(config_file: Path, preview: Path | None, trust_clock: bool) -> None:
    """Test every component of the trap, and save a preview image. The lamps switch on briefly."""
    config, host = load_effective_config(config_file), RaspberryPi()
    directory = get_data_directory(config)
    self_test = SelfTest(config, host, directory, (preview or directory / "preview.jpg").absolute())
    failed = []
    with lock_data_directory(directory):
        if trust_clock:
            if not config.power.has_wake_board:
                raise InputError("--trust-clock needs a wake board, since a Pi has no clock of its own.")
            self_test.power.set_trusted_time(host.get_system_time())
        for component, status, detail in self_test.run_checks():
            click.echo(f"{click.style(status.ljust(8), fg=_COLOURS[status])} {component:8} {detail}")
            failed += [component] * (status == "failed")
    if failed:
        raise click.ClickException(f"The trap is not ready: {', '.join(failed)}.")
