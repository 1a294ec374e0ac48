"""The simulated event sensor."""

from collections.abc import Iterator

import numpy as np

from mothtrap.kernels._pixels import PixelArray
from mothtrap.kernels.events import EVENT, Events, Sensor

THRESHOLD_COUNT = 256 * 256
"""The per-pixel thresholds form a tile that repeats across the sensor."""


def render_events(
    ellipses: np.ndarray, step_us: float, sensor: Sensor, thresholds: np.ndarray, refractory_us: float, blur_px: float
) -> Iterator[Events]:
    """Yield the unsorted events of one object, as views of a buffer that the next iteration overwrites.

    `ellipses` has shape (frame, part, 7): x, y, xx, xy, yy, log intensity and opacity. Frames are `step_us` apart.
    """
    frames = np.ascontiguousarray(ellipses, np.float32)
    if frames.ndim != 3 or frames.shape[2] != 7:
        raise ValueError(f"ellipses must have shape (frame, part, 7), not {frames.shape}")
    pixels = PixelArray(*sensor, thresholds.astype(np.float32), refractory_us, blur_px)
    frame_index, buffer = 0, np.empty(1 << 20, EVENT)
    while frame_index < len(frames):
        frame_index, event_count = pixels.render(frames, frame_index, step_us, buffer)
        yield buffer[:event_count]
