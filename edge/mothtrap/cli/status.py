"""`mothtrap status`"""

from pathlib import Path

import click
import msgspec

from mothtrap.cli.config_option import config_option
from mothtrap.config import load_config
from mothtrap.errors import MothtrapError
from mothtrap.io.file_lock import is_locked
from mothtrap.station.status_file import StationStatus, get_data_directory, read_status


@click.command()
@config_option
@click.option(
    "--folder", "directory", type=click.Path(path_type=Path), help="A data directory, instead of the configured one."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(config_file: Path, directory: Path | None, as_json: bool) -> None:
    """Show the trap's current state. The exit status is 3 if it is not running."""
    directory = directory or get_data_directory(load_config(config_file))
    is_running, status = is_locked(directory), read_status(directory)
    if status is None:
        raise MothtrapError(
            "The trap is starting." if is_running else f"No trap has run in {directory}. See `mothtrap run`."
        )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode({"running": is_running} | msgspec.structs.asdict(status))))
    else:
        click.echo("\n".join(_format_status(status, is_running)))
    raise SystemExit(0 if is_running else 3)


def _format_status(status: StationStatus, is_running: bool) -> list[str]:
    health, counts = status.health, status.counts
    activity = status.activity + (f" until {status.until:%Y-%m-%d %H:%M}" if status.until else "")
    taxa = ", ".join(f"{taxon.count} {taxon.taxon}" for taxon in counts.counts[:5]) if counts else ""
    broker = {None: "none is set", True: "connected", False: "not connected"}[status.broker_connected]
    rows = {
        "as of": f"{health.time:%Y-%m-%d %H:%M:%S}" + ("" if health.clock_trusted else " (untrusted clock)"),
        "lamps": is_running and ("on" if status.lamps_on else "off"),
        "night": counts
        and f"{counts.night}: {sum(taxon.count for taxon in counts.counts)} visits, {counts.flights} flights",
        "most": taxa,
        "camera": health.frames_per_s
        and f"{health.frames_per_s:.2g} frames/s" + ", needs cleaning" * health.needs_cleaning,
        "battery": health.battery_v and f"{health.battery_v:.2f} V, about {health.battery_percent:.0f}%",
        "heat": health.temperature_c and f"{health.temperature_c:.0f} C",
        "disk": f"{health.disk_free_mb:.0f} MB free",
        "broker": f"{broker}; {health.backlog} messages queued",
        "model": status.model,
    }
    headline = (
        f"{health.trap} is {activity}." if is_running else f"{health.trap} is not running. It was last {activity}."
    )
    details = [f"  {name:8} {value}" for name, value in rows.items() if value]
    return [headline, *details, *(f"  warning  {warning}" for warning in health.warnings)]
