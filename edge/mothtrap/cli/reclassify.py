"""The `mothtrap reclassify` command."""

from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from mothtrap.batch.csv_export import write_tables
from mothtrap.batch.output_directory import open_output_directory
from mothtrap.batch.reclassify import reclassify_store
from mothtrap.config import Config, load_config
from mothtrap.errors import InputError
from mothtrap.store.schema import DATABASE_NAME

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--model", type=click.Path(path_type=Path), metavar="BUNDLE", help="A bundle to use instead of the shipped one."
)
@click.option("--species-list", type=_FILE, help="The site's species, one a line. No other species is reported.")
@click.option("--config", "config_file", type=_FILE, help="A trap's configuration. Options take precedence.")
def command(directory: Path, model: Path | None, species_list: Path | None, config_file: Path | None) -> None:
    """Classify the visits in DIR again from their crops, as new revisions. Reviews are kept."""
    if not (directory / DATABASE_NAME).is_file():
        raise InputError(f"{directory} has no {DATABASE_NAME}. Give a trap's data directory, or the --out of process.")
    config = load_config(config_file) if config_file else Config()
    settings = config.model
    settings = replace(settings, bundle=model or settings.bundle, species_list=species_list or settings.species_list)
    report = partial(click.echo, err=True)
    with open_output_directory(directory, config.storage, report) as store:
        summary = reclassify_store(store, replace(config, model=settings), report)
        if (directory / "visits.csv").exists():
            store.read(lambda connection: write_tables(connection, directory))
    ranks = ", ".join(f"{rank} {count}" for rank, count in summary.ranks.most_common())
    click.echo(
        f"Classified {summary.ranks.total()} visits{ranks and f' ({ranks})'}. {summary.renamed_count} have a new taxon."
    )
    if summary.missing_crop_count:
        click.echo(f"{summary.missing_crop_count} visits have no readable crop, and are unchanged.")
    if summary.open_count:
        click.echo(f"{summary.open_count} visits are still open, and are unchanged.")
