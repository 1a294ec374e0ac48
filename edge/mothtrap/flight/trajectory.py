"""The 3D trajectory of a flight, and its speed.

The neighbourhood velocity is computed on the smoothed body path, because wing motion and depth noise of single
events would add to the speed. The path is split by turn angle, so that a loop does not match its own start.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.flight.image_path import get_positions_px, get_times_ms
from mothtrap.flight.stereo import StereoRig
from mothtrap.kernels.clusters import Rows
from mothtrap.kernels.signals import Array, Curve, smooth_locally
from mothtrap.kernels.velocity import neighbourhood_velocity

_MIN_DEPTHS = 3
_MAX_DEPTH_NOISE = 0.12  # of the depth
_MAX_TURN_RAD = 0.7


class Trajectory(NamedTuple):
    """Positions and velocities in the rectified left camera's frame."""

    t_ms: Array
    xyz_mm: Array
    velocity_m_s: Array


def get_smoothing_radius_ms(wingbeat_hz: float | None) -> float:
    """Return the smoothing radius that removes the wingbeat oscillation."""
    return max(40.0, 1100 / wingbeat_hz) if wingbeat_hz else 100.0


def estimate_trajectory(
    samples: Rows, disparities: Array, rig: StereoRig, wingbeat_hz: float | None
) -> Trajectory | None:
    """Fit a trajectory to `samples` and rows of (time in ms, disparity). Return None with too few inliers."""
    if len(disparities) < _MIN_DEPTHS:
        return None
    depth_t_ms, disparity_px = disparities[_find_inliers(disparities)].T
    if len(depth_t_ms) < max(_MIN_DEPTHS, len(disparities) / 2):
        return None
    samples = samples.compress(
        (get_times_ms(samples) > depth_t_ms[0] - 10) & (get_times_ms(samples) < depth_t_ms[-1] + 10)
    )
    if len(samples) < 2 * _MIN_DEPTHS:
        return None
    t_ms, depth_mm, radius_ms = (
        get_times_ms(samples),
        rig.compute_depth_mm(disparity_px)[:, None],
        get_smoothing_radius_ms(wingbeat_hz),
    )
    # Express the lateral path in millimetres at the median depth.
    median_depth_mm = np.median(depth_mm)
    lateral_mm = rig.rectify_positions(get_positions_px(samples)) * median_depth_mm / rig.focal_px
    initial_speed_m_s = np.median(np.linalg.norm(smooth_locally(t_ms, lateral_mm, 2 * radius_ms).slopes, axis=1))
    tolerance_m_s = 0.015 + 0.08 * float(initial_speed_m_s)
    lateral = _smooth_adaptively(t_ms, lateral_mm, radius_ms, tolerance_m_s, t_ms)
    depth = _smooth_adaptively(depth_t_ms, depth_mm, 1.5 * radius_ms, tolerance_m_s, t_ms)
    ray = np.column_stack([lateral.values / median_depth_mm, np.ones(len(t_ms))])
    ray_velocity = np.column_stack([lateral.slopes / median_depth_mm, np.zeros(len(t_ms))])
    return Trajectory(t_ms, ray * depth.values, ray * depth.slopes + ray_velocity * depth.values)


def _compute_speeds(trajectory: Trajectory) -> Array:
    """Return the speed at each time of `trajectory` in m/s; NaN at the end of each section."""
    heading = trajectory.velocity_m_s / (np.linalg.norm(trajectory.velocity_m_s, axis=1, keepdims=True) + 1e-9)
    cumulative_turn = np.cumsum(np.linalg.norm(np.diff(heading, axis=0, prepend=heading[:1]), axis=1))
    separated_m = trajectory.xyz_mm / 1000
    separated_m[:, 0] += 100 * (cumulative_turn // _MAX_TURN_RAD)
    return neighbourhood_velocity(separated_m, trajectory.t_ms * 1000)


def compute_median_speed(trajectory: Trajectory) -> float | None:
    """Return the median speed in m/s, or None if none is defined."""
    speeds = _compute_speeds(trajectory)
    return float(np.nanmedian(speeds)) if np.isfinite(speeds).any() else None


def _find_inliers(disparities: Array) -> NDArray[np.bool_]:
    """Return a mask of the disparities that follow the local Theil-Sen trend."""
    t_ms, disparity_px = disparities.T
    width = min(len(t_ms), 15)
    neighbours = (np.arange(len(t_ms)) - width // 2).clip(0, len(t_ms) - width)[:, None] + np.arange(width)
    early, late = neighbours[:, : width // 2], neighbours[:, -(width // 2) :]
    slope = np.median((disparity_px[late] - disparity_px[early]) / (t_ms[late] - t_ms[early]), axis=1, keepdims=True)
    trend = np.median(disparity_px[neighbours] - slope * (t_ms[neighbours] - t_ms[:, None]), axis=1)
    error = np.abs(disparity_px - trend) / disparity_px
    return np.asarray(error < np.clip(6 * np.median(error), 0.015, _MAX_DEPTH_NOISE))


def _smooth_adaptively(t_ms: Array, values_mm: Array, radius_ms: float, tolerance_m_s: float, at_ms: Array) -> Curve:
    """Smooth with the radius at which the standard error of the slope is `tolerance_m_s`."""
    variance = np.mean((values_mm - smooth_locally(t_ms, values_mm, radius_ms).values) ** 2)
    required_radius_ms = (2.2 * variance * np.median(np.diff(t_ms)) / tolerance_m_s**2) ** (1 / 3)
    return smooth_locally(t_ms, values_mm, float(np.clip(required_radius_ms, radius_ms, 600)), at=at_ms)
