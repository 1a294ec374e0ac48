"""Selection and smoothing of a track's samples in image coordinates."""

from math import sqrt

import numpy as np

from mothtrap.kernels.clusters import Rows
from mothtrap.kernels.events import Sensor
from mothtrap.kernels.signals import Array, Curve, smooth_locally


def get_positions_px(samples: Rows) -> Array:
    """Return the N x 2 centroids."""
    positions = np.empty((len(samples), 2))
    positions[:, 0], positions[:, 1] = samples["x"], samples["y"]
    return positions


def get_times_ms(samples: Rows) -> Array:
    """Return the sample times in milliseconds."""
    return np.asarray(samples["t"] * 0.001)


def compute_spreads_px(samples: Rows) -> list[float]:
    """Return the events' standard deviations along x and y."""
    return [sqrt(max(samples[axis].sum() / len(samples), 0)) for axis in ("xx", "yy")]


def select_unmixed(samples: Rows) -> Rows:
    """Return the samples that do not overlap another track."""
    return samples.compress(samples["is_mixed"] == 0)


def select_isolated(samples: Rows) -> Rows:
    """Return the samples that neither overlap another track nor are a possible fragment of one."""
    return samples.compress(samples["is_mixed"] + samples["is_fragment"] == 0)


def select_fully_visible(samples: Rows, sensor: Sensor) -> Rows:
    """Return the unmixed samples in which the whole insect is inside the image."""
    if not len(samples := select_unmixed(samples)):
        return samples
    margin_x, margin_y = (2.2 * spread + 2 for spread in compute_spreads_px(samples))
    x, y = samples["x"], samples["y"]
    return samples.compress(
        (np.minimum(x, sensor.width - x) > margin_x) & (np.minimum(y, sensor.height - y) > margin_y)
    )


def smooth_path(samples: Rows, radius_ms: float) -> Curve:
    """Return the smoothed positions in pixels, and velocities in pixels per millisecond."""
    return smooth_locally(get_times_ms(samples), get_positions_px(samples), radius_ms)
