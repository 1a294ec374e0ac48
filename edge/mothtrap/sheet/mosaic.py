"""Runs the detector on many small patches at once, packed into square network inputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mothtrap.frames import Box, Frame, Image
from mothtrap.inference.insect_detector import Boxes, InsectDetector, resize_by_area
from mothtrap.sheet.detection import Bounds

CANVAS_SIDES_PX = (64, 96, 128, 192, 288)
"""Few, because LiteRT prepares the network once for each input shape."""
_PREFERRED_SIDE_PX = 192
_TRUNCATION_MARGIN_PX = 1.0
_MAX_GAIN = 2.0
_MIN_OBJECT_FRACTION = 0.4


class Patch(NamedTuple):
    """A box of `Frame.small`, to be examined at `scale`. Above 1, its pixels come from the full frame."""

    box: Box
    scale: float
    object_box: Box | None = None
    """An object that is known to lie entirely within `box`."""

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in the network's input."""
        return max(round(self.box.width * self.scale), 1), max(round(self.box.height * self.scale), 1)


class Canvas(NamedTuple):
    """One network input, and the cell that each patch occupies in it."""

    side_px: int
    cells: list[tuple[Patch, Box]]


def pack_patches(patches: Sequence[Patch]) -> Iterator[Canvas]:
    """Pack `patches`, none larger than the largest canvas, into as few pixels as shelf packing allows."""
    remaining = sorted(patches, key=lambda patch: -patch.size[1])
    while remaining:
        min_side_px = max(max(patch.size) for patch in remaining)
        for side_px in (side for side in CANVAS_SIDES_PX if side >= min_side_px):
            cells, overflow = _fill_shelves(remaining, side_px)
            if not overflow or side_px >= _PREFERRED_SIDE_PX:
                break
        yield Canvas(side_px, cells)
        remaining = overflow


def _fill_shelves(patches: Sequence[Patch], side_px: int) -> tuple[list[tuple[Patch, Box]], list[Patch]]:
    """Place `patches`, which are in descending order of height, first-fit. Return the cells and what did not fit."""
    cells, overflow, next_top = [], [], 0
    shelf_widths: dict[int, int] = {}
    for patch in patches:
        width, height = patch.size
        top = next((top for top, used_px in shelf_widths.items() if used_px + width <= side_px), next_top)
        if top + height > side_px:
            overflow.append(patch)
            continue
        left = shelf_widths.get(top, 0)
        cells.append((patch, Box(left, top, width, height)))
        shelf_widths[top], next_top = left + width, max(next_top, top + height)
    return cells, overflow


def render_canvas(frame: Frame, canvas: Canvas) -> Image:
    """Draw the patches of `canvas`, with their backgrounds at one colour so that the seams do not show."""
    height, width = frame.small.shape[:2]
    cell_images, backgrounds = [], []
    for patch, cell in canvas.cells:
        source = frame.full() if patch.scale > 1 else frame.small
        box = Bounds(*patch.box.corners).to_box(source.shape, source.shape[1] / width, source.shape[0] / height)
        cell_images.append(pixels := resize_by_area(source[box.slices], cell.width, cell.height))
        border = np.sort(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0, kind="stable")
        backgrounds.append(border[len(border) * 3 // 5] + 1.0)
    common_background = np.median(backgrounds, axis=0)
    image = np.full((canvas.side_px, canvas.side_px, 3), common_background - 1, np.uint8)
    for (_, cell), pixels, background in zip(canvas.cells, cell_images, backgrounds, strict=True):
        gains = np.clip(common_background / background, 1 / _MAX_GAIN, _MAX_GAIN)
        image[cell.slices] = cv2.transform(pixels, np.diag(gains))
    return image


def detect_in_canvas(network: InsectDetector, min_score: float, frame: Frame, canvas: Canvas) -> Boxes:
    """Return the detections in the patches of `canvas`, in pixels of `Frame.small`. Truncated ones are omitted."""
    detections = network.detect(render_canvas(frame, canvas), min_score).tolist()
    centres = [Bounds(*detection[:4]).centre for detection in detections]
    results = []
    for patch, cell in canvas.cells:
        found = [
            (*bounds, score)
            for (*corners, score), centre in zip(detections, centres, strict=True)
            if _contains(cell, *centre) and (bounds := _map_to_frame(corners, patch, cell, frame.small.shape))
        ]
        if found and patch.object_box and all(row[4] < network.threshold for row in found[1:]):
            # The outline of a lone object is more exact than the network's box in so small a patch.
            left, top, right, bottom, score = found[0]
            if (right - left) * (
                bottom - top
            ) >= _MIN_OBJECT_FRACTION * patch.object_box.width * patch.object_box.height:
                x0, y0, x1, y1 = patch.object_box.corners
                found = [(min(left, x0), min(top, y0), max(right, x1), max(bottom, y1), score)]
        results += found
    return np.array(results, np.float32).reshape(-1, 5)


def _map_to_frame(corners: Sequence[float], patch: Patch, cell: Box, shape: Sequence[int]) -> Bounds | None:
    """Clip `corners` to `cell` and convert them. Return None for an insect that the patch may cut through."""
    scale_x, scale_y = patch.box.width / cell.width, patch.box.height / cell.height
    left, right = (patch.box.x + min(max(x - cell.x, 0), cell.width) * scale_x for x in corners[::2])
    top, bottom = (patch.box.y + min(max(y - cell.y, 0), cell.height) * scale_y for y in corners[1::2])
    bounds = Bounds(left, top, right, bottom)
    is_truncated = any(
        abs(edge - patch_edge) < _TRUNCATION_MARGIN_PX and patch_edge != frame_edge
        for edge, patch_edge, frame_edge in zip(bounds, patch.box.corners, (0, 0, shape[1], shape[0]), strict=True)
    )
    return None if is_truncated and not (patch.object_box and _contains(patch.object_box, *bounds.centre)) else bounds


def _contains(box: Box, x: float, y: float) -> bool:
    return 0 <= x - box.x < box.width and 0 <= y - box.y < box.height
