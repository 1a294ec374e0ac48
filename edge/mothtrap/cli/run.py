"""`mothtrap run`"""

import logging
import signal
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import click
from msgspec.structs import replace

from mothtrap.cli.config_option import config_option
from mothtrap.config import Config, load_config, parse_config
from mothtrap.config.template import render_config_template
from mothtrap.errors import InputError
from mothtrap.hardware.host import Host, RaspberryPi
from mothtrap.station.status_file import get_data_directory, lock_data_directory

_SIMULATION_DIRECTORY = Path("simulated-season")
_SIMULATION_OPTIONS = ("out", "first", "nights", "seed", "faults", "broker")


@click.command()
@config_option
@click.option("--lamps-off", is_flag=True, help="Only switch the lamps off, as systemd does after every exit.")
@click.option(
    "--set-clock", is_flag=True, help="Only set the system clock from the wake board, as systemd does at boot."
)
@click.option("--simulate", is_flag=True, help="Run a season on simulated hardware. It needs no configuration.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=_SIMULATION_DIRECTORY,
    show_default=True,
    help="The data directory.",
)
@click.option("--from", "first", type=click.DateTime(["%Y-%m-%d"]), help="The first night.  [default: 1 June]")
@click.option("--nights", type=click.IntRange(1, 3660), default=7, show_default=True, help="The number of nights.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--faults", is_flag=True, help="Add camera hangs, full disks, heat, clock jumps and I2C errors.")
@click.option("--broker", metavar="URL", help="Publish the simulation here, in place of the configured broker.")
@click.pass_context
def command(
    context: click.Context,
    config_file: Path,
    lamps_off: bool,
    set_clock: bool,
    simulate: bool,
    out: Path,
    first: datetime | None,
    nights: int,
    seed: int,
    faults: bool,
    broker: str | None,
) -> None:
    """Run the trap until it is stopped. The options after --simulate apply only to that.

    A simulation that is stopped or killed resumes when it is run again with the same --out.
    """
    explicit_options = {
        name for name in context.params if context.get_parameter_source(name) != click.ParameterSource.DEFAULT
    }
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if not simulate:
        if explicit_options.intersection(_SIMULATION_OPTIONS):
            raise click.UsageError("--out, --from, --nights, --seed, --faults and --broker need --simulate.")
        config = load_config(config_file)
        if set_clock:
            return _set_system_clock(config)
        return _switch_lamps_off(config, RaspberryPi()) if lamps_off else _run_trap(config)

    from mothtrap.simulation.hardware import season
    from mothtrap.simulation.hardware.host import SimulatedPi

    example = render_config_template("example", 56.2, 10.2, "Europe/Copenhagen")
    config = season.create_simulation_config(
        load_config(config_file) if "config_file" in explicit_options else parse_config(example, Path())
    )
    if broker:
        config = replace(config, broker=type(config.broker)(url=broker))
    first = first or datetime(datetime.now(UTC).year, 6, 1, tzinfo=UTC)
    if not 2001 <= first.year <= 2080:
        raise InputError("--from must lie between the years 2001 and 2080, which the wake board's clock can hold.")
    with lock_data_directory(out):
        world = season.open_world(config, out.absolute(), first.date(), nights, seed, faults)
        if lamps_off:
            return _switch_lamps_off(config, SimulatedPi(world))
        if world.has_ended:
            raise InputError(f"The season in {out} has ended. Delete that directory, or give another with --out.")
        season.run_season(world, _install_stop_handlers())
    return click.echo(f"The simulated records are in {out}. To see them: mothlab serve {out}")


def _run_trap(config: Config) -> None:
    from mothtrap.station.main_loop import run_station

    config.get_site()
    with lock_data_directory(get_data_directory(config)):
        run_station(config, RaspberryPi(), get_data_directory(config), _install_stop_handlers())


def _set_system_clock(config: Config) -> None:
    from mothtrap.station.power.controller import PowerController

    PowerController(config.power, RaspberryPi()).restore_system_time()


def _switch_lamps_off(config: Config, host: Host) -> None:
    from mothtrap.hardware.lamps import Lamps

    with Lamps(config.lamps, host):
        pass


def _install_stop_handlers() -> Callable[[], bool]:
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: stop.set())
    return stop.is_set
