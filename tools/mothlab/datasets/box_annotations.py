"""Reads frames with labelled boxes from CSV, COCO or YOLO files."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from mothlab.datasets.files import list_visible_files
from mothtrap.errors import InputError
from mothtrap.inference.insect_detector import Boxes
from mothtrap.io.csv_tables import CsvRow, read_csv
from mothtrap.io.images import IMAGE_SUFFIXES, ImageFile

BOXES_FILE = "boxes.csv"

_BOX_COLUMNS = ("x", "y", "width", "height")
_CSV_ALIASES = dict.fromkeys(["path", "image", "filename", "file_name"], "file") | {"w": "width", "h": "height"}
_FLAGS = {"": True, "1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class LabelledFrame(NamedTuple):
    """An image file with all of its insects, in pixels of the upright image."""

    path: Path
    name: str
    """The path relative to the data set, with forward slashes."""
    boxes: Boxes
    ignored_boxes: Boxes
    """Slivers, specks and crowds, which a detector may report or not."""


class _Annotation(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    is_required: bool


type _Annotations = dict[Path, list[_Annotation]]


def read_labelled_frames(source: Path) -> list[LabelledFrame]:
    """Read a CSV file, a COCO JSON file, or a directory with `boxes.csv`, COCO files or YOLO labels.

    Every class counts as an insect. Raise `InputError` for a missing image, an invalid box or an empty data set.
    """
    source = source.resolve()
    directory = source if source.is_dir() else source.parent
    annotations = _read_annotations(source)
    if not annotations:
        raise InputError(
            f"{source} holds no labelled frames. Expected a CSV file with the columns file, x, y, width and height, "
            "a COCO JSON file, or a directory of images with YOLO labels."
        )
    return [_create_frame(path, directory, annotations[path]) for path in sorted(annotations)]


def _read_annotations(source: Path) -> _Annotations:
    if source.suffix.lower() in (".yaml", ".yml"):  # a YOLO data set's description
        return _read_yolo(source.parent)
    if source.is_file():
        return _read_coco(source) if source.suffix.lower() == ".json" else _read_boxes_csv(source)
    if (source / BOXES_FILE).is_file():
        return _read_boxes_csv(source / BOXES_FILE)
    coco_files = [path for path in list_visible_files(source, {".json"}) if b'"annotations"' in path.read_bytes()]
    return {image: rows for path in coco_files for image, rows in _read_coco(path).items()} or _read_yolo(source)


def _create_frame(path: Path, directory: Path, annotations: list[_Annotation]) -> LabelledFrame:
    size = ImageFile(path).size
    rows = np.array(list(dict.fromkeys(annotations)), np.float32).reshape(-1, 5)
    boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]).clip(0, np.tile(size, 2)).astype(np.float32)
    if (is_invalid := (boxes[:, 2:] - boxes[:, :2] < 1).any(axis=1) & (rows[:, 4] > 0)).any():
        x, y, width, height, _ = rows[is_invalid][0]
        raise InputError(
            f"{path}: the box x={x:g}, y={y:g}, width={width:g}, height={height:g} covers less than one of the image's "
            f"{size[0]} x {size[1]} pixels. Boxes must be in pixels of the image as it is stored."
        )
    name = path.relative_to(directory, walk_up=True).as_posix()
    return LabelledFrame(path, name, boxes[rows[:, 4] > 0], boxes[rows[:, 4] == 0])


def _read_boxes_csv(table: Path) -> _Annotations:
    """A row without a box lists a frame with no insects."""
    annotations: _Annotations = defaultdict(list)
    for row in read_csv(table, ["file", *_BOX_COLUMNS], _CSV_ALIASES):
        path = (table.parent / row.get_text("file").replace("\\", "/")).resolve()
        if path not in annotations and not path.is_file():
            raise row.create_error("file", f"is not a file (looked for {path})")
        annotations[path] += _parse_csv_box(row)
    return annotations


def _parse_csv_box(row: CsvRow) -> Iterator[_Annotation]:
    if (is_required := _FLAGS.get(row.get_text("must_count").lower().removesuffix(".0"))) is None:
        raise row.create_error("must_count", "must be 1, 0 or empty")
    if any(row.get_optional_number(column) is not None for column in _BOX_COLUMNS):
        x, y, width, height = map(row.get_number, _BOX_COLUMNS)
        yield _Annotation(x, y, width, height, is_required)


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _CocoFile(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]


def _read_coco(path: Path) -> _Annotations:
    try:
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_CocoFile)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a COCO file in UTF-8: {error}") from error
    paths = {image.id: _find_coco_image(path, image) for image in document.images}
    annotations: _Annotations = {image_path: [] for image_path in paths.values()}
    for annotation in document.annotations:
        if annotation.image_id not in paths:
            raise InputError(f"{path}: an annotation has image_id={annotation.image_id!r}, which is not in images")
        annotations[paths[annotation.image_id]].append(_Annotation(*annotation.bbox, not annotation.iscrowd))
    return annotations


def _find_coco_image(coco_path: Path, image: _CocoImage) -> Path:
    """Search the directories in which COCO itself, CVAT, Label Studio and Roboflow put the images."""
    name, subset = image.file_name.replace("\\", "/"), coco_path.stem.removeprefix("instances_")
    directories = [
        base / child for base in coco_path.parents[:2] for child in ("", "images", subset, f"images/{subset}")
    ]
    candidates = (directory / each for each in (name, Path(name).name) for directory in directories)
    if not (path := next(filter(Path.is_file, candidates), None)):
        raise InputError(f"{coco_path}: the image {image.file_name!r} is not beside it, or in an images directory")
    if image.width and image.height and (size := ImageFile(path).size) != (image.width, image.height):
        raise InputError(
            f"{coco_path}: {image.file_name!r} was labelled at {image.width} x {image.height} pixels, "
            f"but the file has {size[0]} x {size[1]}"
        )
    return path.resolve()


def _read_yolo(directory: Path) -> _Annotations:
    """As in YOLO, an image without a label file has no insects. With no label file at all, nothing is read."""
    label_paths = {path: _find_yolo_labels(path) for path in list_visible_files(directory, IMAGE_SUFFIXES)}
    if not any(label_paths.values()):
        return {}
    return {
        path: list(_parse_yolo_labels(labels, ImageFile(path).size)) if labels else []
        for path, labels in label_paths.items()
    }


def _find_yolo_labels(image_path: Path) -> Path | None:
    beside = image_path.with_suffix(".txt")
    prefix, separator, suffix = beside.as_posix().rpartition("/images/")
    return next(filter(Path.is_file, [Path(f"{prefix}/labels/{suffix}") if separator else beside, beside]), None)


def _parse_yolo_labels(path: Path, size: tuple[int, int]) -> Iterator[_Annotation]:
    """A line is a class and either a centre and a size, or the points of a polygon, as fractions of the image."""
    for line_number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            values = np.array([float(field) for field in line.split()[1:]])
        except ValueError:
            values = np.array([math.nan])
        if len(values) < 4 or not (np.abs(values - 0.5) <= 0.6).all() or (len(values) > 5 and len(values) % 2):
            raise InputError(
                f"{path}, line {line_number}: expected a class, then centre x, centre y, width and height from 0 to 1"
            )
        points = values[: len(values) // 2 * 2].reshape(-1, 2) * size  # a fifth value is a score
        corners = points[0] + np.outer([-0.5, 0.5], points[1]) if len(points) == 2 else points
        (x, y), (width, height) = corners.min(axis=0), np.ptp(corners, axis=0)
        yield _Annotation(x, y, width, height, True)
