"""`mothlab report`."""

import re
from contextlib import suppress
from datetime import time
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from mothlab.cli.filter_options import add_filter_options
from mothlab.fleet.selection import RecordFilter
from mothlab.report.document import write_report
from mothlab.report.samples import SampleOptions
from mothlab.report.weather import UNITS, read_weather
from mothtrap.config.times import parse_timezone


def _parse_hours(text: str) -> tuple[time, time]:
    if match := re.fullmatch(r"(\d\d?)(?:[:.](\d\d))? ?- ?(\d\d?)(?:[:.](\d\d))?", text.strip()):
        on_hour, on_minute, off_hour, off_minute = (int(part or 0) for part in match.groups())
        with suppress(ValueError):
            on, off = time(on_hour, on_minute), time(off_hour, off_minute)
            if (on.hour < 12, on) < (off.hour < 12, off):
                return on, off
    raise ValueError("give local times between one noon and the next, such as 21:00-05:00")


@click.command()
@click.argument("source", metavar="DIR_OR_DB", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", "output_path", default="report.html", show_default=True, type=click.Path(dir_okay=False, path_type=Path)
)
@click.option("--title", default="Moth trap report")
@click.option(
    "--weather",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV file with time, temperature, humidity and wind.",
)
@click.option("--weather-timezone", type=parse_timezone, metavar="ZONE", help="Of its times, if not the trap's own.")
@click.option("--day-first/--month-first", default=None, help="How to read its dates, if they are like 01/02/2025.")
@click.option(
    "--trapping-hours", type=_parse_hours, metavar="21:00-05:00", help="The effort of nights that record none."
)
@click.option("--include-duty-cycled", is_flag=True, help="Keep the nights on which the lamp was saving power.")
@add_filter_options
def command(
    source: Path,
    output_path: Path,
    title: str,
    weather: Path | None,
    weather_timezone: ZoneInfo | None,
    day_first: bool | None,
    trapping_hours: tuple[time, time] | None,
    include_duty_cycled: bool,
    record_filter: RecordFilter,
) -> None:
    """Write a season's abundance, activity and response to the weather as one HTML file."""
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("name an .html file", param_hint="--out")
    readings = read_weather(weather, weather_timezone, day_first) if weather else None
    models = write_report(
        source, output_path, title, SampleOptions(include_duty_cycled, trapping_hours, record_filter), readings
    )
    for _, *fits in models[:1]:
        for label, fit in zip(("Linear model", "Negative binomial"), fits, strict=True):
            if isinstance(fit, str):
                click.echo(f"{label}: not fitted. {fit}")
            else:
                effects = ", ".join(
                    f"{name} {effect.percentages[0]:+.1f}% per {UNITS[name]}" for name, effect in fit.effects.items()
                )
                click.echo(f"{label}, all insects, {fit.trap_night_count} trap-nights: {effects}")
    click.echo(f"Wrote {output_path}")
