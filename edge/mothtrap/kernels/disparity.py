"""Rectification, and block matching on linear time surfaces. The layouts mirror cext/disparity.pyx."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mothtrap.kernels import _disparity
from mothtrap.kernels.clusters import Rows

GRID_STEP_PX = 16
RECTIFIED_EVENT = np.dtype([("x", "f4"), ("y", "f4"), ("ms", "f4"), ("p", "i2"), ("weight", "i2")])
"""A rectified event."""


def rectify_events(points: Rows, grid: NDArray[np.float32], start_us: int) -> Rows:
    """Rectify `points`. `grid` holds the rectified position of every 16th pixel, to beyond the sensor's far edges."""
    rectified = np.empty(len(points), RECTIFIED_EVENT)
    _disparity.rectify_events(points, grid, start_us, rectified)
    return rectified


def match_blocks(
    left: Rows, right: Rows, spans: ArrayLike, windows: ArrayLike, max_disparity_px: float
) -> NDArray[np.float64]:
    """Return each window's disparity and its score, from 0 to 1.

    A window is x, y, time, vx, vy, cell size and length in time. Its span is start and stop in `left`, then in `right`.
    """
    spans, windows = np.ascontiguousarray(spans, np.intp), np.ascontiguousarray(windows, np.float32)
    results = np.empty((len(windows), 2))
    _disparity.Matcher().match(left, right, spans, windows, max_disparity_px, results)
    return results
