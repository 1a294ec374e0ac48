"""`mothlab export`."""

from dataclasses import replace
from pathlib import Path

import click

from mothlab.cli.filter_options import add_filter_options
from mothlab.export import FORMATS, ExportOptions, export_records
from mothlab.export.camtrap_dp import SAMPLING_DESIGNS
from mothlab.export.publication import PublicationDetails
from mothlab.fleet.selection import RecordFilter


@click.command()
@click.argument("source", metavar="DIR_OR_DB", type=click.Path(exists=True, path_type=Path))
@click.option("--format", "export_format", required=True, type=click.Choice(FORMATS))
@click.option(
    "--out",
    "output_path",
    required=True,
    type=click.Path(path_type=Path),
    help="A directory, or a .zip file (always for dwca).",
)
@click.option("--title", help="The data set's title.")
@click.option("--contact", metavar="NAME", help="A name, or 'Name <address>'.")
@click.option("--licence", "--license", metavar="ID", help="Such as CC-BY-4.0.")
@click.option(
    "--position",
    "positions",
    multiple=True,
    metavar="TRAP LAT LON",
    type=(str, click.FloatRange(-90, 90), click.FloatRange(-180, 180)),
    help="Where a trap stood, instead of what it reported. Repeat it for each trap.",
)
@click.option("--sampling-design", type=click.Choice(SAMPLING_DESIGNS), default="opportunistic", show_default=True)
@click.option("--media", "include_media", is_flag=True, help="Include the crops in a camtrap-dp package.")
@click.option("--taxon", "taxa", multiple=True, help="Only this taxon and those below it. Repeat it for several.")
@click.option(
    "--min-confidence", type=click.FloatRange(0, 1), help="Leave out unreviewed records of lower probability."
)
@click.option("--reviewed-only", is_flag=True, help="Only records that a person has reviewed.")
@add_filter_options
def command(
    source: Path,
    export_format: str,
    output_path: Path,
    title: str | None,
    contact: str | None,
    licence: str | None,
    positions: tuple[tuple[str, float, float], ...],
    sampling_design: str,
    include_media: bool,
    taxa: tuple[str, ...],
    min_confidence: float | None,
    reviewed_only: bool,
    record_filter: RecordFilter,
) -> None:
    """Write a collector's database, a `process` directory or a card as Camtrap DP, Darwin Core or CSV."""
    if include_media and export_format != "camtrap-dp":
        raise click.UsageError("--media applies only to --format camtrap-dp.")
    trap_positions = {trap: (latitude, longitude) for trap, latitude, longitude in positions}
    details = PublicationDetails(title, contact, licence, sampling_design, trap_positions)
    record_filter = replace(record_filter, taxa=taxa, min_confidence=min_confidence, reviewed_only=reviewed_only)
    for note in export_records(
        source, output_path, ExportOptions(export_format, details, record_filter, include_media)
    ):
        click.echo(note, err=True)
    click.echo(f"Wrote {output_path}")
