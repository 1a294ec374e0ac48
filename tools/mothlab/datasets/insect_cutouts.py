"""Cuts insects out of photos and labelled frames, for pasting onto other sheets."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Image
from mothtrap.inference.insect_detector import Boxes, compute_iou, resize_by_area

UNIT_RATIO = 160
"""The pixel value of a cutout where it equals its background."""

_MAX_SIDE_PX = 224
_SEGMENTATION_PX = 112
_MARGIN_FRACTION = 0.3


class Cutout(NamedTuple):
    """An object as ratios to its background, so that it takes on the lighting of any sheet."""

    rgba: Image
    """RGB: the ratio times `UNIT_RATIO`, including legs and shadows. Alpha: the body and wings."""
    length_px: float
    """The longer side of the smallest rotated rectangle around the body and wings."""


def create_cutout(ratio: NDArray[np.floating], mask: Image) -> Cutout:
    """Pack `ratio` and `mask` (0 to 255), cropped to the mask and a margin."""
    points = cv2.findNonZero((mask > 127).astype(np.uint8))
    length_px = max(cv2.minAreaRect(points)[1]) + 1
    x, y, width, height = cv2.boundingRect(points)
    margin = round(_MARGIN_FRACTION * length_px)
    rgba = np.dstack([(ratio * UNIT_RATIO + 0.5).clip(0, 255).astype(np.uint8), mask])
    return Cutout(rgba[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin], length_px)


def cut_out_insect(photo: Image, box: Boxes | None = None) -> Cutout | None:
    """Segment the one insect in `photo`, within `box` if given. Return None if the segmentation is unreliable."""
    scale = min(_MAX_SIDE_PX / max(photo.shape[:2]), 1)
    photo = resize_by_area(photo, *(max(round(side * scale), 1) for side in photo.shape[1::-1]))
    scale *= (reduction := _SEGMENTATION_PX / max(photo.shape[:2]))
    small = resize_by_area(photo, *(max(round(side * reduction), 8) for side in photo.shape[1::-1]))
    background = _fit_background(small)
    if background.mean() < 70:
        return None
    ratio = cv2.GaussianBlur(small, (0, 0), 0.8) / background
    mask = _segment_body(ratio, None if box is None else box * scale)
    if mask is None:
        return None
    photo = _shrink_to_sharpness(photo)
    size = photo.shape[1::-1]
    ratio = photo / cv2.resize(background, size)
    mask = resize_by_area(mask * 255, *size)
    if np.count_nonzero(mask > 127) < 20:
        return None
    # An insect much brighter than a dark background would saturate on a white sheet.
    ratio[mask > 127] /= max(np.quantile(ratio[mask > 127], 0.9) / 1.1, 1)
    return create_cutout(_suppress_background_texture(ratio, mask), mask)


def cut_out_labelled_insects(image: Image, boxes: Boxes, ignored_boxes: Boxes) -> Iterator[Cutout]:
    """Yield the insects in `boxes` that touch neither another box nor the border of `image`."""
    all_boxes = np.vstack([boxes, ignored_boxes])
    for box in boxes:
        region = (box + _MARGIN_FRACTION * (box[2:] - box[:2]).max() * np.array([-1, -1, 1, 1])).round()
        if region.min() < 0 or (region[2:] > image.shape[1::-1]).any():
            continue
        if np.count_nonzero(compute_iou(region[None], all_boxes)) == 1:
            left, top, right, bottom = region.astype(int)
            if cutout := cut_out_insect(image[top:bottom, left:right], box - np.array([left, top] * 2, np.float32)):
                yield cutout


def _shrink_to_sharpness(photo: Image) -> Image:
    """Shrink a blurred `photo` until its edges are about 3 pixels wide, so that its size reflects its detail."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY).astype(np.float32)
    steepest_gradient = np.quantile(np.hypot(*np.gradient(grey)), 0.995)
    scale = np.clip(3 * steepest_gradient / (np.ptp(np.quantile(grey, [0.01, 0.99])) + 1), 0.3, 1)
    return resize_by_area(photo, *(max(round(side * scale), 12) for side in photo.shape[1::-1]))


