"""Types and input validation shared by the point-cloud kernels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mothtrap.errors import InputError

type Points = NDArray[np.float32]
type Indices = NDArray[np.int32]

MAX_POINT_COUNT = 1 << 24
_MAX_COORDINATE = 1e15  # squared distances must fit a float32


class PointCloud(NamedTuple):
    """Events as points (x, y, t) with a polarity each."""

    xyz: Points
    polarity: NDArray[np.int8]
    """1 or -1, or 0 if unknown."""
    path_length: float = 0.0
    """The insect's displacement during the segment, in units of the cloud's spread."""

    def take(self, indices: NDArray[np.integer]) -> "PointCloud":
        """Return the points at `indices`."""
        return PointCloud(self.xyz.take(indices, axis=0), self.polarity.take(indices), self.path_length)


def validate_points(xyz: ArrayLike) -> Points:
    """Return `xyz` as a contiguous N x 3 float32 array. Raise `InputError` for another shape or non-finite values."""
    points = np.ascontiguousarray(xyz, np.float32)
    if points.ndim != 2 or points.shape[1] != 3 or not 0 < len(points) <= MAX_POINT_COUNT:
        raise InputError(f"xyz must be N x 3, with N from 1 to {MAX_POINT_COUNT:,}, not {points.shape}")
    if not np.abs(points).max() < _MAX_COORDINATE:
        raise InputError(f"xyz must be finite, and within {_MAX_COORDINATE:g} of the origin")
    return points
