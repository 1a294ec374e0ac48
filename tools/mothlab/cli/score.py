"""`mothlab score`."""

import json
from pathlib import Path

import click

from mothlab.evaluation.tracking import TaxonScore
from mothlab.evaluation.tracking_files import score_files


@click.command()
@click.argument("out", type=click.Path(exists=True, path_type=Path))
@click.argument("truth", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
def command(out: Path, truth: Path, as_json: bool) -> None:
    """Score the directory OUT, written by `mothtrap process --boxes`, against the CSV file TRUTH.

    TRUTH has a row for each insect in each frame: file, individual, x, y, width, height, and optionally taxon and
    must_count (0 for a passer-by, which may be counted or not).
    """
    result = score_files(out, truth)
    if as_json:
        taxa = {name: _get_metrics(taxon) for name, taxon in result.taxa.items()}
        summary = {
            "tdr": result.tdr,
            "far": result.far,
            "found": dict(result.matches),
            "missed": result.missed,
            "false_tracks": result.false_tracks,
            "ignored_tracks": result.ignored_tracks,
            "taxa": taxa,
        }
        click.echo(json.dumps(summary | {"pooled": _get_metrics(result.pooled)}, indent=2))
        return
    click.echo(f"TDR {result.tdr:.3f}  ({len(result.matches)} of {len(result.matches) + len(result.missed)} moths)")
    click.echo(f"FAR {result.far:.3f}  ({len(result.false_tracks)} false, {len(result.ignored_tracks)} passers-by)")
    for title, names in (("Missed moths", result.missed), ("False tracks", result.false_tracks)):
        if names:
            click.echo(f"{title}: {', '.join(map(str, names))}")
    if result.taxa:
        click.echo(f"\n{'taxon':32}" + "".join(f"{column:>10}" for column in _get_metrics(result.pooled)))
        for name, taxon in [*result.taxa.items(), ("pooled", result.pooled)]:
            cells = ("-" if value is None else f"{round(value, 2):g}" for value in _get_metrics(taxon).values())
            click.echo(f"{name:32}" + "".join(f"{cell:>10}" for cell in cells))


def _get_metrics(taxon: TaxonScore) -> dict[str, float | None]:
    counts = {"right": taxon.correct_count, "named": taxon.predicted_count, "present": taxon.true_count}
    return {**counts, "precision": taxon.precision, "recall": taxon.recall, "f1": taxon.f1}