def _get_border_mask(shape: tuple[int, ...]) -> NDArray[np.bool_]:
    is_border = np.ones(shape[:2], bool)
    is_border[3:-3, 3:-3] = False
    return is_border


def _fit_background(image: Image) -> NDArray[np.float32]:
    """Fit a plane to each channel along the border, excluding the 30% of pixels farthest from the median."""
    rows, columns = np.indices(image.shape[:2])
    design, is_border = np.dstack([rows, columns, np.ones_like(rows)]), _get_border_mask(image.shape)
    colours = image[is_border].astype(float)
    deviation = np.abs(colours - np.median(colours, axis=0)).sum(axis=1)
    is_inlier = deviation <= np.quantile(deviation, 0.7)
    coefficients = np.linalg.lstsq(design[is_border][is_inlier], colours[is_inlier])[0]
    return np.asarray(design @ coefficients, np.float32).clip(1)


def _measure_contrast(ratio: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return the distance from the background. Chroma counts more than brightness, which shadows also change."""
    brightness = ratio.mean(axis=2, keepdims=True)
    return np.asarray(np.hypot(brightness[..., 0] - 1, 3 * np.linalg.norm(ratio - brightness, axis=2)), np.float32)


def _segment_body(ratio: NDArray[np.floating], box: Boxes | None) -> Image | None:
    contrast, is_border = _measure_contrast(ratio), _get_border_mask(ratio.shape)
    noise, peak = np.quantile(contrast[is_border], 0.8), np.quantile(contrast, 0.96)
    if peak < 4 * noise:
        return None
    mask = (contrast > max(0.36 * peak, 2.2 * noise)).astype(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    if box is not None:
        left, top, right, bottom = box.round().astype(int).tolist()
        mask[cv2.rectangle(np.zeros_like(mask), (left - 1, top - 1), (right, bottom), [1], -1) == 0] = 0
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    filled = cv2.morphologyEx(cv2.drawContours(mask, contours, -1, [1], -1), cv2.MORPH_OPEN, disc)
    if not (contours := cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]):
        return None
    contour = max(contours, key=cv2.contourArea)
    body = np.asarray(cv2.drawContours(np.zeros_like(mask), [contour], 0, [1], -1), np.uint8)
    x, y, width, height = cv2.boundingRect(contour)
    if box is not None:
        return (
            body if compute_iou(np.array([[x, y, x + width, y + height]], np.float32), box[None])[0, 0] > 0.7 else None
        )
    is_whole = body.sum() > 0.93 * filled.sum() and body[is_border].mean() < 0.02 and max(width, height) > 30
    return body if is_whole and cv2.contourArea(contour) > 0.75 * cv2.contourArea(cv2.convexHull(contour)) else None


def _suppress_background_texture(ratio: NDArray[np.floating], mask: Image) -> NDArray[np.floating]:
    """Outside `mask`, keep only what exceeds the background's noise, fading it out with distance and at the border."""
    contrast = _measure_contrast(ratio)
    noise = np.quantile(contrast[_get_border_mask(ratio.shape)], 0.85) + 0.01
    distance = cv2.distanceTransform((mask < 128).astype(np.uint8), cv2.DIST_L2, 3)
    border_distance = cv2.distanceTransform((~_get_border_mask(ratio.shape)).astype(np.uint8), cv2.DIST_L2, 3)
    fade = (2 - distance / (0.1 * max(mask.shape))).clip(0, 1) * (border_distance / 4).clip(0, 1)
    weight = np.maximum((contrast / noise - 1).clip(0, 1) * fade * (ratio.mean(axis=2) < 1), mask / 255)
    return np.asarray(1 + (ratio - 1) * weight[..., None])
