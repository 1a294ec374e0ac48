"""The recipe file of `mothlab distil`, and the weighted training set that it describes."""

import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from mothlab.datasets.examples import (
    TEST_FRACTION,
    VALIDATION_FRACTION,
    Example,
    choose_held_out_groups,
    collect_labels,
    compute_fingerprint,
    shuffle_by_hash,
)
from mothlab.datasets.moth_augmentation import Sprite
from mothlab.datasets.moth_images import read_image_dataset
from mothlab.datasets.synthetic_negatives import SYNTHETIC_CLASSES, draw_synthetic_sprite
from mothlab.datasets.taxonomy import NOT_AN_INSECT, LabelParser
from mothlab.datasets.training_set import AugmentationSettings, TrainingSet
from mothtrap.errors import InputError
from mothtrap.frames import Image
from mothtrap.inference.bundle import HeldOut
from mothtrap.inference.preprocessing import CropSettings, prepare_crop
from mothtrap.inference.taxonomy import MOTH_ORDER, Label
from mothtrap.io.csv_tables import CsvRow, read_csv
from mothtrap.io.images import read_image
from mothtrap.io.progress import track_progress

_ORDERS = (MOTH_ORDER, "Diptera", "Coleoptera", "Hemiptera", "Hymenoptera", "Trichoptera")
_OTHER_INSECT, _OTHER_MOTH = Label("other insect", role="decoy"), Label("other moth", order=MOTH_ORDER, role="decoy")
_ORDER_LABELS = (*(Label(order, order=order) for order in _ORDERS), _OTHER_INSECT, Label(NOT_AN_INSECT, role="mark"))
_MIN_FOREIGN_FAMILY_COUNT = 12
_BOX_MARGIN = 0.1
_MAX_STORED_SIZE = 1.25  # as a multiple of size_px
_BALANCE_EXPONENT = 0.5

_Positive = Annotated[float, Meta(gt=0)]


class Source(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of labelled images or boxes, or a number of drawn non-insects."""

    table: str = ""
    """A CSV file with `file`, the label, and optionally `x`, `y`, `width`, `height` and `group`."""
    images: str | None = None
    """The directory of the images, for a `table` that is beside the recipe instead of in the data directory."""
    drawn_count: int = 0
    credit: str
    weight: _Positive
    """The relative frequency of this source in training batches."""
    label_column: str = "label"
    """A label is a taxon, `background`, `insect`, `non-moth`, or several of these joined by `|`."""
    default_order: str | None = None
    """The order of names that are not in the taxonomy."""
    role: Literal["classes", "foreign", "other"] = "other"
    """For moths: whether the source defines the classes, or has moths of other species, or moths of any species."""
    zoom: _Positive = 1.0
    """The magnification that gives the insect a margin of about 10%."""
    cut_out: bool = False
    """Replace the background of each photo with a sheet."""


class CropRecipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The content of a recipe file."""

    kind: Literal["orders", "moths"]
    region: str | None = None
    input: CropSettings
    student: Literal["mobilenet-v2", "efficientnet-lite0"]
    student_minutes: _Positive
    teacher: str | None = None
    """The name of a vision transformer in timm. Without one, the student learns from the labels alone."""
    teacher_size_px: int = 224
    teacher_minutes: _Positive = 1.0
    batch_size: Annotated[int, Meta(ge=2)] = 192
    logit_offsets: dict[str, float] = {}
    """For orders: the log of each label's prior in the field relative to its frequency in training batches."""
    held_out_groups: tuple[str, ...] = ()
    """Values of `group`, or directories of frames. The source with the role `classes` also holds out dates."""
    augmentation: AugmentationSettings
    sources: Annotated[tuple[Source, ...], Meta(min_length=1)]


class RecipeData(NamedTuple):
    """A training set, with the labels of its target columns."""

    training_set: TrainingSet
    labels: tuple[Label, ...]
    held_out: HeldOut


class _Crop(NamedTuple):
    image: Image
    names: list[str]
    group: str
    source: Source


def read_recipe(path: Path) -> CropRecipe:
    """Read a recipe file. Raise `InputError` if it is invalid."""
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), CropRecipe)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a valid recipe: {error}") from None


def load_recipe_data(
    recipe: CropRecipe, recipe_directory: Path, data_directory: Path, fold: tuple[int, int] | None = None
) -> RecipeData:
    """Read the sources of `recipe`. With `fold` as (index, count), hold out that fold of the dates of the classes."""
    examples = [
        example
        for source in recipe.sources
        if source.role == "classes"
        for example in read_image_dataset(data_directory / source.table, ())
    ]
    if recipe.kind == "moths" and not examples:
        raise InputError('A recipe of the kind "moths" needs a source with role = "classes".')
    parser = LabelParser(collect_labels(examples))
    crops = [
        crop
        for source in track_progress(recipe.sources, "Reading")
        for crop in _read_source(source, examples, recipe_directory, data_directory, recipe.input)
    ]
    labels = _list_moth_labels(crops, examples, parser) if recipe.kind == "moths" else _ORDER_LABELS
    targets = np.array([_match_labels(crop, labels, parser) for crop in crops])
    crops, targets = [crop for crop, row in zip(crops, targets, strict=True) if row.any()], targets[targets.any(axis=1)]
    test_groups = {*recipe.held_out_groups, *_choose_test_groups(examples, crops, fold)}
    class_counts = Counter((crop.source, row.tobytes()) for crop, row in zip(crops, targets, strict=True))
    weights = (
        np.array([class_counts[crop.source, row.tobytes()] for crop, row in zip(crops, targets, strict=True)], float)
        ** -_BALANCE_EXPONENT
    )
    for source in {crop.source for crop in crops}:
        is_member = np.array([crop.source == source for crop in crops])
        weights[is_member] *= source.weight / weights[is_member].sum()
    is_held_out = np.array([crop.group in test_groups for crop in crops])
    if recipe.kind == "moths":  # a label without examples would have no prototype
        is_kept = targets[(targets.sum(axis=1) == 1) & ~is_held_out].any(axis=0)
        labels, targets = tuple(compress(labels, is_kept)), targets[:, is_kept]
    training_set = TrainingSet(
        [crop.image for crop in crops],
        targets,
        weights,
        np.array([crop.source.zoom for crop in crops]),
        np.array([crop.source.cut_out for crop in crops]),
        np.array([crop.group for crop in crops]),
        is_held_out,
    )
    stored_groups = test_groups & {*recipe.held_out_groups, *(example.group for example in examples)}
    return RecipeData(training_set, labels, HeldOut(compute_fingerprint(examples), (), tuple(sorted(stored_groups))))


