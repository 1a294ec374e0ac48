"""Mean distance to the k nearest neighbours, for statistical outlier removal."""

import numpy as np
from numpy.typing import ArrayLike

from mothtrap.errors import InputError
from mothtrap.kernels import _spacing
from mothtrap.kernels.points import Points, validate_points

MAX_NEIGHBOUR_COUNT = 1024


def compute_mean_spacing(xyz: ArrayLike, neighbour_count: int) -> Points:
    """Return each point's mean distance to its `neighbour_count` nearest points, itself included, as in Open3D."""
    points = validate_points(xyz).T.copy()
    size = points.shape[1]
    if not 0 < neighbour_count <= (limit := min(size, MAX_NEIGHBOUR_COUNT)):
        raise InputError(f"neighbour_count must be from 1 to {limit} for {size} points, not {neighbour_count}")
    longest_axis = int((points.max(axis=1) - points.min(axis=1)).argmax())
    order, block_count = points[longest_axis].argsort(), -(-size // _spacing.PADDING)
    axes = np.full((3, block_count * _spacing.PADDING), np.inf, np.float32)
    for axis in range(3):
        axes[axis, :size] = points[(longest_axis + axis) % 3].take(order)
    sorted_means, means = np.empty((2, size), np.float32)
    masks, squares = np.empty(block_count + 1, np.uint32), np.empty((block_count + 1) * _spacing.PADDING, np.float32)
    _spacing.measure_spacing(axes, neighbour_count, masks, squares, sorted_means)
    means[order] = sorted_means
    return means
