"""Draws sheets and the large things on them that are not insects: borders, folds, lamps, text, plants and dirt."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from mothtrap.frames import Image

_CHARACTERS = list("0123456789:-/. ABCDEFGHJKMNPRSTUWXZacemnpst")


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a value from `low` to `high` whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def generate_smooth_noise(rng: Generator, side_px: int, row_count: int, column_count: int) -> NDArray[np.float32]:
    """Return standard normal noise on a grid of `row_count` x `column_count`, interpolated to a square image."""
    grid = rng.standard_normal((row_count, column_count), np.float32)
    return np.asarray(cv2.resize(grid, (side_px, side_px), interpolation=cv2.INTER_CUBIC), np.float32)


def draw_plain_sheet(rng: Generator, side_px: int) -> Image:
    """Draw cloth or board with shading, grain and weave."""
    shade = 1 + rng.uniform(0, 0.05) * generate_smooth_noise(rng, side_px, 3, 3)
    for min_count, max_count, max_amplitude in ((6, 30, 0.02), (40, 200, 0.035)):
        cell_counts = rng.integers(min_count, max_count, 2).tolist()
        shade += max_amplitude * rng.random() ** 2 * generate_smooth_noise(rng, side_px, *cell_counts)
    colour = rng.uniform(130, 240) * np.exp(rng.normal(0, 0.025, 3))
    return np.asarray(cv2.merge([cv2.convertScaleAbs(shade, alpha=value) for value in colour]), np.uint8)


def draw_clutter(image: Image, rng: Generator, coverage: Image, amount: float = 1) -> None:
    """Draw clutter on the square `image`, and mark what it hides in `coverage`. `amount` scales its frequency."""
    painter = _Painter(image, rng, coverage)
    for draw, probability in _CLUTTER:
        if rng.random() < amount * probability:
            draw(painter)


class _Painter:
    """Blends masks into an image."""

    def __init__(self, image: Image, rng: Generator, coverage: Image) -> None:
        self.image, self.rng, self.coverage, self.side_px = image, rng, coverage, len(image)
        self.sheet_colour = np.array(cv2.mean(image)[:3])

    def create_mask(self) -> Image:
        return np.zeros_like(self.coverage)

    def paint(self, mask: Image, colour: ArrayLike, opacity: float = 1, blur_px: float = 0) -> None:
        if width := round(blur_px):
            mask = np.asarray(cv2.blur(cv2.blur(mask, (width + 1,) * 2), (width + 1,) * 2), np.uint8)
        x, y, width, height = cv2.boundingRect(mask)
        if not width:
            return
        region = np.s_[y : y + height, x : x + width]
        weight = mask[region] * np.float32(opacity / 255)
        paint = np.tile(np.clip(colour, np.zeros(3), 255).astype(np.uint8), (height, width)).reshape(height, width, 3)
        self.image[region] = cv2.blendLinear(paint, self.image[region], weight, 1 - weight)
        self.coverage[region] |= weight > 0.5

    def draw_lines(self, paths: list[NDArray[np.floating]], thickness_px: float) -> Image:
        points = [np.rint(path * 8).astype(np.int32) for path in paths]
        mask = cv2.polylines(self.create_mask(), points, False, [255], max(round(thickness_px), 1), cv2.LINE_AA, 3)
        return np.asarray(mask, np.uint8)

    def fill_polygon(self, points: NDArray[np.floating]) -> Image:
        mask = cv2.fillPoly(self.create_mask(), [np.rint(points).astype(np.int32)], [255], cv2.LINE_AA)
        return np.asarray(mask, np.uint8)

    def sample_position(self) -> NDArray[np.floating]:
        return self.rng.uniform(0, self.side_px, 2)

    def sample_curve(self, start: ArrayLike, angle: float, length_px: float, curvature: float) -> NDArray[np.floating]:
        angles = angle + np.cumsum(self.rng.normal(self.rng.normal(0, curvature), curvature, 12))
        steps = np.column_stack([np.cos(angles), np.sin(angles)]) * length_px / len(angles)
        return np.asarray(np.add(start, np.cumsum(steps, axis=0) - steps[0]))

    def sample_plant_colour(self) -> NDArray[np.floating]:
        green, straw, brown = (0.45, 0.7, 0.25), (1.1, 1.05, 0.65), (0.45, 0.3, 0.2)
        return np.asarray(self.sheet_colour * (self.rng.dirichlet([0.5] * 3) @ np.array([green, straw, brown])))


def _draw_border(painter: _Painter) -> None:
    """The edge of a sheet or tray: parallel bands, and at times a second edge that forms a corner."""
    rng = painter.rng
    angle = rng.integers(4) * math.pi / 2 + rng.normal(0, 0.03 if rng.random() < 0.8 else 0.4)
    for side_angle in (angle, angle + math.pi / 2)[: rng.integers(1, 3)]:
        normal = np.array([math.cos(side_angle), math.sin(side_angle)])
        distance = rng.uniform(0.15, 0.48)
        for shade in (*rng.uniform(0.3, 1.15, rng.integers(3)), rng.uniform(0.02, 0.6) ** 2):
            corners = np.array([[distance, -1], [distance, 1], [1, 1], [1, -1]]) @ [normal, normal[::-1] * (-1, 1)]
            mask = painter.fill_polygon((corners + 0.5) * painter.side_px)
            painter.paint(mask, painter.sheet_colour * shade, rng.uniform(0.85, 1), 4 * rng.random() ** 3)
            distance += sample_log_uniform(rng, 0.006, 0.07)


def _draw_folds(painter: _Painter) -> None:
    rng = painter.rng
    path = painter.sample_curve(painter.sample_position(), rng.uniform(0, math.tau), rng.uniform(60, 500), 0.03)
    width_px = sample_log_uniform(rng, 1, 25)
    for shade, offset in ((0.6, 0), (1.2, width_px)):
        mask = painter.draw_lines([path + offset], width_px)
        painter.paint(mask, painter.sheet_colour * shade, rng.uniform(0.1, 0.45), width_px * rng.uniform(0.3, 1.5))


def _draw_lamp(painter: _Painter) -> None:
    rng = painter.rng
    path = painter.sample_curve(painter.sample_position(), rng.uniform(0, math.tau), rng.uniform(1, 400), 0.001)
    width_px = rng.uniform(6, 45)
    glow = (rng.uniform(60, 255), rng.uniform(0, 200), 255)
    painter.paint(painter.draw_lines([path], 2 * width_px), glow, rng.uniform(0.4, 1), width_px * rng.uniform(0.3, 1.5))
    painter.paint(painter.draw_lines([path], width_px), 255, 1, width_px / 3)


def _draw_text(painter: _Painter) -> None:
    """A camera's overlay, on its own bar or on the sheet."""
    rng = painter.rng
    scale, (x, y) = sample_log_uniform(rng, 0.3, 1.3), painter.sample_position()
    ink, paper = rng.permutation([rng.uniform(0, 50), rng.uniform(220, 255)])
    if rng.random() < 0.5:
        bar = np.array([[-1, y - 32 * scale], [999, y - 32 * scale], [999, y + 10 * scale], [-1, y + 10 * scale]])
        painter.paint(painter.fill_polygon(bar), paper)
    text, origin = "".join(rng.choice(_CHARACTERS, rng.integers(1, 22))), (round(x / 2), round(y))
    mask = cv2.putText(painter.create_mask(), text, origin, int(rng.integers(5)), scale, [255], int(rng.integers(1, 4)))
    painter.paint(np.asarray(mask, np.uint8), ink)


