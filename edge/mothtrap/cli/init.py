"""`mothtrap init`"""

from datetime import UTC, datetime
from pathlib import Path

import click

from mothtrap.config import parse_config
from mothtrap.config.template import render_config_template
from mothtrap.errors import InputError
from mothtrap.io.atomic_write import write_atomically
from mothtrap.station.sun import compute_solar_noon


def _parse_degrees(text: str) -> float:
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"{text!r} is not in decimal degrees, such as 56.17 or -3.2.") from None


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--trap", required=True, metavar="ID", help="Its name in topics and records, such as meadow-1.")
@click.option("--latitude", required=True, type=_parse_degrees, metavar="DEGREES", help="South is negative.")
@click.option("--longitude", required=True, type=_parse_degrees, metavar="DEGREES", help="West is negative.")
@click.option("--timezone", required=True, metavar="ZONE", help="Such as Europe/Copenhagen.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(file: Path, trap: str, latitude: float, longitude: float, timezone: str, force: bool) -> None:
    """Write a trap's configuration to FILE, with every key explained."""
    text = render_config_template(trap, latitude, longitude, timezone)
    if file.exists() and not force:
        raise InputError(f"{file} exists already. Edit it, or replace it with --force.")
    with write_atomically(file) as temp_path:
        temp_path.write_text(text, encoding="utf-8")
    click.echo(f"Wrote {file}. Adapt it to your camera, lamps and battery, then run: mothtrap plan --config {file}")
    site = parse_config(text, file.parent).get_site()
    noon = compute_solar_noon(site, datetime.now(UTC).date()).astimezone(site.zone)
    if not 10 <= noon.hour < 15:
        click.echo(
            f"Solar noon at that position is at {noon:%H:%M}. Check the longitude's sign and the time zone.", err=True
        )
