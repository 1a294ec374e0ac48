"""Body length from the extent of motion-compensated events."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.flight.image_path import get_positions_px, get_times_ms
from mothtrap.flight.stereo import StereoRig
from mothtrap.flight.trajectory import Trajectory, get_smoothing_radius_ms
from mothtrap.kernels.clusters import SLICE_US, Rows
from mothtrap.kernels.signals import Array, smooth_locally

_WINDOWS_PER_BEAT = 12
_WINDOW_POINTS = 56, 100
_BLUR_PX = 1.3
_MODE_BANDWIDTH = 0.05
_MAX_WINDOW_MS = 50
_MAX_WINDOWS = 400
_MAX_BODY_OSCILLATION = 0.25  # in lengths: the lateral oscillation up to which an end belongs to the body
_STRIP_POINTS = 40
_STRIP_HALF_WIDTH = 0.07  # in lengths
_MIN_SPEED_M_S = 0.06
_MIN_LATERAL_FRACTION = 0.5
_BODY_WIDTH = 0.4  # in lengths, including the wing roots


class BodyLength(NamedTuple):
    """Two estimates of an insect's length."""

    paper_mm: float
    """The smaller of width and height, as in Pohle-Fröhlich et al. 2025."""
    along_flight_mm: float | None
    """None if the insect hovered, or flew towards the camera or away."""

    @property
    def best_mm(self) -> float:
        """The length along the flight direction if it was measurable, and otherwise `paper_mm`."""
        return self.along_flight_mm or self.paper_mm


def measure_extents(samples: Rows, points: Rows, rig: StereoRig, wingbeat_hz: float | None) -> Array:
    """Return rows of time (ms), smaller image extent, and extent along the flight, in rectified pixels.

    Each row describes a window of consecutive events: a fraction of a wingbeat if the event rate allows.
    """
    points_per_beat = np.mean(samples["stop"] - samples["start"]) * 1e6 / SLICE_US / (wingbeat_hz or 50)
    window_size = int(np.clip(points_per_beat / _WINDOWS_PER_BEAT, *_WINDOW_POINTS))
    rectified = _compute_body_coordinates(samples, points, rig, wingbeat_hz)
    ms, x, y, along, across = rectified[:, : rectified.shape[1] // window_size * window_size].reshape(
        5, -1, window_size
    )
    paper, window_ms, lengths = np.minimum(np.ptp(x, axis=1), np.ptp(y, axis=1)), ms, _estimate_lengths(along)
    if len(ms) and (is_body := _find_body(along, across)) is not None:
        body_ms = ms[is_body]
        # Sample uniformly in time: the event rate peaks when the wings occlude the body.
        window_starts = body_ms[:-_STRIP_POINTS].searchsorted(
            np.linspace(body_ms[0], body_ms[-_STRIP_POINTS], _MAX_WINDOWS)
        )
        windows = window_starts[:, None] + np.arange(_STRIP_POINTS)
        body = _estimate_lengths(along[is_body][windows])
        # The strip may hold only one end of the insect, or too few of its events.
        is_whole = (body > 0.5 * np.quantile(lengths, 0.1)) & (np.ptp(body_ms[windows], axis=1) < _MAX_WINDOW_MS)
        if is_whole.mean() > 0.7:
            window_ms, lengths = body_ms[windows[is_whole]], body[is_whole]
            paper = np.interp(window_ms[:, 0], ms[:, 0], paper)
    rows = np.column_stack([window_ms.mean(axis=1) + samples["t"][0] / 1000, paper, lengths])
    return rows[np.ptp(window_ms, axis=1) < _MAX_WINDOW_MS]


def _estimate_lengths(along: Array) -> Array:
    """Return each row's range, corrected for the expected gap between the outermost event and the outline."""
    ends = np.sort(along)
    return np.asarray(ends[:, -1] - ends[:, 0] + (ends[:, -2] - ends[:, -4] + ends[:, 3] - ends[:, 1]) / 2)


