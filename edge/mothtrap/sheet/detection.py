"""One object in one frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mothtrap.frames import Box, Image
from mothtrap.kernels.appearance import Appearance, measure_objects
from mothtrap.sheet.change_detection import Gains

_EDGE_MARGIN_PX = 1.5
_MEASUREMENT_MARGIN_PX = 2


class Bounds(NamedTuple):
    """A rectangle in fractional pixels of `Frame.small`."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def centre(self) -> tuple[float, float]:
        """The x and y of the centre."""
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def size(self) -> float:
        """The longer side."""
        return max(self.right - self.left, self.bottom - self.top)

    def get_edge_distance(self, shape: Sequence[int]) -> float:
        """Return the distance to the nearest edge of an image of `shape`."""
        return min(self.left, self.top, shape[1] - self.right, shape[0] - self.bottom)

    def translate(self, x: float, y: float) -> "Bounds":
        """Return the rectangle displaced by `x` and `y`."""
        return Bounds(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def to_box(self, shape: Sequence[int], scale_x: float = 1.0, scale_y: float = 1.0) -> Box:
        """Scale and round to a box of at least one pixel, clipped to an image of `shape`."""
        height, width = shape[:2]
        left, top = (
            min(max(round(self.left * scale_x), 0), width - 1),
            min(max(round(self.top * scale_y), 0), height - 1),
        )
        right, bottom = min(round(self.right * scale_x), width), min(round(self.bottom * scale_y), height)
        return Box(left, top, max(right - left, 1), max(bottom - top, 1))


class Detection(NamedTuple):
    """An immutable observation, in pixels of `Frame.small`."""

    bounds: Bounds
    score: float
    """The network's score, or 0 for a changed region in which it found nothing."""
    appearance: Appearance
    template: bytes
    is_at_edge: bool

    @property
    def size(self) -> float:
        """The geometric mean of the sides, which varies less with rotation than either."""
        left, top, right, bottom = self.bounds
        return math.sqrt((right - left) * (bottom - top))


def create_detections(
    image: Image, gains: Gains, scored: Sequence[Sequence[float]], neighbours: Sequence[Box] = ()
) -> list[Detection]:
    """Measure each left, top, right, bottom and score of `scored` in `image`.

    `neighbours` are the boxes of other objects.
    """
    rows = [(Bounds._make(row[:4]), row[4]) for row in scored]
    boxes = [bounds.to_box(image.shape).expand(_MEASUREMENT_MARGIN_PX, image.shape) for bounds, _ in rows]
    measurements = measure_objects(image, gains, boxes, neighbours)
    return [
        Detection(
            bounds,
            score,
            measurement.appearance,
            measurement.template,
            bounds.get_edge_distance(image.shape) < _EDGE_MARGIN_PX,
        )
        for (bounds, score), measurement in zip(rows, measurements, strict=True)
    ]
