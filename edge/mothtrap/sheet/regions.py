"""Box geometry for deciding where the detector must run."""

from collections.abc import Iterable, Sequence

import numpy as np

from mothtrap.frames import Box
from mothtrap.kernels.templates import get_foreground_positions


class CoverageMask:
    """The union of `boxes`, each enlarged by `margin_px`, in an image of `shape`."""

    def __init__(self, shape: Sequence[int], boxes: Iterable[Box], margin_px: int = 0) -> None:
        self._mask = np.zeros(shape[:2], np.bool_)
        for box in boxes:
            self.add(box.expand(margin_px, shape))

    def add(self, box: Box) -> None:
        """Cover `box` too."""
        self._mask[box.slices] = True

    def get_fraction(self, box: Box) -> float:
        """Return the fraction of `box` that is covered."""
        return int(np.count_nonzero(self._mask[box.slices])) / (box.width * box.height)

    def get_foreground_fraction(self, template: bytes) -> float:
        """Return the fraction of the object in `template` that is covered; 1 if it shows no object."""
        is_covered = self._mask[get_foreground_positions(template)]
        return int(np.count_nonzero(is_covered)) / len(is_covered) if len(is_covered) else 1.0


def is_touching(first: Box, second: Box) -> bool:
    """Whether the boxes overlap or share an edge."""
    return -second.width <= second.x - first.x <= first.width and -second.height <= second.y - first.y <= first.height


def get_bounding_box(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that contains all `boxes`."""
    lefts, tops, rights, bottoms = zip(*(box.corners for box in boxes), strict=True)
    return Box.from_corners(min(lefts), min(tops), max(rights), max(bottoms))


def merge_boxes(boxes: Iterable[Box]) -> list[Box]:
    """Replace each group of touching boxes by its bounding box."""
    merged: list[Box] = []
    for box in boxes:
        while touching := [other for other in merged if is_touching(box, other)]:
            merged = [other for other in merged if other not in touching]
            box = get_bounding_box([box, *touching])
        merged.append(box)
    return merged
