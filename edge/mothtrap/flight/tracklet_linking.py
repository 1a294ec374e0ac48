"""Links the tracklets of one insect across occlusions, detection gaps and pauses."""

from collections.abc import Sequence
from math import hypot, inf, log, log1p
from typing import NamedTuple

import numpy as np

from mothtrap.flight.tracklet import Tracklet
from mothtrap.inference.tracker_model import Floats, Perceptron
from mothtrap.kernels import linking
from mothtrap.kernels.events import Sensor
from mothtrap.kernels.paths import find_max_speed

MAX_GAP_US = 600_000
LINK_FEATURES = (*linking.LINK_FEATURES, "has_wingbeats", "wingbeat_difference")

_MAX_OVERLAP_US, _MAX_RATE_RATIO = 40_000, 8
_CERTAIN_LOGIT = 4.0  # beyond this, the wingbeats are not measured
_PAUSE_COST, _MIN_PAUSED_SAMPLES, _MIN_PAUSE_US = -0.1, 16, 100_000
_MAX_SLOW_PX_PER_MS, _MAX_SLOW_FRACTION = 0.5, 0.45  # absolute, or of the tracklet's top speed


class Candidate(NamedTuple):
    """A tracklet with the end at which it may be linked."""

    tracklet: Tracklet
    endpoint: linking.Endpoint
    is_slow: bool
    """The insect may have landed, or taken off, at this end."""


def create_candidate(tracklet: Tracklet, at_end: bool, sensor: Sensor) -> Candidate:
    """Estimate the state at the end, or else the start, of `tracklet`."""
    samples = tracklet.isolated_samples
    endpoint = linking.estimate_endpoint(samples, at_end, sensor)
    slow_px_per_ms = max(_MAX_SLOW_PX_PER_MS, _MAX_SLOW_FRACTION * find_max_speed(samples[4:]))
    return Candidate(tracklet, endpoint, hypot(endpoint.vx, endpoint.vy) < slow_px_per_ms)


def compute_link_features(ends: Sequence[Candidate], starts: Sequence[Candidate]) -> tuple[Floats, np.ndarray]:
    """Return the `LINK_FEATURES` of every pair, without wingbeats, and a mask of the pairs that may be linked."""
    features = np.zeros((len(ends), len(starts), len(LINK_FEATURES)), np.float32)
    features[..., :-2] = linking.compute_link_features(*([c.endpoint for c in side] for side in (ends, starts)))
    gaps_us = np.array([[start.endpoint.t_us - end.endpoint.t_us for start in starts] for end in ends])
    has_similar_rate = features[..., LINK_FEATURES.index("rate_ratio")] < log(_MAX_RATE_RATIO)
    return features, (gaps_us > -_MAX_OVERLAP_US) & (gaps_us < MAX_GAP_US) & has_similar_rate


def compare_wingbeats(first: Tracklet, second: Tracklet) -> tuple[bool, float]:
    """Return whether both have a wingbeat, and log(1 + the difference in per cent), ignoring octave errors."""
    if not (first_hz := first.estimate_wingbeat().hz) or not (second_hz := second.estimate_wingbeat().hz):
        return False, 0.0
    return True, log1p(100 * min(abs(log(first_hz / second_hz * ratio)) for ratio in (0.5, 1, 2)))


def compute_link_costs(model: Perceptron, ends: Sequence[Candidate], starts: Sequence[Candidate]) -> Floats:
    """Return the log odds against each (end, start) pair being one insect."""
    features, is_allowed = compute_link_features(ends, starts)
    costs = np.where(is_allowed, -model.compute_logits(features)[..., 0], np.float32(inf))
    is_plausible = costs < _CERTAIN_LOGIT
    is_contested = (is_plausible.sum(axis=0) > 1) | (is_plausible.sum(axis=1, keepdims=True) > 1)
    for row, column in np.argwhere(is_plausible & (is_contested | (costs > -_CERTAIN_LOGIT))).tolist():
        features[row, column, -2:] = compare_wingbeats(ends[row].tracklet, starts[column].tracklet)
        costs[row, column] = -model.compute_logits(features[row, column])[0]
    return costs


def compute_pause_cost(end: Candidate, start: Candidate, max_pause_us: int) -> float:
    """Return a slightly negative cost if one insect may have landed at `end` and taken off at `start`."""
    a, b = end.endpoint, start.endpoint
    is_confirmed = min(a.sample_count, b.sample_count) >= _MIN_PAUSED_SAMPLES
    if not (is_confirmed and end.is_slow and start.is_slow and _MIN_PAUSE_US < b.t_us - a.t_us <= max_pause_us):
        return inf
    distance = hypot(b.x - a.x, b.y - a.y) / (25 + 2 * (a.size_px + b.size_px))
    is_similar = abs(log(b.size_px / a.size_px)) < 0.7 and abs(log(b.events_per_slice / a.events_per_slice)) < 1.4
    return _PAUSE_COST * (1 - distance) if distance < 1 and is_similar else inf
