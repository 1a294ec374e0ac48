"""`mothlab bench`."""

import json
import os
from pathlib import Path

import click
from rich.console import Console
from rich.table import Column, Table

from mothlab.bench.harness import ONE_THREAD, BenchmarkResult
from mothlab.bench.registry import MODULE_BY_AREA, run_area


@click.command()
@click.argument("areas", metavar="[AREA]...", nargs=-1, type=click.Choice(MODULE_BY_AREA))
@click.option("--full/--quick", help="Measure at the sizes that the docs quote, which takes minutes.  [default: quick]")
@click.option(
    "--data",
    envvar="MOTHTRAP_DATA",
    show_envvar=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory of real frames, photos and recordings.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list instead of the tables.")
def command(areas: tuple[str, ...], full: bool, data: Path | None, as_json: bool) -> None:
    """Benchmark the product against baselines, in CPU time on one thread. The areas are: {areas}."""
    os.environ.update(ONE_THREAD)  # before an area imports NumPy
    rows = []
    for area in areas or MODULE_BY_AREA:
        results = list(run_area(area, full, data))
        rows += [_build_json_row(area, result) for result in results]
        if not as_json:
            console = Console(markup=False, highlight=False)
            console.width = console.width if console.is_terminal else 200
            console.print(_build_table(area, results), "")
    if as_json:
        click.echo(json.dumps(rows, indent=2, default=lambda scalar: scalar.item()))


command.help = str(command.help).format(areas=", ".join(MODULE_BY_AREA))


def _build_json_row(area: str, result: BenchmarkResult) -> dict[str, object]:
    return {
        "area": area,
        "name": result.name,
        "ours": result.value,
        "unit": result.unit,
        "peer": result.baseline,
        "peer_name": result.baseline_name,
        "at_least": result.min_target,
        "at_most": result.max_target,
        "note": result.note,
        "peer_is_floor": result.baseline_is_lower_bound,
        "ratio": result.ratio,
        "met": result.meets_target,
    }


def _build_table(area: str, results: list[BenchmarkResult]) -> Table:
    value, baseline, ratio, target = (
        Column(name, justify="right") for name in ("mothtrap", "baseline", "ratio", "target")
    )
    table = Table(area, value, baseline, "", ratio, target, "", "", box=None, pad_edge=False)
    for result in results:
        kind = "the cost" if result.is_cost else "faster" if result.unit == "s" else "better"
        bounds = (">=", result.min_target), ("<=", result.max_target)
        table.add_row(
            result.name,
            _format_quantity(result.value, result.unit),
            _format_quantity(result.baseline, result.unit),
            result.baseline_name,
            "" if result.ratio is None else f"{result.ratio:.2f}x {kind}",
            " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None),
            {None: "", True: "met", False: "MISSED"}[result.meets_target],
            result.note,
        )
    return table


def _format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "us")
    return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"
