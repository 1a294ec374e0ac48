"""The `mothtrap classify` command."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from mothtrap.config.times import parse_timezone
from mothtrap.errors import MothtrapError
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.region import Location
from mothtrap.io.csv_tables import print_csv
from mothtrap.io.images import IMAGE_SUFFIXES, UnreadableImageError, read_image
from mothtrap.io.progress import track_progress

_COLUMNS = ("file", "taxon", "rank", "confidence", "best_species", "order", "family")


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=click.Path())
@click.option(
    "--model", type=click.Path(path_type=Path), metavar="BUNDLE", help="A bundle to use instead of the shipped one."
)
@click.option("--species-list", type=click.Path(path_type=Path), help="The species at this site, one a line.")
@click.option("--timezone", metavar="ZONE", help="Where the images were taken, such as America/New_York.")
def command(images: tuple[str, ...], model: Path | None, species_list: Path | None, timezone: str | None) -> None:
    """Classify the insect in each crop or photo, and print CSV. A directory stands for all its images.

    An unreadable file is reported on stderr, the others are still classified, and the exit status is 1.
    """
    classifier = MothClassifier(model, species_list, Location(timezone=timezone and parse_timezone(timezone).key))
    for notice in classifier.notices:
        click.echo(notice, err=True)
    files = [file for image in images for file in _list_images(image)]
    unreadable_files = []

    def generate_rows() -> Iterator[tuple[str, ...]]:
        for file in files if sys.stdout.isatty() else track_progress(files, "Classifying"):
            try:
                identification = classifier.classify(read_image(Path(file)))
            except UnreadableImageError as error:
                click.echo(f"Skipped {error}", err=True)
                unreadable_files.append(file)
            else:
                printable = click.format_filename(file)
                yield (
                    printable,
                    identification.taxon,
                    identification.rank,
                    f"{identification.confidence:.3f}",
                    identification.best_species,
                    identification.order or "",
                    identification.family or "",
                )

    print_csv(sys.stdout, _COLUMNS, generate_rows())
    if unreadable_files:
        raise MothtrapError(f"{len(unreadable_files)} of {len(files)} files could not be read.")


def _list_images(argument: str) -> list[str]:
    """Expand a directory to its images. A file path is returned as typed, so that callers can match rows."""
    if not Path(argument).is_dir():
        return [argument]
    paths = sorted(Path(argument).rglob("[!.]*"))
    if images := [str(path) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]:
        return images
    raise MothtrapError(f"The directory {argument} contains no images.")
