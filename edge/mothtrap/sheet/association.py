"""Assigns detections to tracks at the minimum total cost."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mothtrap.kernels.assignment import match
from mothtrap.kernels.pair_costs import Features, build_feature_table, compute_pair_costs
from mothtrap.sheet.detection import Bounds, Detection
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.track import Track


class Gate(NamedTuple):
    """Where a track may be found, and how unlikely that is."""

    max_distance_px: float
    overlap_distance_px: float = 0.0
    """Within this distance a change of appearance costs less."""
    penalty: float = 0.0


def associate(
    gates: Mapping[Track, Gate],
    detections: Sequence[Detection],
    max_cost: float,
    diagonal_px: float,
    parameters: SheetParameters,
) -> dict[Track, Detection]:
    """Return the best one-to-one assignment of `detections` to the tracks in `gates`, each pair under `max_cost`."""
    if not (gates and detections):
        return {}

    def extract_features(bounds: Bounds, detection: Detection, gate: Gate) -> Features:
        appearance, (x, y) = detection.appearance, bounds.centre
        return Features(
            x=x / diagonal_px,
            y=y / diagonal_px,
            log_length=math.log(appearance.length),
            log_breadth=math.log(appearance.breadth),
            brightness=(appearance.red + appearance.green + appearance.blue) / 3,
            redness=appearance.red - appearance.green,
            blueness=appearance.blue - appearance.green,
            shape_weight=parameters.truncated_shape_weight if detection.is_at_edge else 1.0,
            penalty=gate.penalty,
            radius=gate.overlap_distance_px / diagonal_px,
            gate=gate.max_distance_px / diagonal_px,
        )

    track_features = [extract_features(track.bounds, track.reference, gate) for track, gate in gates.items()]
    detection_features = [extract_features(detection.bounds, detection, Gate(0)) for detection in detections]
    costs = compute_pair_costs(
        build_feature_table(track_features), build_feature_table(detection_features), parameters.weights
    )
    tracks = list(gates)
    return {tracks[row]: detections[column] for row, column in zip(*match(costs, max_cost), strict=True)}
