"""Apply `sheet.region` to an image."""

import numpy as np

from mothtrap.frames import Image

type Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the image."""

_OUTLINE_COLOUR = (255, 0, 255)
_OUTLINE_FRACTION = 0.003  # of the image width


def crop_to_region(image: Image, region: Region | None, margin_px: int = 0) -> Image:
    """Return a view of `region` and its margin, at least one pixel in size. Without a region, return `image`."""
    if region is None:
        return image
    height, width = image.shape[:2]
    left, top, right, bottom = (int(edge * side) for edge, side in zip(region, (width, height) * 2, strict=True))
    rows = slice(max(top - margin_px, 0), max(bottom, top + 1) + margin_px)
    return image[rows, max(left - margin_px, 0) : max(right, left + 1) + margin_px]


def draw_region(image: Image, region: Region | None) -> Image:
    """Return a contiguous image with `region` outlined and the rest darkened. Pixels inside it are unchanged."""
    if region is None:
        return np.ascontiguousarray(image)
    drawn = np.ascontiguousarray(image // 2, np.uint8)
    crop_to_region(drawn, region, max(round(_OUTLINE_FRACTION * image.shape[1]), 1))[:] = _OUTLINE_COLOUR
    crop_to_region(drawn, region)[:] = crop_to_region(image, region)
    return drawn
