"""The `mothlab simulate` command."""

from pathlib import Path

import click

from mothlab.datasets.simulated_flights import write_training_flights
from mothtrap.errors import InputError


@click.command(context_settings={"show_default": True})
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new directory.")
@click.option("--flights", type=click.IntRange(1), default=9000, help="Insects. Each takes about 150 kB.")
@click.option("--seed", type=click.IntRange(0), default=0)
def command(out: Path, flights: int, seed: int) -> None:
    """Simulate and track insects of six groups, decoys and non-insects, for mothlab train --kind flights."""
    if out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose a new directory.")
    click.echo(f"Wrote {write_training_flights(out, flights, seed)} segments and labels.csv to {out}.")
