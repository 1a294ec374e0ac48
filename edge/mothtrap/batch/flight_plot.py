"""A plot of a recording's flight paths, coloured by speed."""

from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from mothtrap.io.atomic_write import write_atomically
from mothtrap.kernels.events import Sensor
from mothtrap.kernels.signals import Array

_LEGEND_PX = 56
_MIN_WIDTH_PX = 640
_BACKGROUND, _TEXT_COLOUR, _NO_SPEED_COLOUR = (24, 20, 18), (235, 235, 235), (130, 130, 130)
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10)
_PLASMA = cv2.applyColorMap(np.linspace(40, 255, 256).astype(np.uint8), cv2.COLORMAP_PLASMA).reshape(256, 3)


class FlightPlot:
    """The colour scale is fixed, so that plots are comparable and paths can be drawn incrementally."""

    def __init__(self, sensor: Sensor, is_stereo: bool) -> None:
        self._height = sensor.height
        self._image = np.full((sensor.height + _LEGEND_PX, max(sensor.width, _MIN_WIDTH_PX), 3), _BACKGROUND, np.uint8)
        self._unit = "m/s (grey: no depth)" if is_stereo else "pixels per ms"

    def draw_path(self, path: Array) -> None:
        """Draw a `TrackedFlight.path`, with a dot where it ends."""
        rows = np.vstack([path[:-1:3], path[-1:]])
        colours = np.where(np.isnan(rows[:, 3:]), _NO_SPEED_COLOUR, _PLASMA[_get_colour_index(rows[:, 3])]).tolist()
        points = np.rint(16 * rows[:, 1:3]).astype(int).tolist()
        plot_area = self._image[: self._height]
        for (start, end), colour in zip(pairwise(points), colours[1:], strict=True):
            cv2.line(plot_area, start, end, colour, 2, cv2.LINE_AA, shift=4)
        cv2.circle(plot_area, points[-1], 4 * 16, colours[-1], cv2.FILLED, cv2.LINE_AA, shift=4)

    def save_png(self, path: Path) -> None:
        """Add the legend, and write the plot to `path` atomically."""
        legend, left = self._image[self._height :], 24
        legend[0] = _NO_SPEED_COLOUR
        legend[14:26, left : left + 256] = _PLASMA
        labels = [(f"{tick:g}", left + int(_get_colour_index(np.array(tick))) - 8, 45) for tick in _TICKS]
        for text, x, y in [*labels, (self._unit, left + 272, 25)]:
            cv2.putText(legend, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, _TEXT_COLOUR, 1, cv2.LINE_AA)
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(cv2.imencode(".png", self._image)[1].tobytes())


def _get_colour_index(speeds: Array) -> np.ndarray:
    low, high = _TICKS[0], _TICKS[-1]
    return np.asarray(255 * np.log(np.nan_to_num(speeds).clip(low, high) / low) / np.log(high / low)).astype(int)
