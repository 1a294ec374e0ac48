"""`mothtrap plan`"""

from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

import click
import msgspec

from mothtrap.cli.config_option import config_option, load_effective_config
from mothtrap.config import Config
from mothtrap.errors import InputError
from mothtrap.station.power.battery import CRITICAL_PERCENT
from mothtrap.station.power.energy_model import PlannedNight, get_usable_wh, plan_nights
from mothtrap.station.schedule import Schedule


@click.command()
@config_option
@click.option("--from", "first_night", type=click.DateTime(["%Y-%m-%d"]), help="The first night.  [default: tonight]")
@click.option(
    "--nights", "night_count", type=click.IntRange(1, 3660), default=7, show_default=True, help="The number of nights."
)
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects, one a night.")
def command(config_file: Path, first_night: datetime | None, night_count: int, as_json: bool) -> None:
    """Show when the lamps will be on, and a modelled energy budget against panel and battery."""
    config = load_effective_config(config_file)
    if first_night and not 1900 <= first_night.year <= 2200:
        raise InputError("--from must lie between the years 1900 and 2200.")
    plan = plan_nights(
        config, first_night.date() if first_night else Schedule(config).get_tonight(datetime.now(UTC)), night_count
    )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(plan)))
        return
    has_events = bool(config.events.camera_count)
    click.echo(f"night       lamps, local {'events       ' * has_events}awake h  need Wh  sun Wh  battery")
    for night in plan:
        events = f"{_format_window(night.events_on, night.events_off)}  " * has_events
        click.echo(
            f"{night.night}  {_format_window(night.lamp_on, night.lamp_off)}  {events}{night.awake_hours:7.1f}  "
            f"{night.energy_wh:7.0f}  {night.solar_wh:6.0f}  {night.battery_percent:6.0f}%"
            + "  polar hours"
            * night.polar
        )
    click.echo("\n" + "\n".join(_summarise_budget(config, plan)))


def _format_window(start: datetime | None, end: datetime | None) -> str:
    return f"{start:%H:%M}-{end:%H:%M}" if start and end else "off        "


def _summarise_budget(config: Config, plan: list[PlannedNight]) -> list[str]:
    demand_wh, solar_wh = fmean(night.energy_wh for night in plan), fmean(night.solar_wh for night in plan)
    lines = [
        f"Modelled: {demand_wh:.0f} Wh a day against {solar_wh:.0f} Wh from the panel.",
        f"With no sun, a full battery lasts {get_usable_wh(config) / max(demand_wh, 0.1):.1f} days.",
    ]
    if depleted := next((night for night in plan if night.battery_percent < CRITICAL_PERCENT), None):
        lines.append(f"The battery runs down on {depleted.night}. Fit a larger panel, or set schedule.max_hours.")
    elif solar_wh < demand_wh:
        lines.append("The panel does not keep up. Fit a larger one, or set schedule.max_hours.")
    if not config.power.has_wake_board:
        lines.append("Without a wake board the trap stays on all day.")
    return lines
