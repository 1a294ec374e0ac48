"""Encodes a scene's boxes as the detector's training targets."""

import math
from collections.abc import Iterator
from itertools import cycle

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mothlab.datasets.detector_scenes import Scene, SceneSources, compose_mosaic, compose_scene
from mothtrap.frames import Image
from mothtrap.inference.insect_detector import OUTPUT_STRIDE_PX

type DetectorBatch = tuple[Image, NDArray[np.float16]]

# The scene size and count of successive batches. Small scenes hold more insects per pixel, but no large ones.
_BATCH_SHAPES = ((160, 10), (128, 16), (192, 7), (288, 4))
_MOSAIC_PROBABILITY, _MAX_MOSAIC_PX = 0.2, 160
_SIGMA_FRACTION, _MIN_SIGMA_PX = 0.12, 2.2
_MIN_REGRESSION_WEIGHT = 0.15


def generate_batches(sources: SceneSources, rng: Generator) -> Iterator[DetectorBatch]:
    """Yield the images and targets of new scenes, endlessly."""
    for side_px, batch_size in cycle(_BATCH_SHAPES):
        is_mosaic = (rng.random(batch_size) < _MOSAIC_PROBABILITY) & (side_px <= _MAX_MOSAIC_PX)
        scenes = [(compose_mosaic if flag else compose_scene)(sources, rng, side_px) for flag in is_mosaic]
        yield np.stack([scene.image for scene in scenes]), np.stack([encode_targets(scene) for scene in scenes])


def encode_targets(scene: Scene) -> NDArray[np.float16]:
    """Return seven channels for each output cell.

    0: a Gaussian around each insect's centre, with a peak of 1. 1: its loss weight, which is 0 in ignored boxes and
    lower for large insects. 2 to 5: the distances in pixels to the left, top, right and bottom edges of the insect
    whose Gaussian is highest. 6: their loss weight, which sums to 1 for a small insect and to more for a large one.
    """
    targets = np.zeros((*(side // OUTPUT_STRIDE_PX for side in scene.image.shape[:2]), 7), np.float32)
    targets[..., 1:6] = 1
    for box in scene.ignored_boxes:
        targets[_get_cells(box)][..., 1] = 0
    for box in scene.boxes:
        cells = _get_cells(box)
        region = targets[cells]
        y, x = ((np.arange(region.shape[axis]) + cells[axis].start + 0.5) * OUTPUT_STRIDE_PX for axis in range(2))
        (left, top, right, bottom), y = box.tolist(), y[:, None]
        sigma_x, sigma_y = (max(_SIGMA_FRACTION * side, _MIN_SIGMA_PX) for side in (right - left, bottom - top))
        gaussian = np.exp(-(((x - (left + right) / 2) / sigma_x) ** 2 + ((y - (top + bottom) / 2) / sigma_y) ** 2) / 2)
        gaussian /= gaussian.max()
        box_weights = gaussian * (gaussian > _MIN_REGRESSION_WEIGHT)
        values = np.empty_like(region)
        values[..., 0], values[..., 1] = gaussian, min(4 / gaussian.sum(), 1) ** 0.6
        values[..., 2], values[..., 3], values[..., 4], values[..., 5] = x - left, y - top, right - x, bottom - y
        values[..., 2:6].clip(0.5, out=values[..., 2:6])
        values[..., 6] = box_weights / box_weights.sum() * max(math.sqrt(max(right - left, bottom - top) / 28), 1)
        np.copyto(region, values, where=(gaussian > np.maximum(region[..., 0], 0.02))[..., None])
    return targets.astype(np.float16)


def _get_cells(box: NDArray[np.float32]) -> tuple[slice, slice]:
    """Return the rows and columns of the output cells that `box` touches."""
    left, top, right, bottom = (int(edge // OUTPUT_STRIDE_PX) for edge in box.tolist())
    return slice(top, bottom + 1), slice(left, right + 1)
