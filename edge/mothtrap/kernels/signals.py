"""Local linear regression of a path, and time-binned spatial moments of the events around it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mothtrap.kernels import _signals
from mothtrap.kernels.clusters import SLICE_US, Rows

type Array = NDArray[np.float64]

BIN_US = 250


class Curve(NamedTuple):
    """Fitted values and their time derivatives."""

    values: Array
    slopes: Array


def smooth_locally(t: ArrayLike, values: ArrayLike, radius: float, at: ArrayLike | None = None) -> Curve:
    """Fit N x K `values` by local linear regression within `radius`, at the times `at`. Times must ascend."""
    times, columns = np.ascontiguousarray(t, float), np.ascontiguousarray(values, float)
    query_times = times if at is None else np.ascontiguousarray(at, float)
    if not len(times) == len(columns) > 0:
        raise ValueError(f"t and values must have the same non-zero length, not {len(times)} and {len(columns)}")
    curve = Curve(*np.empty((2, len(query_times), columns.shape[1])))
    _signals.fit_lines(times, columns, radius, query_times, *curve)
    return curve


def bin_patterns(samples: Rows, points: Rows, path: Curve, spread_px: Array) -> NDArray[np.float32]:
    """Return a (time bin, 12) array of moments, from the first sample's slice to the last one's.

    `path` holds each sample's position, and its velocity in pixels per millisecond.
    """
    start_us = int(samples["t"][0]) - SLICE_US // 2
    bins = np.zeros(((int(samples["t"][-1]) + SLICE_US // 2 - start_us) // BIN_US + 1, 12), np.float32)
    _signals.bin_patterns(points, samples, *path, spread_px, start_us, BIN_US, bins)
    return bins[:-1]
