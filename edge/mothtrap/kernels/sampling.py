"""Exact farthest-point sampling."""

import numpy as np
from numpy.typing import ArrayLike

from mothtrap.errors import InputError
from mothtrap.kernels import _sampling
from mothtrap.kernels.points import Indices, validate_points


def sample_farthest_points(xyz: ArrayLike, count: int) -> Indices:
    """Return `count` distinct indices into `xyz`: 0, and then repeatedly the point farthest from those selected."""
    points = validate_points(xyz)
    if not 0 < count <= len(points):
        raise InputError(f"count must be from 1 to the number of points, {len(points)}, not {count}")
    indices = np.empty(count, np.int32)
    _sampling.sample_farthest(points, indices)
    return indices
