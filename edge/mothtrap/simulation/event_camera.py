"""A simulated event camera: lens, per-pixel contrast thresholds, and noise."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.events.calibration import Calibration, Lens
from mothtrap.kernels.events import Events, Sensor, join_events, make_events
from mothtrap.kernels.pixels import THRESHOLD_COUNT, render_events

type Array = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class EventCamera:
    """World coordinates are the left camera's: x right, y down, z forward, in millimetres."""

    sensor: Sensor = Sensor(1280, 720)  # noqa: RUF009
    focal_px: float = 1690.0
    distortion: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    turn_rad: tuple[float, ...] = (0.0, 0.0, 0.0)
    shift_mm: Array = field(default_factory=lambda: np.zeros(3))
    threshold: float = 0.25
    """The contrast threshold, in log intensity."""
    threshold_spread: float = 0.1
    refractory_us: float = 100.0
    blur_px: float = 1.5
    kept: float = 1.0
    """The fraction of events that are output, as with a rate controller or in low light."""
    noise_hz: float = 0.07
    """The background event rate per pixel."""
    hot_pixels: int = 10
    seed: int = 0

    @property
    def lens(self) -> Lens:
        """The intrinsic parameters."""
        centre = (np.array(self.sensor) - 1) / 2
        matrix = np.array([[self.focal_px, 0, centre[0]], [0, self.focal_px, centre[1]], [0, 0, 1]])
        return Lens(matrix, np.array(self.distortion))

    def project(self, xyz_mm: Array) -> tuple[Array, Array]:
        """Return each point's pixel position, and the 2 x 3 Jacobian of the projection there."""
        rotation_vector, lens = np.array(self.turn_rad), self.lens
        pixels, jacobian = cv2.projectPoints(
            np.ascontiguousarray(xyz_mm), rotation_vector, self.shift_mm, lens.matrix, lens.distortion
        )
        to_pixels = jacobian[:, 3:6].reshape(-1, 2, 3) @ cv2.Rodrigues(rotation_vector)[0]
        return np.asarray(pixels, float).reshape(-1, 2), np.asarray(to_pixels, float)

    def render(self, ellipses: Array, start_s: float, step_s: float, rng: np.random.Generator) -> Events:
        """Return one object's unsorted events. `ellipses` is frame x part x (x, y, xx, xy, yy, level, opacity)."""
        spread = np.random.default_rng(self.seed).standard_normal(THRESHOLD_COUNT, np.float32) * self.threshold_spread
        thresholds = (self.threshold * (1 + spread.clip(-0.5, 0.5))).astype(np.float32)
        chunks = render_events(ellipses, step_s * 1e6, self.sensor, thresholds, self.refractory_us, self.blur_px)
        events = join_events([chunk.compress(rng.random(len(chunk), np.float32) < self.kept) for chunk in chunks])
        events["t"] += round(start_s * 1e6)
        return events

    def generate_noise(self, duration_s: float, rng: np.random.Generator) -> Events:
        """Return unsorted Poisson noise, with hot pixels at 50 to 2,000 Hz."""
        pixel_count = self.sensor.width * self.sensor.height
        defect_rng = np.random.default_rng(self.seed)
        hot, hot_hz = (
            defect_rng.integers(pixel_count, size=self.hot_pixels),
            50 * 40 ** defect_rng.random(self.hot_pixels),
        )
        background = rng.integers(pixel_count, size=rng.poisson(self.noise_hz * pixel_count * duration_s))
        y, x = np.divmod(np.concatenate([background, hot.repeat(rng.poisson(hot_hz * duration_s))]), self.sensor.width)
        return make_events(x, y, rng.integers(2, size=len(x)), rng.random(len(x)) * duration_s * 1e6)


def sample_right_camera(left: EventCamera, rng: np.random.Generator) -> EventCamera:
    """Return a right camera with a baseline of 50 to 120 mm, slightly converged and misaligned."""
    rotation_vector = rng.normal(0, 0.015, 3)
    rotation_vector[1] += rng.uniform(0, 0.08)
    centre_mm = np.array([rng.uniform(50, 120), *rng.normal(0, 2, 2)])
    return replace(
        left,
        focal_px=left.focal_px * rng.uniform(0.98, 1.02),
        turn_rad=tuple(rotation_vector),
        shift_mm=-cv2.Rodrigues(rotation_vector)[0] @ centre_mm,
        threshold=left.threshold * rng.uniform(0.9, 1.1),
        seed=left.seed + 1,
    )


def compute_calibration(left: EventCamera, right: EventCamera) -> Calibration:
    """Return the exact calibration of a simulated pair."""
    rotation = np.array(cv2.Rodrigues(np.array(right.turn_rad))[0], float)
    return Calibration(left.sensor, left.lens, right.lens, rotation, right.shift_mm)
