"""Simulated non-insect objects for an event camera. Each function returns unsorted events."""

from dataclasses import replace
from typing import Any

import numpy as np

from mothlab.datasets.event_cameras import sample_log_uniform
from mothtrap.kernels.events import Events, join_events
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import create_ellipses
from mothtrap.simulation.insects import GroupRanges, Insect, sample_insect

# A bat, and a small bird. The values are estimates.
_VERTEBRATES = (
    GroupRanges(
        (6, 16), (40, 90), (2, 8), (0.3, 0.5), (1.5, 2.6), (0.55, 1.0), (0.9, 1), (70, 140), (55, 90), (0, 25),
    ),
    GroupRanges(
        (5, 26), (110, 250), (4, 13), (0.2, 0.32), (0.7, 1.3), (0.28, 0.5), (0.9, 1), (70, 130), (65, 90), (0, 15),
    ),
)  # fmt: skip


def render_plant(camera: EventCamera, duration_s: float, rng: np.random.Generator) -> Events:
    """Render a stem with three leaves that sways from the bottom of the image."""
    step_s = 0.001
    t_s = np.arange(0, duration_s, step_s)[:, None]
    sway = sum(
        size * np.sin(2 * np.pi * (rng.uniform(*hz) * t_s + rng.random()))
        for size, hz in ((0.1, (0.5, 1.5)), (0.02, (2, 3.5)))
    )
    lean = rng.uniform(-0.3, 0.3) + rng.uniform(0.3, 1) * sway
    height_px = rng.uniform(0.3, 0.7) * camera.sensor.height
    angles = lean + np.array([0, 0.9, -0.9, 0.3])
    along = np.stack([np.sin(angles), -np.cos(angles)], axis=-1)
    half_length = np.append(height_px / 2, rng.uniform(20, 45, 3))[:, None]
    half_width = np.append(2.5, rng.uniform(6, 16, 3))[:, None]
    base = np.array([rng.uniform(0.05, 0.95) * camera.sensor.width, camera.sensor.height])
    centres = base + along[:, :1] * height_px * np.array([[0], [0.5], [0.75], [1]]) + along * half_length
    axes = np.stack([along * half_length, along[..., ::-1] * [1, -1] * half_width], axis=2)
    return camera.render(create_ellipses(centres, axes, -rng.uniform(0.5, 1.0)), 0, step_s, rng)


def render_lamp(camera: EventCamera, duration_s: float, flicker_hz: float, rng: np.random.Generator) -> Events:
    """Render a lamp that flickers at `flicker_hz`."""
    step_s = 1 / (12.3 * flicker_hz)
    t_s = np.arange(0, duration_s, step_s)[:, None]
    centres = np.tile(rng.uniform(0.1, 0.9, 2) * camera.sensor, (len(t_s), 1, 1))
    axes = np.diag(rng.uniform(10, 40, 2))[None, None]
    level = 2 + np.log(0.6 + 0.6 * np.abs(np.sin(np.pi * flicker_hz * t_s)))
    return camera.render(create_ellipses(centres, axes, level), 0, step_s, rng)


def render_rain(camera: EventCamera, duration_s: float, drops_per_s: float, rng: np.random.Generator) -> Events:
    """Render drops of 1 to 3 mm that fall at 4 to 8 m/s with a common slant."""
    slant, step_px = rng.uniform(-0.35, 0.35), 4.0
    y = np.arange(-10, camera.sensor.height + 10, step_px)
    drops = []
    for _ in range(round(drops_per_s * duration_s)):
        diameter_mm, px_per_mm = rng.uniform(1, 3), camera.focal_px / rng.uniform(400, 1500)
        centres = np.stack([rng.uniform(0, camera.sensor.width) + (slant + rng.normal(0, 0.03)) * y, y], axis=-1)
        ellipses = create_ellipses(centres[:, None], np.eye(2)[None, None] * diameter_mm / 2 * px_per_mm, 0.8)
        step_s = step_px / (2000 * (1 + diameter_mm) * px_per_mm)
        drops.append(camera.render(ellipses, rng.uniform(0, duration_s), step_s, rng))
    return join_events(drops)


