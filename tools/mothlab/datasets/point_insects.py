"""A second event generator that shares no code with the simulator, to reveal dependence on the simulator.

Events are random points on a rod-shaped body and two triangular wings. There is no pixel model, the stroke is a
triangle wave, event rates are as low as in real tracks, and each camera draws independent points.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mothlab.datasets.event_cameras import sample_log_uniform
from mothtrap.events.calibration import Calibration
from mothtrap.kernels.events import Events, make_events


@dataclass
class PointInsect:
    """An insect on a path, with its event rate."""

    times_s: np.ndarray
    path_mm: np.ndarray
    wingbeat_hz: float = 120.0
    body_mm: float = 14.0
    wing_mm: float = 11.0
    events_per_s: float = 15_000
    roll: float = 0.6
    random_polarity: bool = False


def create_straight_flight(
    start_mm: ArrayLike, velocity_m_s: np.ndarray | list[float], start_s: float, duration_s: float, **traits: Any
) -> PointInsect:
    """Return an insect at constant velocity. `traits` are fields of `PointInsect`."""
    t = np.linspace(0, duration_s, 200)
    return PointInsect(start_s + t, np.add(start_mm, np.outer(t, velocity_m_s) * 1000), **traits)


def render_point_insect(
    insect: PointInsect, rng: np.random.Generator, calibration: Calibration | None = None, right: bool = False
) -> Events:
    """Return unsorted events. Without `calibration` the camera is a 1280x720 pinhole with f = 1,500 px."""
    t = rng.uniform(insect.times_s[0], insect.times_s[-1], rng.poisson(insect.events_per_s * np.ptp(insect.times_s)))
    phase = insect.wingbeat_hz * t % 1
    on_wing = rng.random(len(t)) < 0.6
    is_emitted = ~on_wing | (rng.random(len(t)) < 0.3 + np.abs(np.sin(2 * np.pi * phase)))
    t, phase, on_wing = t[is_emitted], phase[is_emitted], on_wing[is_emitted]

    def interpolate_path(values: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(t, insect.times_s, column) for column in values.T], axis=1)

    ahead = interpolate_path(np.gradient(insect.path_mm, axis=0)) + np.array([1e-6, 0, 0])
    ahead /= np.linalg.norm(ahead, axis=1, keepdims=True)
    flat = np.cross(ahead, [1e-3, 0, 1])
    flat /= np.linalg.norm(flat, axis=1, keepdims=True)
    stroke = insect.roll + rng.choice([-1, 1], len(t)) * (np.pi / 2 - 0.15 - 1.8 * (np.abs(2 * phase - 1) - 0.5))
    span_fraction = np.sqrt(rng.random(len(t)))
    lengthwise = np.where(
        on_wing, 0.1 + span_fraction * rng.uniform(-0.2, 0.15, len(t)), rng.uniform(-0.5, 0.5, len(t))
    )
    around = np.where(on_wing, stroke, rng.uniform(0, 2 * np.pi, len(t)))[:, None]
    radius = np.where(on_wing, span_fraction * insect.wing_mm, 0.1 * insect.body_mm)[:, None]
    xyz = interpolate_path(insect.path_mm) + ahead * lengthwise[:, None] * insect.body_mm
    xyz += radius * (np.sin(around) * flat + np.cos(around) * np.cross(ahead, flat))
    if calibration is None:
        pixels = 1500 * xyz[:, :2] / xyz[:, 2:] + [640, 360]
    else:
        lens = calibration.right if right else calibration.left
        xyz = xyz @ calibration.rotation.T + calibration.translation_mm if right else xyz
        pixels = cv2.projectPoints(xyz, np.zeros(3), np.zeros(3), lens.matrix, lens.distortion)[0][:, 0]
    polarity = rng.random(len(t)) < 0.5 if insect.random_polarity else np.where(on_wing, phase < 0.5, lengthwise > 0)
    x, y = np.rint(pixels).T
    in_view = (x >= 0) & (x < 1280) & (y >= 0) & (y < 720)
    return make_events(x[in_view], y[in_view], polarity[in_view], t[in_view] * 1e6)


def generate_uniform_noise(duration_s: float, events_per_s: float, rng: np.random.Generator) -> Events:
    """Return unsorted noise on a 1280x720 sensor."""
    count = int(duration_s * events_per_s)
    return make_events(*(rng.integers(top, size=count) for top in (1280, 720, 2, int(duration_s * 1e6))))


def sample_point_insect(rng: np.random.Generator, middle_s: float, max_duration_s: float) -> PointInsect:
    """Return a straight flight with a wingbeat of 7 to 700 Hz. Size decreases with frequency."""
    wingbeat_hz = 7 * 100 ** rng.random()
    body_mm = rng.uniform(0.7, 1.3) * 80 / wingbeat_hz**0.38
    speed_m_s, depth_mm = rng.uniform(0.4, 2.5), rng.uniform(450, 1450)
    heading = rng.choice([0, np.pi]) + rng.uniform(-0.7, 0.7)
    direction = np.array([np.cos(heading), np.sin(heading), rng.uniform(-0.5, 0.5)])
    velocity = speed_m_s * direction / np.linalg.norm(direction)
    duration_s = min(max_duration_s, 0.5 * depth_mm / 1000 / speed_m_s)
    middle_mm = depth_mm * np.array([rng.uniform(-0.15, 0.15), rng.uniform(-0.15, 0.15), 1])
    return create_straight_flight(
        middle_mm - 500 * duration_s * velocity,
        velocity,
        middle_s - duration_s / 2,
        duration_s,
        wingbeat_hz=wingbeat_hz,
        body_mm=body_mm,
        wing_mm=body_mm * rng.uniform(0.6, 1.1),
        events_per_s=6000 * 10 ** rng.random(),
        roll=rng.uniform(0, np.pi),
        random_polarity=rng.random() < 0.5,
    )


def render_point_plants(duration_s: float, rng: np.random.Generator) -> list[Events]:
    """Render bending stems, with an event rate that follows their speed."""
    parts = []
    for _ in range(rng.integers(2, 9)):
        t = rng.uniform(0, duration_s, int(duration_s * 5000 * 10 ** rng.random()))
        phase, up = 2 * np.pi * (rng.uniform(0.4, 3) * t + rng.random()), rng.random(len(t))
        x = rng.uniform(100, 1180) + rng.uniform(5, 60) * up**2 * np.sin(phase) + rng.normal(0, 1.5, len(t))
        stem = make_events(x, 719 - rng.uniform(100, 500) * up, rng.integers(2, size=len(t)), t * 1e6)
        parts.append(stem[rng.random(len(t)) < rng.choice([0, 0.5]) + np.abs(np.cos(phase)) * up])
    return parts


def render_point_rain(duration_s: float, rng: np.random.Generator) -> list[Events]:
    """Render drops as thin lines with a common slant."""
    parts, slant = [], rng.uniform(-0.3, 0.3)
    for _ in range(int(duration_s * 10 * 10 ** rng.random())):
        y = rng.uniform(0, 720, rng.integers(200, 2000))
        x, t = rng.uniform(220, 1060) + slant * y + rng.normal(0, 1, len(y)), rng.uniform(0, duration_s)
        parts.append(make_events(x, y, rng.integers(2, size=len(y)), 1e6 * t + y / rng.uniform(4, 20) * 1000))
    return parts


def render_point_lamp(duration_s: float, rng: np.random.Generator) -> list[Events]:
    """Render a patch with periodic bursts, whose polarity is periodic or random."""
    t = rng.uniform(0, duration_s, int(duration_s * 20_000 * 30 ** rng.random()))
    wave = np.sin(2 * np.pi * rng.choice([100, 120]) * t)
    x, y = (rng.uniform(50, 400) + rng.random(len(t)) * 10 * 30 ** rng.random() for _ in "xy")
    if rng.random() < 0.5:
        return [make_events(x, y, wave > 0, t * 1e6)[rng.random(len(t)) < np.abs(wave)]]
    return [make_events(x, y, rng.integers(2, size=len(t)), t * 1e6)[rng.random(len(t)) < wave]]


def render_point_blob(
    path_px: np.ndarray,
    times_s: np.ndarray,
    rng: np.random.Generator,
    *,
    hz: float,
    size_px: float,
    wing_fraction: float,
) -> Events:
    """Render a Gaussian blob whose event rate oscillates at `hz` or its double, with random polarity.

    `wing_fraction` of the events also oscillate sideways, as a barely resolved wing does. With 0 it is a blinking dot.
    """
    t_s = rng.uniform(
        times_s[0], times_s[-1], rng.poisson(sample_log_uniform(2500, 15_000, rng) * size_px * np.ptp(times_s))
    )
    rate = 1 + rng.uniform(0.2, 1) * np.sin(2 * np.pi * hz * rng.integers(1, 3) * t_s + rng.uniform(0, 6))
    t_s = t_s[2 * rng.random(len(t_s)) < rate]
    stroke = (np.sin(2 * np.pi * hz * t_s) + rng.random()) * (rng.random(len(t_s)) < wing_fraction)
    offsets = rng.normal(0, rng.uniform(0.4, 0.8, 2), (len(t_s), 2)) + np.outer(
        stroke * rng.random(len(t_s)), rng.normal(0, 1.3, 2)
    )
    x, y = (np.interp(t_s, times_s, path_px[:, axis]) + size_px * offsets[:, axis] for axis in (0, 1))
    in_view = (x >= 0) & (x < 1280) & (y >= 0) & (y < 720)
    return make_events(x, y, rng.integers(2, size=len(t_s)), t_s * 1e6).compress(in_view)


def render_point_leaf(duration_s: float, rng: np.random.Generator) -> Events:
    """Render the outline of a leaf that flutters in place at 3 to 14 Hz, with a rate that follows its speed."""
    t_s = rng.uniform(0, duration_s, int(duration_s * sample_log_uniform(6000, 80_000, rng)))
    phase = 2 * np.pi * sample_log_uniform(3, 14, rng) * t_s
    outline, half_length = np.exp(2j * np.pi * rng.random(len(t_s))), sample_log_uniform(6, 40, rng)
    outline *= rng.random(len(t_s)) ** rng.choice([0, 0.5])
    width = rng.uniform(0.2, 0.8) * (1 + rng.uniform(0, 0.8) * np.sin(phase))
    z = (rng.integers(2) + outline.real + 1j * width * outline.imag) * np.exp(1j * rng.uniform(0, 0.8) * np.sin(phase))
    z = 640 + 360j + half_length * (z + 1j * rng.random() * np.sin(phase)) * np.exp(2j * np.pi * rng.random())
    events = make_events(z.real, z.imag, outline.imag * np.cos(phase) > 0, t_s * 1e6)
    return events.compress(rng.random(len(t_s)) < rng.choice([0, 0.5]) + np.abs(np.cos(phase)))
