"""The neighbourhood velocity of Pohle-Fröhlich et al. 2025."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mothtrap.errors import InputError
from mothtrap.kernels._velocity import find_last_within


def neighbourhood_velocity(xyz_m: ArrayLike, t_us: ArrayLike, radius_m: float = 0.05) -> NDArray[np.float64]:
    """Return the speed of each event of one track in m/s: distance over time to the latest event within `radius_m`.

    `xyz_m` is N x 3 and `t_us` has N times, in any order. Of equally late events the one with the highest index is
    taken. The speed is NaN where no neighbour is later. The search is exact.
    """
    xyz, t = np.ascontiguousarray(xyz_m, dtype=np.float64), np.asarray(t_us)
    if t.ndim != 1 or (xyz.shape != (len(t), 3) and (xyz.size or t.size)):
        raise InputError(f"expected N x 3 positions and N times, not {xyz.shape} and {t.shape}")
    if not (np.isfinite(xyz).all() and np.isfinite(t).all()):
        raise InputError("positions and times must be finite; leave out the events that have no depth")
    if not radius_m >= 0:
        raise InputError(f"radius_m must not be negative, and is {radius_m}")
    if not len(t):
        return np.empty(0)
    t = t.astype(np.float64 if t.dtype.kind == "f" else np.int64, copy=False)
    if (t[1:] >= t[:-1]).all():
        return _compute_sorted_speeds(xyz, t, radius_m)
    order = np.argsort(t, kind="stable")
    speeds = np.empty(len(t))
    speeds[order] = _compute_sorted_speeds(xyz.take(order, axis=0), t[order], radius_m)
    return speeds


def _compute_sorted_speeds(xyz: NDArray[np.float64], t_us: NDArray[np.number], radius_m: float) -> NDArray[np.float64]:
    last = np.empty(len(xyz), np.int64)
    find_last_within(xyz, radius_m, last)
    step_m, step_us = xyz.take(last, axis=0) - xyz, t_us[last] - t_us
    speeds: NDArray[np.float64] = np.sqrt(np.einsum("ij,ij->i", step_m, step_m))
    return speeds / np.where(step_us > 0, step_us * 1e-6, np.nan)
