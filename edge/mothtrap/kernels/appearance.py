"""Measures the object in each box against its local background."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mothtrap.frames import Box, Image
from mothtrap.kernels._appearance import measure
from mothtrap.kernels.templates import TEMPLATE_SHAPE


class Appearance(NamedTuple):
    """Rotation-invariant measurements of an object. Lengths are in pixels."""

    area: float
    length: float
    """With `breadth`, the axes of the ellipse that has the same second moments."""
    breadth: float
    extent: float
    """From end to end, along the long axis."""
    red: float
    """With `green` and `blue`, the mean colour as a fraction of the background's."""
    green: float
    blue: float
    contrast: float
    """The typical difference from the background, as a fraction of its brightness."""
    sharpness: float
    """The typical change of green over two pixels, as a fraction of that difference."""

    def is_compact(self, box_size_px: float) -> bool:
        """Whether this is one solid object that spans a box whose longer side is `box_size_px`."""
        return self.area >= 0.75 * math.pi / 4 * self.length * self.breadth and box_size_px <= 1.2 * self.length + 2


class Measurement(NamedTuple):
    """The result of `measure_objects` for one box."""

    foreground_box: Box
    appearance: Appearance
    template: bytes


def measure_objects(
    image: Image, gains: Sequence[float], boxes: Sequence[Box], neighbours: Sequence[Box] = ()
) -> list[Measurement]:
    """Segment and measure the object in each of `boxes` in the RGB `image`. Templates hold `image` x `gains`.

    Where boxes overlap each other or `neighbours`, a pixel belongs to the box in which it is most central.
    Raises ValueError if one of `boxes` is empty or not inside the image.
    """
    if not boxes:
        return []
    height, width, channel_count = image.shape
    if channel_count != 3 or not all(0 <= x < x + w <= width and 0 <= y < y + h <= height for x, y, w, h in boxes):
        raise ValueError(f"boxes={boxes} must be inside an RGB image, which has shape {image.shape}")
    corners = np.array([(x, y, x + w, y + h) for x, y, w, h in (*boxes, *neighbours)], np.int32)
    values = np.empty((len(boxes), 4 + len(Appearance._fields)), np.float32)
    templates = np.empty((len(boxes), *TEMPLATE_SHAPE), np.int16)
    measure(np.ascontiguousarray(image), gains, corners, np.empty_like(corners), values, templates)
    return [
        Measurement(Box.from_corners(*row[:4]), Appearance._make(row[4:]), template.tobytes())
        for row, template in zip(values.tolist(), templates, strict=True)
    ]
