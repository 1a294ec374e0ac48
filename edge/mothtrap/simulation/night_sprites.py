"""Synthetic moths and sheets, for exercising the pipeline."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Image
from mothtrap.records.visit import UNKNOWN

WING_COLOURS = ((96, 66, 44), (128, 98, 70), (70, 62, 58), (176, 150, 112), (132, 160, 108), (168, 112, 52))


class Sprite(NamedTuple):
    """An insect image to composite onto a sheet."""

    rgba: Image
    """Cropped tightly, and transparent outside the insect."""
    taxon: str = UNKNOWN


def draw_moth(random: np.random.Generator) -> Sprite:
    """Draw a moth, head up, with a random colour, pattern and wing span."""
    length, half = 256, int(random.uniform(55, 135))
    mottle = cv2.resize(random.normal(1, 0.16, (28, 14)), (half, length), interpolation=cv2.INTER_CUBIC)
    colour = np.array(WING_COLOURS[random.integers(len(WING_COLOURS))]) * random.uniform(0.85, 1.15, 3) ** 0.5
    side = (mottle[..., None] * colour).clip(0, 255).astype(np.uint8)
    for _ in range(3):
        y = int(random.uniform(70, 220))
        cv2.line(side, (0, y), (half, y + int(random.uniform(-50, 10))), (colour * 0.55).tolist(), 5, cv2.LINE_AA)
    cv2.circle(side, (half // 3, int(random.uniform(110, 170))), 9, (215, 200, 170), -1, cv2.LINE_AA)
    cv2.ellipse(side, (0, 60), (20, 58), 0, 0, 360, (colour * 0.7).tolist(), -1, cv2.LINE_AA)
    outline = [(0, 2), (16, 8), (28, 48), (half * 0.8, 150), (half - 2, 215), (half * 0.6, 252), (0, 236)]
    alpha = np.zeros((length, half), np.uint8)
    cv2.fillPoly(alpha, [np.array(outline, np.int32)], (255,), cv2.LINE_AA)
    right = np.dstack([side, alpha])
    return Sprite(np.hstack([right[:, ::-1], right]))


def spread_wings(rgba: Image, angles_rad: Sequence[float]) -> Image:
    """Fan a premultiplied image out from one end of its long axis. Several angles are averaged."""
    margin = max(rgba.shape[:2]) // 2
    moth = np.pad(rgba, ((margin, margin), (margin, margin), (0, 0))).astype(np.float32)
    points = np.argwhere(moth[..., 3] > 127)[:, ::-1]
    centre, (variances, axes) = points.mean(axis=0), np.linalg.eigh(np.cov(points.T))
    shoulder = centre - 1.4 * math.sqrt(variances[1]) * axes[:, 1] * math.copysign(1, axes[1, 1])

    def render_fan(angle_rad: float) -> NDArray[np.float32]:
        fan = np.zeros_like(moth)
        for fraction in (-0.5, 0.5, -1, 1, 0):
            matrix = cv2.getRotationMatrix2D(shoulder.tolist(), math.degrees(fraction * angle_rad), 1)
            wing = cv2.warpAffine(moth, matrix, moth.shape[1::-1])
            fan[:] = wing + fan * (1 - wing[..., 3:] / 255)
        return fan

    return np.asarray(np.mean([render_fan(angle_rad) for angle_rad in angles_rad], axis=0).round(), np.uint8)


def draw_sheet(random: np.random.Generator, width_px: int, height_px: int) -> Image:
    """Draw off-white cloth with vignetting."""
    y, x = np.linspace(-1, 1, 270)[:, None], np.linspace(-1, 1, 480)
    folds = cv2.resize(random.normal(0, 0.012, (9, 16)), (480, 270), interpolation=cv2.INTER_CUBIC)
    light = 1 - 0.22 * x**2 - 0.12 * y**2 + folds + random.normal(0, 0.008, (270, 480))
    sheet = (light[..., None] * (222, 224, 219)).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.resize(sheet, (width_px, height_px)), np.uint8)