def _choose_test_groups(examples: Sequence[Example], crops: Sequence[_Crop], fold: tuple[int, int] | None) -> list[str]:
    foreign = shuffle_by_hash((crop.group for crop in crops if crop.source.role == "foreign"), 0)
    if fold:
        index, count = fold
        return [
            *shuffle_by_hash({example.group for example in examples} - {""}, 0)[index::count],
            *foreign[index::count],
        ]
    dates = choose_held_out_groups(examples, 0, VALIDATION_FRACTION, TEST_FRACTION).test if examples else ()
    return [*dates, *foreign[: round(TEST_FRACTION * len(foreign))]]


def _read_source(
    source: Source, examples: Sequence[Example], recipe_directory: Path, data_directory: Path, settings: CropSettings
) -> Iterator[_Crop]:
    def create_crop(image: Image, label: str, group: str) -> _Crop:
        size_px = min(max(image.shape[:2]), round(_MAX_STORED_SIZE * settings.size_px))
        square = prepare_crop(image, msgspec.structs.replace(settings, size_px=size_px))
        return _Crop(square, label.split("|"), group, source)

    rng, marks = np.random.default_rng(0), [label for label in SYNTHETIC_CLASSES if label.role == "mark"]
    for index in range(source.drawn_count):
        texture = Sprite.from_image(rng.integers(60, 160, (48, 48, 1), np.uint8).repeat(3, axis=2))
        yield create_crop(draw_synthetic_sprite(marks[index % len(marks)], texture, rng).image, NOT_AN_INSECT, "")
    if source.role == "classes":
        yield from (create_crop(read_image(item.path), item.label.name, item.group) for item in examples if item.path)
    elif source.table:
        table = (data_directory if source.images is None else recipe_directory) / source.table
        directory = table.parent if source.images is None else data_directory / source.images
        read_frame = lru_cache(1)(read_image)
        for row in read_csv(table, ["file", source.label_column]):
            path = directory / row.get_text("file")
            if label := row.get_text(source.label_column):
                yield create_crop(_cut_box(read_frame(path), row), label, row.get_text("group") or path.parent.name)


def _cut_box(image: Image, row: CsvRow) -> Image:
    if not row.get_text("width"):
        return image
    x, y, width, height = (row.get_integer(column) for column in ("x", "y", "width", "height"))
    margin = round(_BOX_MARGIN * max(width, height))
    crop = image[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
    if not crop.size:
        raise row.create_error("x", "puts the box outside the image")
    return crop


def _list_moth_labels(crops: Sequence[_Crop], examples: Sequence[Example], parser: LabelParser) -> tuple[Label, ...]:
    """Return the classes, a decoy for each frequent family of foreign moths, and decoys for all other insects."""
    classes = collect_labels(examples)
    foreign = [parser.parse(crop.names[0]) for crop in crops if crop.source.role == "foreign"]
    counts = Counter(label.family for label in foreign if label.family and label not in classes)
    families = sorted(family for family, count in counts.items() if count >= _MIN_FOREIGN_FAMILY_COUNT)
    decoys = [Label(f"other {family}", family=family, order=MOTH_ORDER, role="decoy") for family in families]
    return (*classes, *decoys, _OTHER_MOTH, _OTHER_INSECT)


def _match_labels(crop: _Crop, labels: Sequence[Label], parser: LabelParser) -> list[bool]:
    """Return which of `labels` the crop may be."""
    matches: list[Label] = []
    for name in crop.names:
        label = parser.parse(name)
        order = label.order or crop.source.default_order
        insects = [other for other in labels if other.role != "mark"]
        if name in ("insect", "non-moth"):
            matches += [other for other in insects if name == "insect" or other.order != MOTH_ORDER]
        elif label.role == "mark" or (label.genus and label in labels):
            matches.append(label)
        elif crop.source.role == "foreign" and _OTHER_MOTH in labels:
            decoys = [
                other for other in labels if other.role == "decoy" and label.family and other.family == label.family
            ]
            matches += decoys or [_OTHER_MOTH]
        else:
            matches += [other for other in insects if order and other.order == order] or [_OTHER_INSECT]
    matched = set(matches)
    return [label in matched for label in labels]
