"""The inputs and outputs of `mothlab label`, for moth crops and flight segments."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mothlab.datasets.examples import Example
from mothlab.datasets.files import list_visible_files
from mothlab.datasets.flight_segments import SUFFIXES, is_events_file
from mothlab.datasets.moth_images import parse_date_in_name
from mothlab.fleet.database import has_database, open_for_reading
from mothlab.training.model_task import ModelTask
from mothtrap.errors import InputError
from mothtrap.inference.bundle import Bundle, Kind
from mothtrap.inference.heads import Floats, normalise_l2
from mothtrap.inference.taxonomy import Label
from mothtrap.io.csv_tables import write_csv
from mothtrap.io.images import IMAGE_SUFFIXES
from mothtrap.io.progress import track_progress
from mothtrap.store.crop_cache import get_crop_path

MIN_ITEM_COUNT, MAX_ITEM_COUNT = 5, 100_000
LABELS_FILE, ITEMS_FILE, MAP_FILE, TO_LABEL_FILE, SEGMENTS_FILE = (
    "labels.csv",
    "items.csv",
    "map.png",
    "to-label.csv",
    "to-label.png",
)
OUTPUT_FILES = LABELS_FILE, ITEMS_FILE, MAP_FILE, TO_LABEL_FILE, SEGMENTS_FILE

_NO_LABEL = Label("")


def find_items(directory: Path, kind: Kind | None) -> tuple[Kind, list[Path]]:
    """Return the kind and paths of the items in `directory`. `kind` is inferred if it is None."""
    files = list_visible_files(
        directory / "crops" if has_database(directory) else directory, (*IMAGE_SUFFIXES, *SUFFIXES)
    )
    found: dict[Kind, list[Path]] = {
        "moths": [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and path.name not in OUTPUT_FILES],
        "flights": [path for path in files if kind != "moths" and is_events_file(path)],
    }
    if kind is None and all(found.values()):
        raise InputError(f"{directory} holds both images and flights. Choose with --kind.")
    kind = kind or ("flights" if found["flights"] else "moths")
    if not MIN_ITEM_COUNT <= len(found[kind]) <= MAX_ITEM_COUNT:
        raise InputError(
            f"{directory} holds {len(found[kind]):,} items. It takes {MIN_ITEM_COUNT} to {MAX_ITEM_COUNT:,}."
        )
    return kind, list(dict.fromkeys(path.resolve() for path in found[kind]))


def merge_items(paths: Sequence[Path], labelled: Sequence[Example], directory: Path) -> list[Example]:
    """Return one example per file, labelled ones first. Its group is its date, if known."""
    labels_by_path = {example.path.resolve(): example.label for example in labelled if example.path}
    nights = _read_crop_nights(directory.resolve()) if has_database(directory) else {}
    return [
        Example(path, labels_by_path.get(path, _NO_LABEL), nights.get(path) or parse_date_in_name(path))
        for path in dict.fromkeys([*labels_by_path, *paths])
    ]


def _read_crop_nights(results: Path) -> dict[Path, str]:
    with open_for_reading(results) as database:
        rows = database.execute("SELECT trap, id, night FROM visits WHERE has_crop")
        return {get_crop_path(results, "visit", trap, visit_id): night for trap, visit_id, night in rows}


def embed_items(bundle: Bundle, task: ModelTask, items: Sequence[Example]) -> tuple[list[Example], Floats, list[str]]:
    """Return the readable items, their projected embeddings, and an error message for each other item."""
    network = bundle.open_network()
    readable, directions, error_messages = [], [], []
    for item in track_progress(items, "Embedding"):
        try:
            directions.append(bundle.head.project(task.embed_example(network, item)).mean(axis=0))
            readable.append(item)
        except InputError as error:
            if item.label != _NO_LABEL:
                raise
            error_messages.append(str(error))
    if len(readable) < MIN_ITEM_COUNT:
        raise InputError(f"Only {len(readable)} items could be used. {error_messages[0]}")
    return readable, normalise_l2(np.stack(directions)), error_messages


def write_labels(
    items: Sequence[Example], labels: Sequence[Label | None], confidences: NDArray[np.float64], output_directory: Path
) -> None:
    """Write the labelled items in the format that `teach` and `train` read."""
    rows = (
        (
            _get_relative_path(output_directory, item),
            label.name,
            label.family,
            label.order,
            item.group,
            round(confidence, 3),
            _get_label_origin(item),
        )
        for item, label, confidence in zip(items, labels, confidences.tolist(), strict=True)
        if label
    )
    write_csv(
        output_directory / LABELS_FILE,
        ["file", "species", "family", "order", "date", "confidence", "labelled_by"],
        rows,
    )


def write_items(
    items: Sequence[Example], positions: Floats, predictions: Sequence[tuple[str, float]], output_directory: Path
) -> None:
    """Write each item's t-SNE position and predicted label."""
    rows = (
        (
            _get_relative_path(output_directory, item),
            round(x, 2),
            round(y, 2),
            name,
            round(confidence, 3) if name else None,
        )
        for item, (x, y), (name, confidence) in zip(items, positions.tolist(), predictions, strict=True)
    )
    write_csv(output_directory / ITEMS_FILE, ["file", "x", "y", "best_guess", "confidence"], rows)


def write_to_label(items: Sequence[Example], output_directory: Path) -> None:
    """Write a labels CSV with an empty species column."""
    write_csv(
        output_directory / TO_LABEL_FILE,
        ["file", "species"],
        ((_get_relative_path(output_directory, item), "") for item in items),
    )


def _get_relative_path(directory: Path, item: Example) -> str:
    assert item.path
    return os.path.relpath(item.path, directory.resolve())


def _get_label_origin(item: Example) -> str:
    return "propagation" if item.label == _NO_LABEL else "you"
