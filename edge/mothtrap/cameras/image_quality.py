"""Measure the brightness and sharpness of a frame."""

from typing import NamedTuple

import cv2
import numpy as np

from mothtrap.frames import Image

_MIN_BRIGHTNESS, _MAX_BRIGHTNESS = 40, 250
_MIN_FOCUS = 0.55
_EDGE_CONTRAST = 0.15  # as a fraction of the sheet's brightness
_MIN_EDGE_PX = 60
_FINE_KERNEL, _COARSE_KERNEL = np.ones((3, 3), np.uint8), np.ones((11, 11), np.uint8)


class ImageQuality(NamedTuple):
    """The brightness and focus of one frame."""

    brightness: float
    """The brightness of the sheet, from 0 to 255."""
    focus: float | None
    """The fraction of edge contrast within three pixels: near 1 if sharp. None if the image has no edges."""

    @property
    def is_blurred(self) -> bool:
        """Whether `focus` is known and below the threshold."""
        return self.focus is not None and self.focus < _MIN_FOCUS

    @property
    def is_badly_exposed(self) -> bool:
        """Whether the sheet is dark or overexposed."""
        return not _MIN_BRIGHTNESS <= self.brightness <= _MAX_BRIGHTNESS

    @property
    def error_message(self) -> str | None:
        """The fault and its fix if the image is dark, overexposed or blurred, otherwise None."""
        if self.brightness < _MIN_BRIGHTNESS:
            return "the image is dark: check the lamps"
        if self.brightness > _MAX_BRIGHTNESS:
            return "the image is overexposed: check camera.exposure_ms"
        return "the image is blurred: clean the lens and check the focus" if self.is_blurred else None


def measure_sheet_brightness(image: Image) -> float:
    """Return the 60th percentile of green, from 0 to 255. Moths and dark borders bias the median low."""
    green_values = image[::8, ::8, 1].ravel()
    rank = len(green_values) * 6 // 10
    return float(np.partition(green_values, rank)[rank])


def measure_image_quality(image: Image) -> ImageQuality:
    """Measure `image`, an RGB frame at detection resolution."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    brightness = measure_sheet_brightness(image)
    coarse_gradient = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _COARSE_KERNEL)
    fine_gradient = cv2.dilate(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _FINE_KERNEL), _COARSE_KERNEL)
    edges = coarse_gradient > _EDGE_CONTRAST * max(brightness, _MIN_BRIGHTNESS)
    if np.count_nonzero(edges) < _MIN_EDGE_PX:
        return ImageQuality(brightness, None)
    # The largest gradient nearby may belong to a stronger edge just outside the window.
    contrast = cv2.dilate(coarse_gradient, _FINE_KERNEL)[edges]
    return ImageQuality(brightness, round(float(np.minimum(fine_gradient[edges], contrast).sum() / contrast.sum()), 2))