def _draw_grass(painter: _Painter) -> None:
    """A stem with branches that end in seeds."""
    rng = painter.rng
    angle, colour, blur_px = rng.uniform(0, math.tau), painter.sample_plant_colour(), 3 * rng.random() ** 2
    start = painter.side_px * (0.5 - 0.6 * np.array([math.cos(angle), math.sin(angle)])) + rng.normal(0, 50, 2)
    stem = painter.sample_curve(start, angle, painter.side_px * rng.uniform(0.5, 1.3), 0.04)
    branches = [
        painter.sample_curve(stem[rng.integers(4, 12)], angle + rng.normal(0, 0.8), rng.uniform(15, 90), 0.06)
        for _ in range(rng.integers(25))
    ]
    painter.paint(painter.draw_lines([stem], sample_log_uniform(rng, 1, 7)), colour * 0.8, 1, blur_px)
    painter.paint(painter.draw_lines(branches, 1), colour * 0.8, rng.uniform(0.4, 0.9), blur_px)
    seeds, length_px = painter.create_mask(), rng.uniform(4, 22)
    for branch in branches:
        size = (length_px * rng.uniform(0.7, 1.2), length_px * rng.uniform(0.2, 0.4))
        cv2.ellipse(
            seeds, (branch[-1].tolist(), size, math.degrees(angle + rng.normal(0, 0.6))), [255], -1, cv2.LINE_AA
        )
    painter.paint(seeds, painter.sample_plant_colour(), 1, blur_px)


