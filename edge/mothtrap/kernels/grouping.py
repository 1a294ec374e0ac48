"""The multi-radius ball query of PointNet++."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mothtrap.errors import InputError
from mothtrap.kernels import _grouping
from mothtrap.kernels.points import Indices, Points, validate_points


class BallGroups(NamedTuple):
    """The result of `query_balls`."""

    members: list[Indices]
    """For each radius: centre x neighbour. The first points within it; a ball with too few repeats its first."""
    offsets: list[Points]
    """For each radius: centre x neighbour x 4. Each member's x, y and z from the centre, in radii, and its value."""
    counts: Indices
    """Centre x radius: the number of points within the radius."""
    sums: Indices
    """Centre x radius: the sum of their values."""


def query_balls(
    xyz: ArrayLike, centres: Indices, radii: Sequence[float], neighbour_counts: Sequence[int], values: ArrayLike = 0
) -> BallGroups:
    """Group `xyz` around the points indexed by `centres`, with `neighbour_counts[i]` members within `radii[i]`.

    `values` holds one integer for each point, or one for all.
    """
    points = validate_points(xyz)
    if not len(centres) or centres.min() < 0 or centres.max() >= len(points):
        raise InputError(f"centres must hold at least one index, each from 0 to {len(points) - 1}")
    if len(radii) != len(neighbour_counts) or not radii or not all(value > 0 for value in (*radii, *neighbour_counts)):
        raise InputError(f"radii {radii} and neighbour_counts {neighbour_counts} must be positive and of equal length")
    members = np.empty((len(centres), sum(neighbour_counts)), np.int32)
    offsets = np.empty((*members.shape, 4), np.float32)
    totals = np.empty((len(centres), len(radii), 2), np.int32)
    _grouping.query_balls(
        points.T.copy(),
        np.full(len(points), values, np.int32),
        np.ascontiguousarray(centres, np.int32),
        np.array(radii, np.float32),
        np.array(neighbour_counts, np.int32),
        np.empty(len(points) + _grouping.PADDING, np.float32),
        members,
        offsets,
        totals,
    )
    stops = accumulate(neighbour_counts)
    slices = [np.s_[:, stop - size : stop] for size, stop in zip(neighbour_counts, stops, strict=True)]
    return BallGroups([members[s] for s in slices], [offsets[s] for s in slices], totals[..., 0], totals[..., 1])
