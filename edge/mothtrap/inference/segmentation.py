"""Segments the insect in a crop or photo, for which no detection provides a box and an axis."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Box, Image

_SEARCH_PX = 96
_MIN_ELONGATION = 1.25


class Outline(NamedTuple):
    """The bounding box, major axis and convex hull of an insect."""

    box: Box
    axis_rad: float | None
    hull: NDArray[np.float32]
    """The convex hull, as (x, y) in image pixels."""


def get_full_image_outline(image: Image) -> Outline:
    """Return the outline assumed for an insect that fills `image`."""
    height, width = image.shape[:2]
    side = max(round(0.75 * max(height, width)), 1)
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    return Outline(Box((width - side) // 2, (height - side) // 2, side, side), None, corners)


def find_outline(image: Image) -> Outline | None:
    """Return the insect's outline without legs and antennae, or None if the background is not uniform."""
    height, width = image.shape[:2]
    search_size = np.maximum(np.rint(np.array([width, height]) * _SEARCH_PX / max(height, width)), 1).astype(int)
    mask = _segment_foreground(
        np.asarray(cv2.resize(image, search_size.tolist(), interpolation=cv2.INTER_AREA), np.uint8)
    )
    count, components, statistics, centres = cv2.connectedComponentsWithStats(mask)
    if count < 2:
        return None
    off_centre = np.linalg.norm(centres[1:] / search_size - 0.5, axis=1)
    weights = statistics[1:, cv2.CC_STAT_AREA] * np.exp(-((off_centre / 0.3) ** 2))
    body = np.isin(components, 1 + np.flatnonzero(weights >= 0.12 * weights.max()))
    if _get_border_pixels(body).mean() > 0.15:
        return None
    rows, columns = np.nonzero(body)
    points = ((np.column_stack([columns, rows]) + 0.5) * (width, height) / search_size).astype(np.float32)
    hull = np.asarray(cv2.convexHull(points), np.float32)[:, 0]
    box = Box(*cv2.boundingRect(hull))
    if max(box.width, box.height) < 0.2 * max(height, width):
        return None
    return Outline(box, _compute_major_axis(hull), hull)


def _get_border_pixels(image: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _segment_foreground(small: Image) -> NDArray[np.uint8]:
    colours = cv2.cvtColor(cv2.blur(small, (3, 3)), cv2.COLOR_RGB2Lab) * np.array([1, 3, 3], np.float32)
    distance = (
        np.linalg.norm(colours - np.median(_get_border_pixels(colours), axis=0), axis=2).clip(0, 255).astype(np.uint8)
    )
    otsu, _ = cv2.threshold(distance, 0, 1, cv2.THRESH_OTSU)
    # Below Otsu's threshold to include pale wings, but above the background noise.
    threshold = max(min(otsu, max(0.6 * otsu, 2.5 * np.percentile(_get_border_pixels(distance), 75))), 8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    return np.asarray(cv2.morphologyEx((distance > threshold).astype(np.uint8), cv2.MORPH_OPEN, disc), np.uint8)


def _compute_major_axis(hull: NDArray[np.float32]) -> float | None:
    moments = cv2.moments(hull)
    anisotropy, skew = moments["mu20"] - moments["mu02"], 2 * moments["mu11"]
    total, difference = moments["mu20"] + moments["mu02"], math.hypot(anisotropy, skew)
    if total + difference <= _MIN_ELONGATION**2 * (total - difference):
        return None
    return math.atan2(skew, anisotropy) / 2
