"""Corrections for finished tracks that overlap others: separately tracked wings, and occluded ends."""

from collections.abc import Sequence
from math import hypot, inf, log1p

from mothtrap.flight.tracklet import Tracklet
from mothtrap.flight.tracklet_linking import compare_wingbeats
from mothtrap.kernels.events import Sensor
from mothtrap.kernels.linking import estimate_endpoint
from mothtrap.kernels.paths import compare_paths, find_occluded_steps

_MAX_WINGSPAN_PX = 400
_MAX_LONG_WING_HZ = 90
_MIN_SHARED_SAMPLES = 8
_STEP_MS = 8
_MIN_OCCLUSION_MS = 15


def is_wing_of(part: Tracklet, whole: Tracklet) -> bool:
    """Return whether `part` keeps a small, constant offset from `whole`, and has a compatible wingbeat.

    A large insect whose body makes few events can produce a track for each wing.
    """
    duration_us = part.end_us - part.start_us
    shared_us = min(part.end_us, whole.end_us) - max(part.start_us, whole.start_us)
    if shared_us < 0.7 * duration_us or 2 * whole.event_count < part.event_count:
        return False
    # One sample rules out most pairs cheaply.
    _, t_us, x, y, *_ = part.samples.item(len(part.samples) // 2)
    _, _, other_x, other_y, *_ = whole.samples.item(min(whole.samples["t"].searchsorted(t_us), len(whole.samples) - 1))
    hz, size_px = part.estimate_wingbeat().hz or inf, part.size_px + whole.size_px
    radius_px = min((5 if hz < _MAX_LONG_WING_HZ else 2) * size_px + 20, _MAX_WINGSPAN_PX)
    if hypot(x - other_x, y - other_y) > 1.5 * radius_px:
        return False
    shared_count, near_count, deviation_px = compare_paths(part.samples, whole.samples, radius_px)
    if shared_count < _MIN_SHARED_SAMPLES or 2 * near_count <= shared_count or deviation_px >= size_px + 5:
        return False
    tolerance = log1p(3 + 4e7 / (duration_us * hz))  # 3%, plus the frequency resolution
    return whole.estimate_wingbeat().hz is not None and compare_wingbeats(part, whole)[1] < tolerance


def extrapolate_occluded_ends(tracklet: Tracklet, others: Sequence[Tracklet], sensor: Sensor) -> None:
    """Extend each end of `tracklet` behind `others`: to the image edge if occluded that far, else most of the way."""
    for sign in (-1, 1):
        end = estimate_endpoint(tracklet.isolated_samples, sign > 0, sensor)
        vx, vy, occluded = sign * end.vx, sign * end.vy, 0
        edge_ms = min(
            ((side if speed > 0 else 0) - position) / speed if speed else inf
            for position, speed, side in ((end.x, vx, sensor.width), (end.y, vy, sensor.height))
        )
        if edge_ms < _MIN_OCCLUSION_MS:
            continue
        line = end.t_us, sign * 1000 * _STEP_MS, end.x, end.y, vx * _STEP_MS, vy * _STEP_MS
        for other in others:
            if other is not tracklet and other.start_us - 30_000 < end.t_us < other.end_us + 30_000:
                occluded |= find_occluded_steps(other.samples, *line, 2 * end.size_px)
        occluded |= occluded >> 1  # bridge single visible steps
        occluded_ms = _STEP_MS * ((~occluded & occluded + 1).bit_length() - 1)  # up to the lowest zero bit
        if (ms := edge_ms if occluded_ms > 0.75 * edge_ms else 0.75 * occluded_ms) >= _MIN_OCCLUSION_MS:
            tracklet.occluded_ends.append((end.t_us + 1000 * sign * ms, end.x + vx * ms, end.y + vy * ms))
