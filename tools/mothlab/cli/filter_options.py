"""The options that select traps and nights, which `export` and `report` share."""

from collections.abc import Callable
from datetime import date
from functools import wraps
from typing import Any

import click

from mothlab.fleet.selection import RecordFilter


def add_filter_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which receives them as `record_filter`."""

    @click.option("--trap", "traps", multiple=True, help="Only this trap. Repeat it for several.")
    @click.option("--from", "first_night", type=date.fromisoformat, metavar="YYYY-MM-DD", help="The first night.")
    @click.option("--to", "last_night", type=date.fromisoformat, metavar="YYYY-MM-DD", help="The last night.")
    @click.option("--year", type=click.IntRange(1, 9999), metavar="YEAR", help="Only the nights of this calendar year.")
    @wraps(function)
    def run_command(
        traps: tuple[str, ...], first_night: date | None, last_night: date | None, year: int | None, **options: Any
    ) -> None:
        if year and (first_night or last_night):
            raise click.UsageError("Pass either --year, or --from and --to.")
        if year:
            first_night, last_night = date(year, 1, 1), date(year, 12, 31)
        function(record_filter=RecordFilter(traps, first_night, last_night), **options)

    return run_command
