"""`mothtrap demo`."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click
from rich.console import Console
from rich.table import Column, Table

from mothtrap.cli.summary import print_counts, print_diagnostics


@click.command()
@click.option(
    "--out",
    metavar="DIR",
    default="demo-results",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for the results.",
)
def command(out: Path) -> None:
    """Count a simulated night with the real pipeline and model. It needs no hardware, data or network."""
    from mothtrap.simulation.demo import PLAN, run_demo

    click.echo(f"Simulating {PLAN.moth_count} drawn moths, with fliers, stains and changes of light.")
    demo = run_demo(out)
    numbers = (Column(name, justify="right") for name in ("frames", "length, mm"))
    table = Table("visit", "arrived", "left", *numbers, "taxon", box=None, pad_edge=False)
    for visit in demo.visits:
        times = (f"{time:%H:%M:%S}" for time in (visit.start, visit.end))
        table.add_row(visit.id[:4], *times, str(visit.frames), str(visit.length_mm or ""), visit.taxon)
    Console(markup=False, highlight=False).print(table)
    print_counts(demo.summary)
    print_diagnostics(demo.summary, out)
    click.echo("The moths are drawings of real species. The models were not trained on them.")
    click.echo(f"An image of the sheet is in {click.format_filename(demo.image_path)}. To open the results in a page:")
    mothlab = Path(sys.executable).with_name("mothlab")
    program = "mothlab" if shutil.which("mothlab") == str(mothlab) else os.path.relpath(mothlab)
    click.echo(f"    {shlex.join([program, 'serve', str(out)])}")
