"""The insect detector: a fully convolutional int8 network that gives one box and score for each insect."""

import math
from functools import lru_cache, partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any, cast

import cv2
import msgspec
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.frames import Image
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.native_logging import suppress_native_logs

type Boxes = NDArray[np.float32]
"""One row for each box: left, top, right and bottom in pixels, and for a detection its score."""

OUTPUT_STRIDE_PX = 4
INPUT_MULTIPLE_PX = 32
MAX_PASS_PIXELS = 960 * 544
"""The input size of a full pass. Larger inputs are tiled."""
UNIT_DISTANCE_PX, LOG_DISTANCE_SCALE = 16.0, 0.25
"""An output `v` is `UNIT_DISTANCE_PX * exp(LOG_DISTANCE_SCALE * v)` pixels, so that it has the range of a logit."""

_TILE_PX, _TILE_OVERLAP_PX = 704, 192
_MAX_OVERLAP_IOU = 0.5
_COARSE_SCALE, _MIN_COARSE_SCORE, _MIN_COARSE_SIDE_PX = 1 / 3, 0.45, 80
_MAX_PART_IOU, _MIN_RECOVERY_SCORE = 0.12, 0.65
_INTERPRETER_CACHE_SIZE = 8
_NEIGHBOUR_ROWS, _NEIGHBOUR_COLUMNS = np.mgrid[-1:2, -1:2].reshape(2, 9)


class DetectorSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `input` section of a detector bundle's manifest."""

    threshold: float = 0.5
    """The minimum score of a detection."""


class InsectDetector:
    """A detector bundle, by default the shipped one. Not thread-safe.

    It finds insects whose longer side is 10 to 150 input pixels, and larger ones with `detect_frame`.
    A box covers the body and wings, not the legs.
    """

    def __init__(self, bundle: Path | None = None) -> None:
        model = read_bundle(bundle or get_shipped_bundle_path("detector"), "detector")
        self.version = model.version
        self.threshold = msgspec.convert(model.manifest.input, DetectorSettings).threshold
        self._network = DetectorNetwork(model.tflite)

    def detect(self, image: Image, min_score: float | None = None) -> Boxes:
        """Return the insects in the RGB `image`, without resizing it. `min_score` defaults to `threshold`."""
        return self._network.detect(image, self.threshold if min_score is None else min_score)

    def detect_frame(self, image: Image, min_score: float | None = None, scale: float | None = None) -> Boxes:
        """Like `detect`, on `image` resized by `scale` or to one full pass. The boxes are in the pixels of `image`."""
        return self._network.detect_frame(image, self.threshold if min_score is None else min_score, scale)


