"""The cost kernel in NumPy: the reference for its tests, and the baseline for its benchmark."""

import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels.pair_costs import Features, Weights

type Table = NDArray[np.float32]


def compute_reference_pair_costs(tracks: Table, detections: Table, weights: Weights) -> Table:
    """Return what `compute_pair_costs` returns."""
    track = dict(zip(Features._fields, tracks[:, :, None], strict=True))
    detection = dict(zip(Features._fields, detections, strict=True))

    def get_difference(feature: str) -> Table:
        return np.asarray(np.abs(detection[feature] - track[feature]))

    distance = np.sqrt((detection["x"] - track["x"]) ** 2 + (detection["y"] - track["y"]) ** 2)
    appearance = weights.length * get_difference("log_length") + weights.breadth * get_difference("log_breadth")
    is_smaller = (detection["log_length"] - track["log_length"]) + (detection["log_breadth"] - track["log_breadth"]) < 0
    shape_weight = np.where(is_smaller, detection["shape_weight"], track["shape_weight"])
    appearance *= shape_weight
    appearance += weights.brightness * get_difference("brightness")
    appearance += weights.hue * (get_difference("redness") + get_difference("blueness"))
    appearance[distance <= track["radius"]] *= weights.overlap
    costs = track["penalty"] + weights.distance * distance + appearance
    is_allowed = (distance <= track["gate"]) & (get_difference("log_length") * shape_weight <= weights.max_length)
    return np.where(is_allowed, costs, np.float32(np.inf))
