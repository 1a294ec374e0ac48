"""Runs the detector network only where the image has changed and the tracks do not explain it.

A large region is examined in `Frame.small`, which needs no further decoding. What that leaves unexplained, and every
small region, is examined one frame later at the network's full resolution, if it is still there.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mothtrap.frames import Box, Frame, Image
from mothtrap.inference.insect_detector import (
    MAX_PASS_PIXELS,
    Boxes,
    InsectDetector,
    get_default_scale,
    suppress_overlaps,
)
from mothtrap.kernels.appearance import measure_objects
from mothtrap.sheet.change_detection import Changes
from mothtrap.sheet.mosaic import CANVAS_SIDES_PX, Patch, detect_in_canvas, pack_patches
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.regions import CoverageMask, get_bounding_box, is_touching, merge_boxes

_NO_BOXES: Boxes = np.empty((0, 5), np.float32)
# Fractions of a region that the boxes of unmoved tracks must cover to explain it.
_EXPLAINED_CHANGE_FRACTION, _EXPLAINED_DEFERRED_FRACTION = 0.9, 0.7
_MAX_SETTLED_CHANGE_FRACTION = 0.3
_TRACK_MARGIN_PX = 2
_MAX_MOSAIC_PIXELS = 0.7 * MAX_PASS_PIXELS


class Region(NamedTuple):
    """A part of `Frame.small` that holds something unexplained."""

    box: Box
    foreground_box: Box
    is_compact: bool
    """The foreground is one solid object."""
    is_settled: bool
    """It was deferred from the previous frame, and has not changed since."""


class GatedDetector:
    """Chooses the regions and scales for `network`. In a time-lapse nothing is deferred, because one frame counts."""

    def __init__(self, network: InsectDetector, parameters: SheetParameters, *, is_time_lapse: bool) -> None:
        self.input_pixel_count = 0
        """The total size of the network's inputs so far."""
        self._network, self._parameters, self._is_time_lapse = network, parameters, is_time_lapse
        self._min_score = parameters.tracking_score_factor * network.threshold
        self._deferred: list[Box] = []
        self._passes_until_full_pass: int | None = None

    @property
    def has_deferred_regions(self) -> bool:
        """Whether the next frame must be examined even if it is static."""
        return bool(self._deferred)

    def find_regions(
        self, image: Image, changes: Changes, unmoved: Sequence[Box], displaced: Sequence[Box]
    ) -> list[Region]:
        """Return what `changes` and the last boxes of the `displaced` tracks hold, except within `unmoved` tracks.

        The regions that `detect` deferred are returned once, as settled.
        """
        if not (changes.boxes or displaced or self._deferred):
            return []
        explained = CoverageMask(image.shape, unmoved, _TRACK_MARGIN_PX)
        changed = [
            box
            for box in changes.boxes
            if self._is_time_lapse or explained.get_fraction(box) < _EXPLAINED_CHANGE_FRACTION
        ]
        still_changing = CoverageMask(image.shape, changed)
        settled = [
            box
            for box in self._deferred
            if explained.get_fraction(box) < _EXPLAINED_DEFERRED_FRACTION
            and still_changing.get_fraction(box) < _MAX_SETTLED_CHANGE_FRACTION
        ]
        self._deferred = []
        min_size_px = self._parameters.min_size_fraction * max(image.shape) - 1
        return [
            Region(box, foreground_box, appearance.is_compact(max(foreground_box[2:])), is_settled)
            for is_settled, boxes in ((False, merge_boxes([*changed, *displaced])), (True, settled))
            for box in boxes
            for foreground_box, appearance, _ in measure_objects(image, changes.gains, [box.expand(1, image.shape)])
            if appearance.contrast >= self._parameters.min_region_contrast and max(foreground_box[2:]) >= min_size_px
        ]

    def detect(self, frame: Frame, regions: Sequence[Region], resting: Sequence[Box], *, is_urgent: bool) -> Boxes:
        """Return the insects in `regions`, or in the whole frame. If `is_urgent`, small regions are not deferred."""
        is_fine = {region: region.is_settled or self._is_time_lapse or is_urgent for region in regions}
        self._deferred = [region.foreground_box for region in regions if not is_fine[region]]
        min_size_px = self._parameters.min_coarse_size_px
        examined = {r: fine for r, fine in is_fine.items() if fine or max(r.foreground_box[2:]) >= min_size_px}
        patches = self._create_patches(examined, resting, frame.small.shape)
        if not patches and self._passes_until_full_pass is not None:
            return _NO_BOXES
        if self._passes_until_full_pass and all(max(patch.size) <= CANVAS_SIDES_PX[-1] for patch in patches):
            canvases = list(pack_patches(patches))
            if (pixel_count := sum(canvas.side_px**2 for canvas in canvases)) <= _MAX_MOSAIC_PIXELS:
                self.input_pixel_count += pixel_count
                self._passes_until_full_pass -= 1
                results = [detect_in_canvas(self._network, self._min_score, frame, canvas) for canvas in canvases]
                return suppress_overlaps(np.concatenate(results))
        self._passes_until_full_pass, self._deferred = self._parameters.full_pass_interval, []
        return self.detect_everywhere(frame.full(), frame.small.shape)

    def detect_everywhere(self, image: Image, shape: Sequence[int]) -> Boxes:
        """Run one full pass on `image`, and scale the boxes to an image of `shape`."""
        self.input_pixel_count += MAX_PASS_PIXELS
        boxes = self._network.detect_frame(image, self._min_score)
        boxes[:, :4] *= np.tile([shape[1] / image.shape[1], shape[0] / image.shape[0]], 2)
        return boxes

    def _create_patches(self, regions: dict[Region, bool], resting: Sequence[Box], shape: Sequence[int]) -> list[Patch]:
        """Return patches for `regions`, each with whether it needs the full resolution.

        A lone object is scaled to the size that the network needs. Anything else may hold small insects, and includes
        the `resting` insects that it touches, since the network would take a part of one for a new insect.
        """
        parameters, patches = self._parameters, []
        groups: dict[float, list[Box]] = defaultdict(list)
        for region, is_fine in regions.items():
            scale = get_default_scale(shape[1], shape[0]) if is_fine else 1.0
            neighbours = [box for box in resting if is_touching(box, region.foreground_box)]
            is_alone = region.is_compact and not neighbours
            if is_alone and not region.is_settled:
                scale = min(scale, max(parameters.patch_object_size_px / max(region.foreground_box[2:]), scale / 2))
            core = get_bounding_box([region.foreground_box, *neighbours])
            box = get_bounding_box([core.expand(math.ceil(parameters.patch_margin_px / scale), shape), region.box])
            if is_alone:
                patches.append(Patch(box, scale, core))
            elif neighbours:
                groups[scale].append(box)
            else:
                patches.append(Patch(box, scale))
        return patches + [Patch(box, scale) for scale, boxes in groups.items() for box in merge_boxes(boxes)]
