"""Randomised event cameras for training and evaluation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mothtrap.kernels.events import Events, make_events
from mothtrap.simulation.event_camera import EventCamera


def sample_camera(rng: np.random.Generator) -> EventCamera:
    """Return a 1280x720 camera with a random lens, thresholds, event density and noise."""
    return EventCamera(
        focal_px=rng.uniform(1000, 1800),
        distortion=(rng.uniform(-0.2, 0.05), rng.uniform(0, 0.1), rng.normal(0, 0.001), rng.normal(0, 0.001), 0.0),
        threshold=rng.uniform(0.15, 0.35),
        threshold_spread=rng.uniform(0.03, 0.2),
        refractory_us=20 * 25 ** rng.random(),
        blur_px=rng.uniform(1, 3),
        kept=0.1 ** rng.random(),
        noise_hz=0.02 * 25 ** rng.random(),
        hot_pixels=int(rng.integers(30)),
        seed=int(rng.integers(2**31)),
    )


@dataclass(frozen=True, kw_only=True)
class ScatterCamera(EventCamera):
    """Samples events at random from the insect's parts, so that a network cannot overfit one pixel model."""

    events_per_s: float
    wing_fraction: float
    hollowness: float
    """0 fills each part evenly, and near 1 draws only its rim."""
    polarity_noise: float

    def render(self, ellipses: NDArray[Any], start_s: float, step_s: float, rng: Generator) -> Events:
        """Return events sampled from `ellipses` (frame x part x parameter)."""
        frame_count, part_count = ellipses.shape[:2]
        count = rng.poisson(self.events_per_s * step_s * (frame_count - 1))
        frame_time = rng.uniform(0, frame_count - 1, count)
        if part_count > 3:  # an animal: wings, then three body parts
            is_wing = rng.random(count) < self.wing_fraction
            wing, body = rng.integers(part_count - 3, size=count), rng.choice(3, count, p=[0.5, 0.3, 0.2])
            part = np.where(is_wing, wing, part_count - 3 + body)
        else:
            part = rng.integers(part_count, size=count)
        frame, fraction = frame_time.astype(int), (frame_time % 1)[:, None]
        before, after = ellipses[frame, part], ellipses[frame + 1, part]
        x, y, xx, xy, yy, level, _ = (before + fraction * (after - before)).T
        angle, radius = rng.uniform(0, 2 * np.pi, count), rng.random(count) ** ((1 - self.hollowness) / 2)
        dx = radius * np.sqrt(xx) * np.cos(angle)
        dy = dx * xy / xx + radius * np.sqrt(np.maximum(yy - xy**2 / xx, 0)) * np.sin(angle)
        is_leading = (np.column_stack([dx, dy]) * (after - before)[:, :2]).sum(axis=1) > 0
        polarity = np.where(rng.random(count) < self.polarity_noise, rng.random(count) < 0.5, is_leading == (level > 0))
        x, y = np.rint(np.stack([x + dx, y + dy]) + rng.normal(0, self.blur_px / 4, (2, count)))
        is_visible = (x >= 0) & (x < self.sensor.width) & (y >= 0) & (y < self.sensor.height)
        return make_events(
            x[is_visible], y[is_visible], polarity[is_visible], (start_s + frame_time[is_visible] * step_s) * 1e6
        )


def create_scatter_camera(camera: EventCamera, rng: Generator) -> ScatterCamera:
    """Return a `ScatterCamera` with the optics of `camera` and random sampling parameters."""
    return ScatterCamera(
        **vars(camera),
        events_per_s=5000 * 16 ** rng.random(),
        wing_fraction=rng.uniform(0.35, 0.85),
        hollowness=rng.uniform(0, 0.9) * rng.integers(2),
        polarity_noise=min(rng.uniform(0, 1.6), 1),
    )


def sample_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Return a value whose logarithm is uniform between those of `low` and `high`."""
    return float(low * (high / low) ** rng.random())
