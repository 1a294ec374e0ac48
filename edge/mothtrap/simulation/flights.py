"""Simulated flight paths, and their events."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels.events import Events, join_events
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.insects import Insect, compute_pose

type Array = NDArray[np.float64]

PATH_STEP_S = 0.002
_FRAMES_PER_BEAT = 20
_MAX_STEP_PX = 2.5


@dataclass(frozen=True)
class Flier:
    """An insect on a path."""

    insect: Insect
    start_s: float
    path_mm: Array
    """The body's centre every PATH_STEP_S. The velocity must be non-zero, because it defines the heading."""
    up: tuple[float, ...] = (0.0, -1.0, 0.0)
    """The direction opposite to gravity. The default is a level camera; with (0, 0, -1) it points down."""

    @property
    def times_s(self) -> Array:
        """The time of each row of `path_mm`."""
        return self.start_s + PATH_STEP_S * np.arange(len(self.path_mm), dtype=float)

    @property
    def end_s(self) -> float:
        """The time of the last row of `path_mm`."""
        return self.start_s + PATH_STEP_S * (len(self.path_mm) - 1)


def sample_flier(
    insect: Insect,
    camera: EventCamera,
    rng: np.random.Generator,
    *,
    middle_s: float,
    max_duration_s: float = 1.0,
    depth_m: tuple[float, float] = (0.4, 1.5),
    tilt_deg: float = 0.0,
) -> Flier:
    """Return a meandering flight that ends at the edge of the view, of `depth_m`, or of `max_duration_s`.

    At `middle_s` the insect is in the central part of the image. A positive `tilt_deg` tilts the camera down.
    """
    tilt = np.radians(tilt_deg)
    up, ahead = np.array([0, -np.cos(tilt), -np.sin(tilt)]), np.array([0, -np.sin(tilt), np.cos(tilt)])
    step_count = round(max_duration_s / 2 / PATH_STEP_S)
    t_s = PATH_STEP_S * np.arange(-step_count, step_count + 1)

    def sample_oscillation(amplitude_rad: float) -> Array:
        return np.asarray(
            rng.uniform(0, amplitude_rad) * np.sin(2 * np.pi * (rng.uniform(0.3, 1.5) * t_s + rng.random()))
        )

    heading = rng.choice([0, np.pi]) + rng.uniform(-0.6, 0.6) + sample_oscillation(0.5)
    climb = (rng.uniform(-0.35, 0.35) + sample_oscillation(0.3))[:, None]
    level = np.outer(np.cos(heading), [1, 0, 0]) + np.outer(np.sin(heading), ahead)
    path = np.cumsum(np.cos(climb) * level + np.sin(climb) * up, axis=0) * insect.speed_m_s * 1000 * PATH_STEP_S
    offset_px = rng.uniform(-0.35, 0.35, 2) * camera.sensor
    near_m, far_m = depth_m
    path += 1000 * rng.uniform(near_m, far_m) * np.append(offset_px / camera.focal_px, 1) - path[step_count]
    radius_mm = insect.body_mm * max(0.5, insect.wing_length)
    in_view = (np.abs(path[:, :2]) - radius_mm < path[:, 2:] * camera.sensor / 1.9 / camera.focal_px).all(axis=1)
    ends = np.flatnonzero(~in_view | (path[:, 2] < 800 * near_m) | (path[:, 2] > 1200 * far_m))
    first, last = ends[ends < step_count].max(initial=0), ends[ends > step_count].min(initial=2 * step_count)
    return Flier(insect, middle_s + t_s[first], path[first : last + 1], tuple(up))


def render_flier(flier: Flier, camera: EventCamera, rng: np.random.Generator) -> Events:
    """Return the insect's unsorted events, without noise."""
    pixels, jacobian = camera.project(flier.path_mm)
    forwards = _normalise_vectors(np.gradient(flier.path_mm, axis=0))
    left = _normalise_vectors(np.cross(flier.up, forwards) + 1e-9)
    body_to_world = np.stack([forwards, left, np.cross(forwards, left)], axis=2)
    perspective_gradient = -body_to_world[:, 2:] / flier.path_mm[:, 2, None, None]
    max_step_px = np.abs(np.diff(pixels, axis=0)).max()
    step_s = min(1 / (_FRAMES_PER_BEAT * flier.insect.wingbeat_hz), PATH_STEP_S * _MAX_STEP_PX / max_step_px, 0.001)
    t_s = np.arange(flier.start_s, flier.end_s, step_s)

    def interpolate_frames(values: Array) -> Array:
        columns = [np.interp(t_s, flier.times_s, column) for column in values.reshape(len(values), -1).T]
        return np.stack(columns, axis=1).reshape(-1, *values.shape[1:])

    parts = compute_pose(flier.insect, t_s)
    to_pixels = interpolate_frames(jacobian @ body_to_world).transpose(0, 2, 1)
    perspective = 1 + parts.centres @ interpolate_frames(perspective_gradient).transpose(0, 2, 1)
    centres = interpolate_frames(pixels)[:, None] + parts.centres @ to_pixels * perspective
    axes = (parts.axes.reshape(len(t_s), -1, 3) @ to_pixels).reshape(len(t_s), -1, 3, 2) * perspective[..., None]
    return camera.render(create_ellipses(centres, axes, parts.contrast, parts.opacity), flier.start_s, step_s, rng)


def create_ellipses(centres_px: Array, axes_px: Array, level: Array | float, opacity: Array | float = 1.0) -> Array:
    """Return frames for `EventCamera.render`, from centres (frame, part, xy) and half-axes (frame, part, axis, xy)."""
    dx, dy = axes_px[..., 0], axes_px[..., 1]
    min_variance = 0.1  # keeps an edge-on wing visible
    shape = (dx * dx).sum(-1) + min_variance, (dx * dy).sum(-1), (dy * dy).sum(-1) + min_variance
    return np.stack(np.broadcast_arrays(centres_px[..., 0], centres_px[..., 1], *shape, level, opacity), axis=-1)


def merge_events(parts: Iterable[Events]) -> Events:
    """Merge separately rendered `parts` in time order, without occlusion. Events before time 0 are dropped."""
    events = join_events(list(parts))
    events = events.take(np.argsort(events["t"], kind="stable"))
    return events[np.searchsorted(events["t"], 0) :]


def record(fliers: Iterable[Flier], camera: EventCamera, duration_s: float, rng: np.random.Generator) -> Events:
    """Return the time-ordered events of `fliers`, with `duration_s` of the camera's noise."""
    return merge_events(
        [camera.generate_noise(duration_s, rng), *(render_flier(flier, camera, rng) for flier in fliers)]
    )


def _normalise_vectors(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
