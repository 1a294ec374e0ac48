"""Finds labelled flights in a trap's reviews, a labels CSV, a directory per group, or the paper's whole tracks."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mothlab.datasets import paper_flights as paper
from mothlab.datasets.files import list_visible_files
from mothlab.datasets.flight_segments import (
    FILE_ALIASES,
    LABELS_FILE,
    SUFFIXES,
    MetadataIndex,
    is_events_file,
    parse_metadata,
    resolve_file_column,
)
from mothlab.fleet.database import has_database
from mothlab.fleet.reviews import list_reviewed_flights
from mothtrap.errors import InputError
from mothtrap.inference.taxonomy import Label
from mothtrap.inference.wingbeat_ranges import WINGBEAT_RANGES_HZ
from mothtrap.io.csv_tables import read_csv
from mothtrap.records.visit import UNKNOWN

NON_INSECT = "not an insect"

_ALIASES = FILE_ALIASES | dict.fromkeys(["label", "group", "class", "taxon"], "species")


class LabelledTrack(NamedTuple):
    """An event file, its label as typed, and the individual that it shows."""

    path: Path
    name: str
    individual: str


def resolve_label(text: str, known_labels: Sequence[Label]) -> Label:
    """Return the label for `text`, ignoring case and separators. `unknown` and `NON_INSECT` are not groups."""
    name = " ".join(text.replace("_", " ").split()).lower()
    if name == UNKNOWN:
        return Label(UNKNOWN, role="decoy")
    if name == NON_INSECT:
        return Label(NON_INSECT, role="mark")
    default_labels = [Label(group, species=group) for group in WINGBEAT_RANGES_HZ]
    return {_normalise_name(label.name): label for label in (*default_labels, *known_labels)}.get(
        _normalise_name(name), Label(name, species=name)
    )


def _normalise_name(name: str) -> str:
    return re.sub(r"[ _-]", "", name.lower())


def find_tracks(source: Path, metadata_index: MetadataIndex, skip_unlabelled: bool) -> list[LabelledTrack]:
    """List the labelled tracks in `source`, and add the metadata in its labels file to `metadata_index`."""
    if source.is_file() or (source / LABELS_FILE).is_file():
        return _read_labels_file(source if source.is_file() else source / LABELS_FILE, metadata_index, skip_unlabelled)
    if has_database(source):
        return _read_reviews(source)
    files = list(filter(is_events_file, list_visible_files(source, SUFFIXES)))
    return list(_find_paper_tracks(files)) or [
        LabelledTrack(path.resolve(), parts[0], "/".join(parts[:2]))
        for path in files
        if len(parts := path.relative_to(source).parts) > 1
    ]


def _read_reviews(source: Path) -> list[LabelledTrack]:
    if not (reviews := list_reviewed_flights(source)):
        raise InputError(f"{source} has no reviewed flight. Review some in mothlab serve, or use mothlab label.")
    return [LabelledTrack(review.path, review.taxon or NON_INSECT, review.path.stem) for review in reviews]


def _find_paper_tracks(files: list[Path]) -> Iterator[LabelledTrack]:
    for path in files:
        if (match := paper.TRACK_NAME.fullmatch(path.stem)) and match[1] in paper.CLASSES:
            yield LabelledTrack(path.resolve(), paper.CLASSES[match[1]], f"{path.parent.name}/{path.stem}")


def _read_labels_file(table: Path, metadata_index: MetadataIndex, skip_unlabelled: bool) -> list[LabelledTrack]:
    tracks: dict[Path, LabelledTrack] = {}
    metadata = {}
    for row in read_csv(table, ["file", "species"], _ALIASES):
        path, name = resolve_file_column(row, table), row.get_text("species")
        if skip_unlabelled and not name:
            continue
        if not path.is_file():
            raise row.create_error("file", f"is not a file (looked for {path})")
        if not _normalise_name(name):
            raise row.create_error("species", "is empty")
        if path in tracks and _normalise_name(tracks[path].name) != _normalise_name(name):
            raise row.create_error("file", f"was already labelled {tracks[path].name}")
        individual = row.get_text("individual") or (
            paper.get_track_id(path) if paper.is_fragment(path) else row.get_text("file")
        )
        tracks[path], metadata[path] = LabelledTrack(path, name, individual), parse_metadata(row)
    if any(any(entry.measurements) or entry.is_simulated for entry in metadata.values()):
        metadata_index.metadata |= metadata
    return list(tracks.values())
