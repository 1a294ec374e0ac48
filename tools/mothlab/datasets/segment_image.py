"""A drawing of a flight segment, for review by a person."""

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels.events import Events

_HEIGHT_PX, _TIME_WIDTH_PX = 240, 400
_BACKGROUND, _OFF_COLOUR, _ON_COLOUR = (255, 255, 255), (170, 90, 20), (20, 90, 220)
_TEXT_COLOUR = 70, 70, 70


def draw_segment(events: Events) -> NDArray[np.uint8]:
    """Return a 640x240 BGR image of `events` with the flight's translation removed. ON is orange and OFF is blue.

    The left panel shows the insect flying to the right. The right panel shows the lateral offset against time, in which
    the wingbeats appear. Both have the same scale.
    """
    image = np.full((_HEIGHT_PX, _HEIGHT_PX + _TIME_WIDTH_PX, 3), _BACKGROUND, np.uint8)
    if not len(events):
        return image
    duration_us = max(int(np.ptp(events["t"])), 1)
    time, positions = (events["t"] - events["t"].min()) / duration_us, events["x"] + 1j * events["y"]
    basis = np.vander(time - 0.5, 3)
    path = np.linalg.lstsq(basis, positions)[0]
    offsets = (positions - basis @ path) * np.exp(-1j * np.angle(path[1]))
    radius_px = max(1.2 * float(np.quantile(np.abs(offsets), 0.99)), 4.0)
    offsets = _HEIGHT_PX / 2 * (offsets / radius_px + 1 + 1j)
    image[:, :_HEIGHT_PX] = _draw_density(offsets.real, offsets.imag, events["p"] > 0, _HEIGHT_PX)
    image[:, _HEIGHT_PX:] = _draw_density(time * _TIME_WIDTH_PX, offsets.imag, events["p"] > 0, _TIME_WIDTH_PX)
    image[:, _HEIGHT_PX] = _TEXT_COLOUR
    for text, x in ((f"{2 * radius_px:.0f} px", 6), (f"{duration_us / 1000:.0f} ms", _HEIGHT_PX + 6)):
        cv2.putText(image, text, (x, _HEIGHT_PX - 8), cv2.FONT_HERSHEY_SIMPLEX, 0.45, _TEXT_COLOUR, 1, cv2.LINE_AA)
    return image


def _draw_density(x: np.ndarray, y: np.ndarray, is_on: NDArray[np.bool_], width_px: int) -> np.ndarray:
    """Colour each pixel by its polarity ratio, with an opacity that saturates with the event density."""
    bins = np.arange(_HEIGHT_PX + 1), np.arange(width_px + 1)
    off, on = (
        cv2.GaussianBlur(np.histogram2d(y[mask], x[mask], bins)[0], (0, 0), 1.0)[..., None] for mask in (~is_on, is_on)
    )
    total = on + off + 1e-9
    opacity = 1 - np.exp(-total / max(float(np.quantile(total, 0.95)) / 1.5, 0.08))
    return np.asarray(opacity * (on * _ON_COLOUR + off * _OFF_COLOUR) / total + (1 - opacity) * _BACKGROUND)