def render_leaf(camera: EventCamera, duration_s: float, rng: np.random.Generator) -> Events:
    """Render a lone leaf that flutters about its stalk at 2 to 16 Hz, and may sway."""
    step_s = 0.002
    t_s = np.arange(0, duration_s, step_s)[:, None]
    phase = 2 * np.pi * (sample_log_uniform(2, 16, rng) * t_s + rng.uniform(0, 0.3) * np.sin(rng.uniform(2, 9) * t_s))
    angle = rng.uniform(0, 2 * np.pi) + rng.uniform(0, 0.7) * np.sin(phase)
    half_length = sample_log_uniform(6, 50, rng)
    half_width = half_length * rng.uniform(0.2, 0.7) * np.cos(rng.uniform(0, 1) + rng.uniform(0, 1.2) * np.cos(phase))
    along = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    sway = rng.normal(0, 12 * rng.random() ** 2, 2) * np.sin(rng.uniform(2, 9) * t_s)
    sway += rng.normal(0, 0.3 * half_length * rng.integers(2), 2) * np.sin(phase + rng.uniform(0, 6))
    centres = rng.uniform(0.2, 0.8, 2) * camera.sensor + sway[:, None] + along * half_length
    axes = np.stack([along * half_length, along[..., ::-1] * [1, -1] * half_width[..., None]], axis=2)
    return camera.render(create_ellipses(centres, axes, _sample_contrast(rng, 1)), 0, step_s, rng)


def render_rigid_object(camera: EventCamera, duration_s: float, rng: np.random.Generator) -> Events:
    """Render textured parts that translate, swing and rotate together: a seed, a vehicle or a hand."""
    size_px = sample_log_uniform(3, 90, rng)
    speed_px_s = min(size_px * sample_log_uniform(1.5, 40, rng), 900)
    step_s = min(0.004, 2.5 / speed_px_s)
    t_s = np.arange(0, duration_s, step_s)[:, None] - duration_s / 2
    heading, swing_rad_s = rng.uniform(0, 2 * np.pi), sample_log_uniform(2, 18, rng)
    drift, swing = ((1, 0), (1, rng.random()), (0, 1))[rng.integers(3)]
    path = drift * t_s * [np.cos(heading), np.sin(heading)]
    path += swing * np.sin(swing_rad_s * t_s + rng.uniform(0, 2 * np.pi, 2)) * rng.random(2) / swing_rad_s
    part_count = int(rng.integers(1, 8))
    angle = rng.normal(0, 3) * rng.integers(2) * t_s
    offsets = rng.normal(0, size_px / 2, (part_count, 2)) @ [1, 1j] * np.exp(1j * angle)
    direction = np.exp(1j * (angle + rng.uniform(0, np.pi, part_count)))
    half_axes = direction[..., None] * [1, 1j] * size_px * rng.uniform(0.1, 1, (part_count, 2)) * [1, 0.5]
    centres = rng.uniform(0.2, 0.8, 2) * camera.sensor + speed_px_s * path[:, None] + offsets[..., None].view(float)
    axes = half_axes[..., None].view(float)
    return camera.render(create_ellipses(centres, axes, _sample_contrast(rng, part_count)), 0, step_s, rng)


def render_blinking_light(camera: EventCamera, duration_s: float, rng: np.random.Generator) -> Events:
    """Render a small light that blinks at 6 to 300 Hz, and may move."""
    hz = sample_log_uniform(6, 300, rng)
    step_s = min(0.002, 1 / (12.3 * hz))
    t_s = np.arange(0, duration_s, step_s)[:, None]
    velocity = rng.normal(0, 300, 2) * (rng.random() < 0.7)
    centres = rng.uniform(0.2, 0.8, 2) * camera.sensor + velocity * (t_s - duration_s / 2)
    level = rng.uniform(0.5, 1.5) * (1 + np.tanh(rng.uniform(1, 4) * np.sin(2 * np.pi * hz * t_s)))
    axes = np.eye(2)[None, None] * sample_log_uniform(2, 12, rng)
    return camera.render(create_ellipses(centres[:, None], axes, level), 0, step_s, rng)


def sample_vertebrate(rng: np.random.Generator) -> Insect:
    """Return a bat or a small bird, whose wings fold on the upstroke."""
    ranges = _VERTEBRATES[rng.integers(len(_VERTEBRATES))]
    traits: dict[str, Any] = {name: limits and rng.uniform(*limits) for name, limits in ranges._asdict().items()}
    animal = sample_insect("butterfly", rng)
    return replace(animal, **traits, wing_fold=rng.uniform(0.1, 0.6), wing_contrast=animal.body_contrast)


def _sample_contrast(rng: np.random.Generator, part_count: int) -> np.ndarray:
    return rng.uniform(0.5, 1.5, part_count) * rng.choice([-1, 1], part_count)