def _compute_body_coordinates(samples: Rows, points: Rows, rig: StereoRig, wingbeat_hz: float | None) -> Array:
    """Return the events' times and their x, y, longitudinal and lateral offsets from the body, in time order."""
    t_ms = get_times_ms(samples) - samples["t"][0] / 1000
    path = smooth_locally(
        t_ms, rig.rectify_positions(get_positions_px(samples)), 1.5 * get_smoothing_radius_ms(wingbeat_hz)
    )
    counts = samples["stop"] - samples["start"]
    point_indices = np.arange(counts.sum()) + (samples["stop"] - counts.cumsum()).repeat(counts)
    rectified = rig.rectify_points(
        points.take(point_indices[np.argsort(points["t"][point_indices], kind="stable")]), int(samples["t"][0])
    )
    heading = path.slopes / (np.hypot(*path.slopes.T)[:, None] + 1e-9)
    at_ms, at_x, at_y, vx, vy, cos, sin = np.vstack([t_ms, *(part.T for part in (*path, heading))]).repeat(counts, 1)
    x, y = (rectified[axis] - at - v * (rectified["ms"] - at_ms) for axis, at, v in (("x", at_x, vx), ("y", at_y, vy)))
    return np.stack([rectified["ms"], x, y, x * cos + y * sin, y * cos - x * sin])


def _find_body(along: Array, across: Array) -> NDArray[np.bool_] | None:
    """Return a mask of the events on the body axis if wings overhang both ends, else None. Rows are time windows.

    The wing roots lie on the only line that stays inside the outline throughout a beat.
    """
    window_indices, length = np.arange(len(along)), np.quantile(np.ptp(along, axis=1), 0.1)
    end_offsets = across[window_indices, [along.argmin(axis=1), along.argmax(axis=1)]]
    if np.ptp(np.quantile(end_offsets, [0.2, 0.8], axis=1), axis=0).min() <= _MAX_BODY_OSCILLATION * length:
        return None
    low, high, half_width = across.min(axis=1), across.max(axis=1), _STRIP_HALF_WIDTH * length
    axis = (np.quantile(low, 0.9) + np.quantile(high, 0.1)) / 2
    # In side view at stroke reversal, the body has moved away from the wings to the edge of the outline.
    nearer, further = np.minimum(axis - low, high - axis), np.maximum(axis - low, high - axis)
    body_offset = (
        np.maximum(nearer - half_width, 0)
        * (nearer < np.minimum(4 * half_width, further / 2))
        * np.sign(2 * axis - low - high)
    )
    is_body = np.abs(across - (axis + body_offset)[:, None]) < half_width
    return is_body if is_body.sum() > 4 * _STRIP_POINTS else None


def _estimate_mode(lengths: Array) -> float:
    """Return the mode of `lengths`. Wings and noise add varying amounts, so the body's length is the most frequent."""
    ordered = np.sort(np.log(lengths + 1e-3))
    low, high = (np.searchsorted(ordered, ordered + half_width) for half_width in (-_MODE_BANDWIDTH, _MODE_BANDWIDTH))
    best = np.argmax((high - low) * np.exp(-2 * ordered))  # in a near tie, the shorter
    return float(np.exp(ordered[low[best] : high[best]].mean()))


def estimate_body_length(extents: Array, trajectory: Trajectory, rig: StereoRig) -> BodyLength | None:
    """Convert the rows of `measure_extents` to millimetres. Return None if none lies within `trajectory`."""
    t_ms, paper_px, along_px = extents[(extents[:, 0] >= trajectory.t_ms[0]) & (extents[:, 0] <= trajectory.t_ms[-1])].T
    if not len(t_ms):
        return None
    at = np.searchsorted(trajectory.t_ms, t_ms)
    xyz_mm, velocity = trajectory.xyz_mm[at], trajectory.velocity_m_s[at]
    mm_per_px = xyz_mm[:, 2] / rig.focal_px
    speed = np.linalg.norm(velocity, axis=1) + 1e-9
    # The body axis follows the velocity, so both have the same foreshortening.
    lateral_fraction = np.linalg.norm(velocity[:, :2] - xyz_mm[:, :2] / xyz_mm[:, 2:] * velocity[:, 2:], axis=1) / speed
    length_mm = (
        np.maximum(along_px - _BLUR_PX, 1)
        * mm_per_px
        / np.sqrt(_BODY_WIDTH**2 + (1 - _BODY_WIDTH**2) * lateral_fraction**2)
    )
    is_measurable = (speed > _MIN_SPEED_M_S) & (
        lateral_fraction > max(_MIN_LATERAL_FRACTION, np.median(lateral_fraction) - 0.05)
    )
    return BodyLength(
        float(np.median(paper_px * mm_per_px)),
        _estimate_mode(length_mm[is_measurable]) if is_measurable.any() else None,
    )
