"""Converts a crop to the network input, identically in training and on the trap."""

import math
from collections.abc import Iterator
from typing import Literal

import cv2
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from mothtrap.frames import Image
from mothtrap.inference.segmentation import Outline, find_outline

# The diagonal of the insect's box, as a multiple of the longer side of its crop.
DIAGONAL_PER_CROP_SIDE = 0.75 * math.sqrt(2)

_SAMPLE_PX, _BORDER_PX = 24, 2
_IS_BORDER = np.pad(np.zeros((_SAMPLE_PX - 2 * _BORDER_PX,) * 2, bool), _BORDER_PX, constant_values=True)
_MIN_SHEET_GREY = 70
_DARKENING_GAMMA = 1.8


class CropSettings(Struct, frozen=True, kw_only=True):
    """The preprocessing parameters of a moth or order bundle."""

    size_px: int = 288
    fit: Literal["pad", "stretch", "centre_crop"] = "pad"
    """How a crop is made square. `pad` uses the sheet colour."""
    side_per_diagonal: float = 1.0
    """With `pad`: the side of the square as a multiple of the diagonal of the insect's box."""
    sheet_grey: int | None = 190
    """Exposure and white balance are corrected towards a sheet of this grey. None disables the correction."""
    align: bool = False
    """The network was trained on photos with the insect's major axis horizontal. See `iter_pass_inputs`."""
    min_crop_px: int | None = None
    """The minimum longer side of a crop that gets a taxon. By default a quarter of `size_px`."""
    max_pass_count: int = 4
    """The maximum number of network passes over one crop, each in another orientation."""


def iter_pass_inputs(crop: Image, settings: CropSettings) -> Iterator[Image]:
    """Yield up to `settings.max_pass_count` network inputs for the RGB `crop`, each in another orientation.

    With `settings.align`, they show the segmented insect along its major axis. All but the first are then darkened too,
    because moths are paler in trap images than in flash photos.
    """
    outline = find_outline(crop) if settings.align else None
    square = _align_crop(crop, outline, settings) if outline else prepare_crop(crop, settings)
    yield square
    if settings.align and settings.sheet_grey:
        square = _darken(square, settings.sheet_grey)
    for pass_index in range(1, settings.max_pass_count):
        square = np.asarray(cv2.transpose(square if pass_index % 2 else cv2.flip(square, -1)), np.uint8)
        yield square


def prepare_crop(crop: Image, settings: CropSettings) -> Image:
    """Return the RGB `crop` as a square network input of `settings.size_px`."""
    size, (height, width) = settings.size_px, crop.shape[:2]
    sheet = estimate_sheet_colour(crop)
    match settings.fit:
        case "pad":
            side = max(settings.side_per_diagonal * DIAGONAL_PER_CROP_SIDE, 1) * max(height, width)
            scaled_size = max(round(width * size / side), 1), max(round(height * size / side), 1)
        case "centre_crop":
            side = min(height, width)
            crop, scaled_size = crop[(height - side) // 2 :, (width - side) // 2 :][:side, :side], (size, size)
        case "stretch":
            scaled_size = size, size
    crop, _ = _reduce_crop(crop, min(crop.shape[1] / scaled_size[0], crop.shape[0] / scaled_size[1]))
    left, top = (size - scaled_size[0]) // 2, (size - scaled_size[1]) // 2
    right, bottom = size - scaled_size[0] - left, size - scaled_size[1] - top
    scaled = cv2.resize(crop, scaled_size)
    square = cv2.copyMakeBorder(scaled, top, bottom, left, right, cv2.BORDER_CONSTANT, value=sheet.tolist())
    return _balance_colour(np.asarray(square, np.uint8), sheet, settings.sheet_grey)


def estimate_sheet_colour(crop: Image) -> NDArray[np.float64]:
    """Return the median colour of the border of `crop`."""
    border = np.sort(cv2.resize(crop, (_SAMPLE_PX, _SAMPLE_PX))[_IS_BORDER], axis=0)
    return np.asarray(border[len(border) // 2], np.float64)


def _align_crop(crop: Image, outline: Outline, settings: CropSettings) -> Image:
    """Return a square around the outline's box, rotated so that its major axis is horizontal."""
    sheet, size, box = estimate_sheet_colour(crop), settings.size_px, outline.box
    scale = size / (settings.side_per_diagonal * math.hypot(box.width, box.height))
    crop, factor = _reduce_crop(crop, 1 / scale)
    centre = np.array([box.x + box.width / 2, box.y + box.height / 2]) / factor - 0.5
    transform = cv2.getRotationMatrix2D(centre.tolist(), math.degrees(outline.axis_rad or 0), scale * factor)
    transform[:, 2] += (size - 1) / 2 - centre
    square = cv2.warpAffine(crop, transform, (size, size), borderValue=sheet.tolist())
    return _balance_colour(np.asarray(square, np.uint8), sheet, settings.sheet_grey)


def _reduce_crop(crop: Image, reduction: float) -> tuple[Image, int]:
    """Average areas by the nearest integer factor, which is fast, so that bilinear interpolation does not alias."""
    factor = max(min(round(reduction), *crop.shape[:2]), 1)
    if factor == 1:
        return crop, 1
    reduced = cv2.resize(crop, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return np.asarray(reduced, np.uint8), factor


def _balance_colour(square: Image, sheet: NDArray[np.float64], target_grey: int | None) -> Image:
    """Scale each channel towards `target_grey`. Gains are clipped, since a background may be bark or a leaf."""
    grey = sheet.mean()
    if target_grey is None or grey < _MIN_SHEET_GREY:
        return square
    gains = min(max(target_grey / grey, 0.8), 1.7) * (grey / np.maximum(sheet, 1)).clip(0.7, 1.4)
    return np.asarray(cv2.transform(square, np.diag(gains)), np.uint8)


def _darken(square: Image, sheet_grey: int) -> Image:
    curve = sheet_grey * (np.arange(256) / sheet_grey) ** _DARKENING_GAMMA
    return np.asarray(cv2.LUT(square, curve.clip(0, 255).round().astype(np.uint8)), np.uint8)
