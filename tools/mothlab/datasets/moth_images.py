"""Reads labelled images from a directory per class, a labels CSV, or a trap's reviewed crops."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mothlab.datasets.examples import Example
from mothlab.datasets.taxonomy import NOT_AN_INSECT, LabelParser, normalise_name
from mothlab.datasets.time_parsing import infer_day_first, parse_date_or_time
from mothlab.fleet.database import has_database
from mothlab.fleet.reviews import list_reviewed_crops
from mothtrap.errors import InputError
from mothtrap.inference.taxonomy import Label
from mothtrap.io.csv_tables import CsvRow, read_csv
from mothtrap.io.images import IMAGE_SUFFIXES

_COLUMN_ALIASES = {
    **dict.fromkeys(["label", "taxon", "class", "scientific_name", "scientificname"], "species"),
    **dict.fromkeys(["path", "image", "filename", "file_name"], "file"),
    "night": "date",
}
_DATE_IN_NAME = re.compile(r"(?<!\d)(20\d\d)[-_]?(0[1-9]|1[0-2])[-_]?(0[1-9]|[12]\d|3[01])")
_MIN_DATE_COUNT = 10


class _LabelledImage(NamedTuple):
    path: Path
    name: str
    date: str
    individual: str
    family: str = ""
    order: str = ""


def read_image_dataset(source: Path, known: Sequence[Label], *, skip_unlabelled: bool = False) -> list[Example]:
    """Read the examples in `source`, grouped by date if it has enough dates and otherwise by individual."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if has_database(source):
        images = list(_read_reviewed_crops(source))
    else:
        images = list(
            _read_class_directories(source) if source.is_dir() else _read_label_table(source, skip_unlabelled)
        )
    if not images:
        raise InputError(
            f"{source} holds no labelled images. Expected a subdirectory per class, a CSV file with the "
            "columns file and species, or a trap's results with reviewed visits."
        )
    labels = _parse_labels(images, LabelParser(known), source)
    by_date = len({image.date for image in images} - {""}) >= _MIN_DATE_COUNT
    return [
        Example(image.path, labels[normalise_name(image.name)], image.date if by_date else image.individual)
        for image in images
    ]


def check_class_directories(source: Path, examples: Sequence[Example]) -> None:
    """Raise `InputError` if a sibling of the class directories that `examples` came from has no images."""
    if source.is_dir() and not has_database(source):
        root = _find_class_root(source)
        used = {example.path.relative_to(root).parts[0] for example in examples if example.path}
        classes = {entry.name for entry in root.iterdir() if entry.is_dir() and not _is_hidden(entry.name)}
        if empty := sorted(classes - used):
            raise InputError(f"These classes in {source} have no images: {', '.join(empty)}.")


def _find_class_root(directory: Path) -> Path:
    """An archive that is unpacked under its own name nests the classes one level deeper."""
    inner = directory / directory.resolve().name
    return inner if inner.is_dir() and not any(map(_is_image, inner.iterdir())) else directory


def _parse_labels(images: list[_LabelledImage], parser: LabelParser, source: Path) -> dict[str, Label]:
    """A class's family and order need be given on only one of its rows."""
    stated: dict[str, tuple[set[str], set[str]]] = {}
    for image in images:
        families, orders = stated.setdefault(normalise_name(image.name), (set(), set()))
        families.add(normalise_name(image.family))
        orders.add(normalise_name(image.order))
    for name, ranks in stated.items():
        for taxa in ranks:
            if len(taxa - {""}) > 1:
                raise InputError(f"{source} puts {name} in both {' and '.join(sorted(taxa - {''}))}.")
    return {name: parser.parse(name, max(families), max(orders)) for name, (families, orders) in stated.items()}


def _read_reviewed_crops(results: Path) -> Iterator[_LabelledImage]:
    for crop in list_reviewed_crops(results):
        yield _LabelledImage(
            crop.path, crop.taxon or NOT_AN_INSECT, str(crop.night or ""), f"{crop.trap}/{crop.visit_id}"
        )


def _read_class_directories(directory: Path) -> Iterator[_LabelledImage]:
    """A subdirectory of a class directory is one individual."""
    directory = _find_class_root(directory)
    for class_directory in sorted(entry for entry in directory.iterdir() if entry.is_dir()):
        for path in sorted(filter(_is_image, class_directory.rglob("*"))):
            parts = path.relative_to(directory).parts
            if not any(map(_is_hidden, parts)):
                yield _LabelledImage(path, parts[0], parse_date_in_name(path), "/".join(parts[:2]))


def parse_date_in_name(path: Path) -> str:
    """Return the ISO date in the file name, or an empty string."""
    date = _DATE_IN_NAME.search(path.stem)
    return "-".join(date.groups()) if date else ""


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _read_label_table(table: Path, skip_unlabelled: bool) -> Iterator[_LabelledImage]:
    names: dict[Path, str] = {}
    rows = list(read_csv(table, ["file", "species"], _COLUMN_ALIASES))
    day_first = infer_day_first(row.get_text("date") for row in rows)
    for row in rows:
        path, name = table.parent / row.get_text("file").replace("\\", "/"), row.get_text("species")
        if skip_unlabelled and not name:
            continue
        if not path.is_file():
            raise row.create_error("file", f"is not a file (looked for {path})")
        if not normalise_name(name):
            raise row.create_error("species", "is empty")
        if path in names:
            if names[path] != normalise_name(name):
                raise row.create_error("file", f"was already labelled {names[path]}")
            continue
        names[path] = normalise_name(name)
        date = _parse_date(row, day_first)
        individual = f"{normalise_name(name)}/{_get_cell(row, 'individual') or date or path.name}"
        yield _LabelledImage(path, name, date, individual, _get_cell(row, "family"), _get_cell(row, "order"))


def _get_cell(row: CsvRow, column: str) -> str:
    """Return the cell's text, or an empty string for a missing-value marker."""
    return "" if row.get_text(column).upper() in ("NA", "N/A", "-", "?") else row.get_text(column).rstrip(".")


def _parse_date(row: CsvRow, day_first: bool | None) -> str:
    """Return the date in ISO format, since a bundle stores its held-out dates as text."""
    if not (text := _get_cell(row, "date")):
        return ""
    if day_first is None and infer_day_first([text]) is None:
        raise row.create_error("date", "could be read in two ways: write it as 2017-08-25")
    try:
        return f"{parse_date_or_time(text, bool(day_first)):%Y-%m-%d}"
    except ValueError:
        raise row.create_error("date", "is not a date: write it as 2017-08-25") from None
