"""The gated cost matrix between tracks and detections."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels._pair_costs import fill


class Features(NamedTuple):
    """The position and appearance of one track or detection."""

    x: float
    y: float
    log_length: float
    log_breadth: float
    brightness: float
    redness: float
    blueness: float
    shape_weight: float = 1.0
    """Scales the length and breadth terms if this is the smaller of a pair. Under 1 for a truncated insect."""
    penalty: float = 0.0
    """Of a track: added to all its costs."""
    radius: float = 0.0
    """Of a track: a detection within this distance overlaps it."""
    gate: float = 0.0
    """Of a track: a detection beyond this distance is forbidden."""


class Weights(NamedTuple):
    """The weights of the cost terms. Each term is an absolute difference."""

    distance: float
    length: float
    breadth: float
    brightness: float
    hue: float
    overlap: float
    """Scales all appearance terms for a detection that overlaps the track."""
    max_length: float = math.inf
    """A larger difference in `log_length`, after `shape_weight`, is forbidden."""


def build_feature_table(features: Sequence[Features]) -> NDArray[np.float32]:
    """Return a table with one row for each feature and one column for each of `features`."""
    return np.array(features, np.float32).reshape(-1, len(Features._fields)).T.copy()


def compute_pair_costs(
    tracks: NDArray[np.float32], detections: NDArray[np.float32], weights: Weights
) -> NDArray[np.float64]:
    """Return the costs from two feature tables: a row for each track, and a column for each detection."""
    if not len(tracks) == len(detections) == len(Features._fields):
        raise ValueError(f"feature tables need {len(Features._fields)} rows, got {len(tracks)} and {len(detections)}")
    costs = np.empty((tracks.shape[1], detections.shape[1]))
    fill(tracks, detections, weights, costs)
    return costs
