"""The Kalman state at each end of a tracklet, and the distances between an end and a later start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels import _linking
from mothtrap.kernels.clusters import Rows
from mothtrap.kernels.events import Sensor

LINK_FEATURES = (
    *("log_mahalanobis2", "log_position_distance2", "log_velocity_distance2", "log_determinant", "log_midpoint_error"),
    *("log_gap", "speed_ratio", "log_speed", "size_ratio", "rate_ratio", "log_rate", "log_sample_count"),
    *("log_edge_distance", "is_same_track"),
)
_ENDPOINT = np.dtype(
    [("track", "i8"), ("t", "i8"), ("state", [(f"f{index}", "f4") for index in range(7)])]
    + [(name, "f4") for name in ("size_px", "events", "edge_px", "sample_count")],
    align=True,
)


class Endpoint(NamedTuple):
    """One end of a tracklet, in pixels and milliseconds. The variances are those of each axis."""

    track: int
    t_us: int
    x: float
    y: float
    vx: float
    vy: float
    position_variance: float
    covariance: float
    velocity_variance: float
    size_px: float
    events_per_slice: float
    edge_px: float
    sample_count: int


def estimate_endpoint(samples: Rows, at_end: bool, sensor: Sensor) -> Endpoint:
    """Filter `samples` forwards to their end, or backwards to their start."""
    if not len(samples):
        raise ValueError("samples is empty")
    return Endpoint(*_linking.estimate_endpoint(samples, at_end, *sensor))


def compute_link_features(ends: Sequence[Endpoint], starts: Sequence[Endpoint]) -> NDArray[np.float32]:
    """Return the `LINK_FEATURES` of every pair, with shape (end, start, feature)."""
    features = np.empty((len(ends), len(starts), len(LINK_FEATURES)), np.float32)
    end_rows, start_rows = (np.array([(*e[:2], e[2:9], *e[9:]) for e in side], _ENDPOINT) for side in (ends, starts))
    _linking.compute_link_features(end_rows, start_rows, features)
    return features