class DetectorNetwork:
    """Runs a detector's int8 or float TFLite file on images of any size."""

    def __init__(self, tflite: bytes) -> None:
        self._get_runner = lru_cache(_INTERPRETER_CACHE_SIZE)(partial(_FixedSizeRunner, tflite))

    def detect_frame(self, image: Image, min_score: float, scale: float | None = None) -> Boxes:
        """Detect in `image` resized by `scale` or to one full pass, and again at a third of that, for large insects."""
        height, width = image.shape[:2]
        size = _get_input_size(width, height, scale)
        resized = resize_by_area(image, *size)
        coarse_size = _get_input_size(*size, _COARSE_SCALE)
        coarse = self.detect(resize_by_area(resized, *coarse_size), max(min_score, _MIN_COARSE_SCORE))
        detections = merge_scales(self.detect(resized, min_score), _rescale_boxes(coarse, coarse_size, size))
        return _rescale_boxes(detections, size, (width, height))

    def detect(self, image: Image, min_score: float) -> Boxes:
        """Return the detections in `image` with a score of at least `min_score`, in descending order of score."""
        height, width = image.shape[:2]
        bottom, right = -height % INPUT_MULTIPLE_PX, -width % INPUT_MULTIPLE_PX
        if bottom or right:
            image = np.pad(image, ((0, bottom), (0, right), (0, 0)), "edge")
        output = self._run(image) if image.shape[0] * image.shape[1] <= MAX_PASS_PIXELS else self._run_tiles(image)
        return decode_output(output, width, height, min_score)

    def _run(self, image: Image) -> NDArray[np.float32]:
        return self._get_runner(image.shape).run(image)

    def _run_tiles(self, image: Image) -> NDArray[np.float32]:
        """Join the outputs of overlapping tiles. Decoding the joined map finds an insect on a seam once."""
        height, width = image.shape[:2]
        output = np.empty((height // OUTPUT_STRIDE_PX, width // OUTPUT_STRIDE_PX, 5), np.float32)
        for (top, first_row, last_row), (left, first_column, last_column) in product(
            *map(_plan_tiles, (height, width))
        ):
            tile = self._run(image[top : top + _TILE_PX, left : left + _TILE_PX])
            tile = tile[first_row - top // OUTPUT_STRIDE_PX :, first_column - left // OUTPUT_STRIDE_PX :]
            output[first_row:last_row, first_column:last_column] = tile[
                : last_row - first_row, : last_column - first_column
            ]
        return output


class _FixedSizeRunner:
    """An interpreter that is allocated for images of one shape."""

    def __init__(self, tflite: bytes, shape: tuple[int, ...]) -> None:
        try:
            self._interpreter = cast(Any, Interpreter)(model_content=tflite, num_threads=1)
            (source,), (result,) = self._interpreter.get_input_details(), self._interpreter.get_output_details()
            self._interpreter.resize_tensor_input(source["index"], (1, *shape))
            with suppress_native_logs():
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"LiteRT cannot run the detector on an image of shape {shape}: {error}") from error
        self._get_input, self._get_output = (self._interpreter.tensor(item["index"]) for item in (source, result))
        self._scale, self._zero_point = np.array(result["quantization"], np.float32)

    def run(self, image: Image) -> NDArray[np.float32]:
        self._get_input()[0] = image
        self._interpreter.invoke()
        return np.asarray((self._get_output()[0] - self._zero_point) * (self._scale or 1), np.float32)


def get_default_scale(width: int, height: int) -> float:
    """Return the factor that resizes a frame of `width` x `height` pixels to one full pass."""
    return math.sqrt(MAX_PASS_PIXELS / (width * height))


def resize_by_area(image: Image, width: int, height: int) -> Image:
    """Resize without aliasing. OpenCV halves an image much faster than it averages over any other area."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = np.asarray(cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2)), np.uint8)
    return image if image.shape[:2] == (height, width) else np.asarray(cv2.resize(image, (width, height)), np.uint8)


def decode_output(output: NDArray[np.float32], width: int, height: int, min_score: float) -> Boxes:
    """Convert the network's output to detections, clipped to `width` x `height`, in descending order of score.

    `output` has a centre logit and the distances to the left, top, right and bottom edges for each cell. Each local
    maximum gives one box: the mean of the boxes of the 3 x 3 cells around it, weighted by their squared scores.
    """
    output = output[: -(-height // OUTPUT_STRIDE_PX), : -(-width // OUTPUT_STRIDE_PX)]
    scores = 1 / (1 + np.exp(-output[..., 0].clip(-30, 30)))
    rows, columns = np.nonzero((scores >= min_score) & (scores >= cv2.dilate(scores, np.ones((3, 3), np.uint8))))
    peak_scores = scores[rows, columns]
    rows = (rows[:, None] + _NEIGHBOUR_ROWS).clip(0, scores.shape[0] - 1)
    columns = (columns[:, None] + _NEIGHBOUR_COLUMNS).clip(0, scores.shape[1] - 1)
    centres = (np.stack([columns, rows, columns, rows], axis=-1) + 0.5) * OUTPUT_STRIDE_PX
    distances = UNIT_DISTANCE_PX * np.exp(LOG_DISTANCE_SCALE * output[rows, columns, 1:])
    weights = scores[rows, columns, None] ** 2
    boxes = ((centres + distances * (-1, -1, 1, 1)) * weights).sum(axis=1) / weights.sum(axis=1)
    return suppress_overlaps(np.column_stack([boxes.clip(0, (width, height) * 2), peak_scores]).astype(np.float32))


def suppress_overlaps(detections: Boxes) -> Boxes:
    """Apply greedy non-maximum suppression, and return the remaining detections in descending order of score."""
    rectangles = np.column_stack([detections[:, :2], detections[:, 2:4] - detections[:, :2]])
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), detections[:, 4].tolist(), 0, _MAX_OVERLAP_IOU)
    return detections[np.asarray(kept, np.intp)]


def merge_scales(fine: Boxes, coarse: Boxes) -> Boxes:
    """Take large insects from `coarse`, and drop the `fine` detections of them and of their wings.

    A large coarse detection is rejected if two fine ones in it score higher: it is then a group of touching insects.
    A confident one of medium size is kept if `fine` has none there: its outline decides, not its unfamiliar texture.
    """
    sides = (coarse[:, 2:4] - coarse[:, :2]).max(axis=1)
    is_missed = ~(compute_iou(fine[fine[:, 4] >= _MIN_COARSE_SCORE], coarse) > _MAX_PART_IOU).any(axis=0)
    is_recovered = is_missed & (sides >= _MIN_COARSE_SIDE_PX / 2) & (coarse[:, 4] >= _MIN_RECOVERY_SCORE)
    coarse = coarse[(sides >= _MIN_COARSE_SIDE_PX) | is_recovered]
    centres = (fine[:, None, :2] + fine[:, None, 2:4]) / 2
    is_inside = ((centres > coarse[:, :2]) & (centres < coarse[:, 2:4])).all(axis=2)
    is_part = is_inside & (compute_iou(fine, coarse) > _MAX_PART_IOU)
    is_stronger = fine[:, None, 4] > coarse[:, 4]
    is_single = (is_part & is_stronger).sum(axis=0) < 2
    return suppress_overlaps(np.vstack([fine[~is_part[:, is_single].any(axis=1)], coarse[is_single]]))


def compute_iou(first: Boxes, second: Boxes) -> NDArray[np.float32]:
    """Return the intersection over union of each box in `first` (rows) with each in `second` (columns)."""
    sides = np.minimum(first[:, None, 2:4], second[:, 2:4]) - np.maximum(first[:, None, :2], second[:, :2])
    intersection = sides.clip(0).prod(axis=2)
    first_area, second_area = ((boxes[:, 2:4] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return np.asarray(intersection / np.maximum(first_area[:, None] + second_area - intersection, 1e-6), np.float32)


def _rescale_boxes(detections: Boxes, size: tuple[int, int], new_size: tuple[int, int]) -> Boxes:
    return detections * np.array([*np.tile(np.divide(new_size, size), 2), 1], np.float32)


def _get_input_size(width: int, height: int, scale: float | None) -> tuple[int, int]:
    """Return the resized width and height as multiples of 32. Without `scale`, they fit one full pass."""
    factor = (scale or get_default_scale(width, height)) / INPUT_MULTIPLE_PX
    short_side, long_side = (max(round(side * factor), 1) * INPUT_MULTIPLE_PX for side in sorted((width, height)))
    if not scale:
        long_side = min(long_side, MAX_PASS_PIXELS // short_side // INPUT_MULTIPLE_PX * INPUT_MULTIPLE_PX)
    return (long_side, short_side) if width >= height else (short_side, long_side)


def _plan_tiles(length_px: int) -> list[tuple[int, int, int]]:
    """Return each tile's offset in pixels along one axis, and the range of output cells that it provides."""
    last_offset = max(length_px - _TILE_PX, 0)
    offsets = [*range(0, last_offset, _TILE_PX - _TILE_OVERLAP_PX), last_offset]
    seams = [0, *((first + _TILE_PX + second) // 2 for first, second in pairwise(offsets)), length_px]
    return [
        (offset, start // OUTPUT_STRIDE_PX, stop // OUTPUT_STRIDE_PX)
        for offset, (start, stop) in zip(offsets, pairwise(seams), strict=True)
    ]
