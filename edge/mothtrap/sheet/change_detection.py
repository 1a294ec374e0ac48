"""Finds what has changed between frames, independently of exposure and white balance."""

from typing import NamedTuple

import cv2
import numpy as np

from mothtrap.frames import Box, Image
from mothtrap.kernels.appearance import measure_objects
from mothtrap.kernels.blobs import MAX_GAIN, BlobFinder
from mothtrap.kernels.templates import match_templates
from mothtrap.sheet.parameters import SheetParameters

type Gains = tuple[float, float, float]

NORMALISED_SHEET_LEVEL = 200
_METER_STEP_PX = 12


class Changes(NamedTuple):
    """The differences between a frame and the last frame that had any."""

    gains: Gains
    """Per channel, the factor that brings the sheet to `NORMALISED_SHEET_LEVEL`."""
    boxes: list[Box]
    is_static: bool
    """Every pixel is within the change threshold, so there is no need to match templates."""


def measure_gains(image: Image) -> Gains:
    """Return the gains that normalise the sheet, from the brighter pixels of each channel."""
    samples = np.sort(image[::_METER_STEP_PX, ::_METER_STEP_PX].reshape(-1, 3).T, kind="stable")
    count = samples.shape[1]
    levels = samples[:, count * 6 // 10 : count * 9 // 10 + 1].mean(axis=1)
    # The floor keeps the gain finite for a channel that a coloured lamp does not light.
    red, green, blue = (NORMALISED_SHEET_LEVEL / np.maximum(levels, levels.max() / 4 + 1)).tolist()
    return red, green, blue


class ChangeDetector:
    """Compares frames of one shape with a reference frame.

    The reference is replaced only when something has changed, so that a slow change accumulates until it is found.
    A pixel that returns to the background is no change: a departure shows in the track's template. The background is
    each pixel's brightest recent value, which fades by one level at each replacement.
    """

    def __init__(self, shape: tuple[int, int], parameters: SheetParameters) -> None:
        self._parameters = parameters
        self._finder = BlobFinder(*shape)
        self._reference = np.zeros((*shape, 3), np.uint8)
        self._background = np.zeros_like(self._reference)
        self._reference_gains: Gains | None = None
        self._threshold = 0

    def find_changes(self, image: Image) -> Changes | None:
        """Return the changes in `image`, or None if it is too dark. In the first frame everything has changed."""
        if self._reference_gains and cv2.norm(image, self._reference, cv2.NORM_INF) <= self._threshold:
            return Changes(self._reference_gains, [], is_static=True)
        parameters, gains = self._parameters, measure_gains(image)
        brightness = NORMALISED_SHEET_LEVEL / min(gains)
        if brightness < parameters.min_brightness_level:
            return None
        self._threshold = max(round(parameters.change_contrast * brightness), parameters.min_change_level)
        ratios = [before / now for before, now in zip(self._reference_gains or (), gains, strict=False)]
        if self._reference_gains and max(ratios) <= MAX_GAIN:
            references = self._reference, self._background
            blobs = self._finder.find_blobs(image, *references, ratios, self._threshold, parameters.min_change_area_px)
            boxes = self._remove_shifted(image, gains, blobs, self._reference_gains) if blobs else []
            if blobs:
                self._update_background(image, ratios)
        else:
            blobs = boxes = [Box(0, 0, image.shape[1], image.shape[0])]
            self._background[:] = image
        if blobs:
            self._reference[:], self._reference_gains = image, gains
        return Changes(gains, boxes, is_static=False)

    def _update_background(self, image: Image, ratios: list[float]) -> None:
        cv2.transform(self._background, np.column_stack([np.diag(ratios), [-1] * 3]), self._background)
        cv2.max(self._background, image, self._background)

    def _remove_shifted(self, image: Image, gains: Gains, blobs: list[Box], reference_gains: Gains) -> list[Box]:
        """Drop the blobs whose surroundings are in the reference too, a few pixels away: wind, or a fidgeting moth."""
        radius_px, min_similarity = self._parameters.search_radius_px, self._parameters.unmoved_similarity
        templates = [measure_objects(image, gains, [blob.expand(2, image.shape)])[0].template for blob in blobs]
        matches = match_templates(self._reference, reference_gains, templates, [(0, 0)] * len(blobs), radius_px)
        return [
            blob
            for blob, match in zip(blobs, matches, strict=True)
            if min(match.similarity, match.foreground_similarity) < (1 + min_similarity) / 2
        ]
