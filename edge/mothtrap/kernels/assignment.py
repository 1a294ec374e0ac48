"""Exact minimum-cost assignment, shared by the sheet and flight trackers."""

from math import inf, isfinite

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mothtrap.kernels._assignment import solve

type Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]


def assign(cost: ArrayLike) -> Pairs:
    """Assign every row or every column, whichever are fewer, at the minimum total cost.

    `cost` is a matrix of any real dtype and layout, in which `inf` forbids a pair. Returns the row indices, ascending,
    and their column indices, as SciPy's `linear_sum_assignment` does. Raises ValueError on NaN, on `-inf`, or if every
    complete assignment has a forbidden pair.
    """
    return solve(cost, inf)


def match(cost: ArrayLike, max_cost: float) -> Pairs:
    """Assign rows to columns, leaving any of them unmatched if that costs less.

    Minimises the sum of `cost - max_cost` over the pairs, each of which costs less than `max_cost`. Returns row and
    column indices as `assign` does. A C-ordered float64 matrix is not copied.
    """
    if not isfinite(max_cost):
        raise ValueError(f"max_cost must be finite, not {max_cost}")
    return solve(cost, max_cost)