def _draw_leaf(painter: _Painter) -> None:
    rng = painter.rng
    length_px, angle, colour = (
        painter.side_px * rng.uniform(0.2, 1),
        rng.uniform(0, math.tau),
        painter.sample_plant_colour(),
    )
    rotation = length_px * np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    base, along, blur_px = painter.sample_position(), np.linspace(0, 1, 40), 3 * rng.random() ** 2
    across = rng.uniform(0.08, 0.33) * np.sin(math.pi * along ** rng.uniform(0.6, 1))
    across *= 1 + rng.uniform(0, 0.12) * (np.arange(40) % 2)
    outline = np.vstack([np.column_stack([along, across]), np.column_stack([along, -across])[::-1]]) @ rotation + base
    painter.paint(painter.fill_polygon(outline + rng.normal(0, 5, 2)), 0, rng.uniform(0, 0.4), 6)
    painter.paint(painter.fill_polygon(outline), colour, 1, blur_px)
    veins = [[[along[i - 4], 0], [along[i], side * across[i]]] for i in range(6, 38, 4) for side in (-0.95, 0.95)]
    paths = [np.array(path) @ rotation + base for path in [*veins, [[-0.4, 0], [1, 0]]]]
    painter.paint(painter.draw_lines(paths, length_px / 150), colour * rng.uniform(0.5, 1.3), 0.7, blur_px)


def _draw_fibres(painter: _Painter) -> None:
    """Hairs, scratches and shed legs."""
    rng = painter.rng
    paths = [
        painter.sample_curve(painter.sample_position(), rng.uniform(0, math.tau), sample_log_uniform(rng, 8, 120), 0.12)
        for _ in range(rng.integers(1, 6))
    ]
    painter.paint(painter.draw_lines(paths, rng.uniform(0.5, 1.9)), rng.uniform(0, 90), rng.uniform(0.15, 0.9))


def _draw_dirt(painter: _Painter) -> None:
    rng, mask = painter.rng, painter.create_mask()
    for x, y, radius, opacity in rng.random((round(sample_log_uniform(rng, 3, 150)), 4)).tolist():
        centre = round(8 * x * painter.side_px), round(8 * y * painter.side_px)
        cv2.circle(mask, centre, round(2 + 18 * radius**4), [255 * opacity], -1, cv2.LINE_AA, 3)
    painter.paint(mask, np.array([60, 45, 30]) * rng.uniform(0, 2), rng.uniform(0.3, 1))


_CLUTTER: tuple[tuple[Callable[[_Painter], None], float], ...] = (
    (_draw_dirt, 0.5),
    (_draw_folds, 0.25),
    (_draw_fibres, 0.2),
    (_draw_border, 0.25),
    (_draw_lamp, 0.05),
    (_draw_text, 0.12),
    (_draw_grass, 0.1),
    (_draw_leaf, 0.06),
)
