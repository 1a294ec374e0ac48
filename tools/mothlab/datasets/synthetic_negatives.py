"""Draws synthetic negatives: marks on the sheet, and insects that are not moths."""

import math
from collections.abc import Callable
from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from mothlab.datasets.moth_augmentation import Pixels, Sprite, generate_noise_field
from mothtrap.inference.segmentation import find_outline, get_full_image_outline
from mothtrap.inference.taxonomy import Label

_SIDE_PX = 192
_CENTRE = np.full(2, _SIDE_PX / 2)


class _Canvas:
    """Lengths are fractions of the side, from the centre. Shades are fractions of the sheet colour."""

    def __init__(self, rng: Generator, texture_source: Sprite) -> None:
        self.rng = rng
        self.sheet = rng.uniform(130, 225) * np.exp(rng.normal(0, 0.03, 3))
        self.pixels = np.empty((_SIDE_PX, _SIDE_PX, 3), np.uint8)
        self.pixels[:] = self.sheet.clip(0, 255)
        # Texture from a real moth forces the network to discriminate by shape.
        x, y, width, height = texture_source.outline.box
        middle = texture_source.image[max(y + height // 3, 0) : y + height * 3 // 4 + 1, max(x + width // 3, 0) :]
        self._texture = cv2.resize(middle[:, : width // 3 + 1], (_SIDE_PX, _SIDE_PX))

    def paint(
        self, mask: Pixels, shade: Pixels | float, *, opacity: float = 1, blur: float = 0, texture_weight: float = 0
    ) -> None:
        colour = self.sheet * shade - texture_weight * np.array(cv2.mean(self._texture)[:3])
        paint = cv2.transform(self._texture, np.column_stack([texture_weight * np.eye(3), colour]))
        width = 2 * round(blur * _SIDE_PX) + 3
        weights = cv2.blur(mask, (width, width)).astype(np.float32) * np.float32(opacity / 255)
        self.pixels = np.asarray(cv2.blendLinear(paint, self.pixels, weights, 1 - weights), np.uint8)

    def sample_tint(self, min_shade: float, max_shade: float) -> Pixels:
        """Black to straw, with a little of any other hue."""
        warmth = self.rng.uniform(0, 0.55) * np.array([0.6, -0.1, -1])
        return np.asarray(self.rng.uniform(min_shade, max_shade) * np.exp(warmth + self.rng.normal(0, 0.06, 3)))


def _create_mask() -> Pixels:
    return np.zeros((_SIDE_PX, _SIDE_PX), np.uint8)


def _draw_ellipse(position: ArrayLike, half_width: float, half_height: float, angle_deg: float = 0) -> Pixels:
    centre = (_CENTRE + np.array(position) * _SIDE_PX).tolist()
    return cv2.ellipse(
        _create_mask(), (centre, (2 * half_width * _SIDE_PX, 2 * half_height * _SIDE_PX), angle_deg), [255], -1
    )


def _draw_lines(paths: list[Pixels], thickness: float) -> Pixels:
    points = [np.rint(_CENTRE + path * _SIDE_PX).astype(np.int32) for path in paths]
    return cv2.polylines(_create_mask(), points, False, [255], max(round(thickness * _SIDE_PX), 1))


def _draw_blob(rng: Generator, radius: float, roughness: float) -> Pixels:
    across = np.linspace(-0.5, 0.5, _SIDE_PX, dtype=np.float32)
    distance = np.hypot(across[:, None] / rng.uniform(0.45, 1), across) / radius
    ragged = generate_noise_field(rng, _SIDE_PX, int(rng.integers(4, 12))) + 0.3 * generate_noise_field(
        rng, _SIDE_PX, 30
    )
    return np.asarray(distance + roughness * ragged < 1, np.uint8) * 255


def _draw_sheet(canvas: _Canvas) -> None:
    """Nothing, a shadow, a fold or a border."""
    rng = canvas.rng
    match rng.integers(4):
        case 0:
            canvas.paint(_draw_blob(rng, 0.4, 0.2), rng.uniform(0.7, 1.15), blur=0.15)
        case 1:
            fold = np.column_stack([rng.normal(0, 0.06, 3), [-0.6, 0, 0.6]])
            canvas.paint(_draw_lines([fold], rng.uniform(0.01, 0.1)), rng.uniform(0.5, 1.2), blur=rng.uniform(0, 0.06))
        case 2:
            border = _draw_ellipse((rng.uniform(1.9, 2.2), 0), 2, rng.uniform(0.5, 5))
            canvas.paint(border, rng.uniform(0.03, 0.6), blur=rng.uniform(0, 0.05), texture_weight=0.2)


def _draw_rectangle(left: float, top: float, right: float, bottom: float) -> Pixels:
    start, end = np.rint((np.array([[left, top], [right, bottom]]) + 0.5) * _SIDE_PX).astype(int).tolist()
    return cv2.rectangle(_create_mask(), start, end, [255], -1)


def _draw_print(canvas: _Canvas) -> None:
    """Text, a scale bar or a grey card."""
    rng = canvas.rng
    ink, kind = rng.uniform(0.03, 0.45), rng.integers(5)
    if kind == 0:
        text = "".join(rng.choice(list("0123456789:-/AMWVC|"), rng.integers(2, 12)))
        scale, thickness = 8 / len(text) * rng.uniform(0.7, 1), int(rng.integers(1, 5))
        canvas.paint(
            cv2.putText(_create_mask(), text, (12, 110), cv2.FONT_HERSHEY_SIMPLEX, scale, [255], thickness), ink
        )
        return
    half_height = rng.uniform(0.2, 0.4) if kind == 1 else rng.uniform(0.06, 0.16)
    canvas.paint(_draw_rectangle(-0.42, -half_height, 0.42, half_height), rng.uniform(0.3, 1.1))
    if kind == 1:
        canvas.paint(_draw_rectangle(-0.37, 0.05 - half_height, 0.37, half_height - 0.05), ink)
        return
    extent, row_height = rng.uniform(0.25, 0.4), half_height * rng.uniform(0.5, 0.9)
    canvas.paint(_draw_rectangle(-extent, -half_height, extent, half_height), rng.uniform(0.9, 1.15))
    edges = np.linspace(-extent, extent, rng.integers(6, 22))
    fill, rows = rng.choice([0.25, 1, 1]), rng.integers(1, 3)
    blocks = [
        _draw_rectangle(left, 0, left + fill * (right - left), row_height * (-1) ** index)
        for index, (left, right) in enumerate(pairwise(edges))
        if index % 2 < rows
    ]
    canvas.paint(np.maximum.reduce(blocks), ink)


def _draw_stain(canvas: _Canvas) -> None:
    rng = canvas.rng
    radius, shade = rng.uniform(0.2, 0.36), canvas.sample_tint(0.1, 0.8)
    if rng.random() < 0.5:
        canvas.paint(_draw_blob(rng, radius * 1.2, 0.15), shade, opacity=rng.uniform(0.1, 0.4), blur=0.06)
    blotch = _draw_blob(rng, radius, rng.uniform(0.03, 0.35))
    canvas.paint(
        blotch, shade, opacity=rng.uniform(0.4, 1), blur=rng.uniform(0, 0.06), texture_weight=rng.uniform(0, 0.4)
    )
    if rng.random() < 0.3:  # dried from the middle outwards
        canvas.paint(cv2.erode(blotch, np.ones((15, 15), np.uint8)), 0.9, opacity=rng.uniform(0.2, 0.7), blur=0.04)


def _draw_hole(canvas: _Canvas) -> None:
    rng = canvas.rng
    radius, aspect_ratio = rng.uniform(0.25, 0.36), rng.uniform(0.75, 1)
    opening = _draw_ellipse((0, 0), radius * aspect_ratio, radius)
    rim = _draw_ellipse(rng.normal(0, 0.03, 2), 1.15 * radius * aspect_ratio, 1.15 * radius)
    canvas.paint(rim, rng.uniform(0.75, 1.25), blur=0.03)
    canvas.paint(opening, canvas.sample_tint(0.05, 0.7), blur=rng.uniform(0, 0.02), texture_weight=rng.uniform(0, 0.3))
    depth = _draw_ellipse(rng.normal(0, 0.1, 2), *(radius * rng.uniform(0.6, 1, 2)))
    canvas.paint(opening & depth, rng.uniform(0, 0.15), blur=rng.uniform(0, 0.02))


def _draw_screw(canvas: _Canvas) -> None:
    rng = canvas.rng
    radius = rng.uniform(0.26, 0.36)
    canvas.paint(_draw_ellipse(rng.normal(0, 0.04, 2), radius, radius), 0.5, opacity=rng.uniform(0, 0.8), blur=0.04)
    for ring in range(rng.integers(1, 4)):
        shade = rng.uniform(0.02, 0.25) if rng.random() < (0.4 if ring else 0.7) else rng.uniform(0.3, 1.1)
        canvas.paint(_draw_ellipse(rng.normal(0, 0.01, 2), radius, radius), shade, texture_weight=rng.uniform(0, 0.6))
        radius *= rng.uniform(0.45, 0.85)
    slots = [np.array([[-radius, 0], [radius, 0]]), np.array([[0, -radius], [0, radius]])][: rng.integers(3)]
    canvas.paint(_draw_lines(slots, rng.uniform(0.03, 0.08)), rng.uniform(0, 0.5))
    for _ in range(rng.integers(4)):
        glint = _draw_ellipse(
            rng.normal(0, 0.08, 2), rng.uniform(0.01, 0.06), rng.uniform(0.01, 0.06), rng.uniform(0, 180)
        )
        canvas.paint(glint, 1.2, opacity=rng.uniform(0.4, 1), blur=0.01)


def _draw_limbs(canvas: _Canvas, shoulder_y: float, length: float, thickness: float, shade: Pixels) -> None:
    """Six jointed legs and two antennae."""
    rng, paths = canvas.rng, []
    for side in (-1, 1):
        for bearing, extent in [(-0.9, 1), (0.2, 1), (0.9, 1.25), (-1.2, rng.uniform(0.4, 1.3))]:
            bearings = bearing + np.cumsum(rng.normal(0, 0.35, 3))
            joints = np.cumsum(np.column_stack([side * np.cos(bearings), np.sin(bearings)]), axis=0)
            paths.append(np.vstack([[0, 0], joints * length * extent / 3]) + np.array([0, shoulder_y + 0.07 * bearing]))
    canvas.paint(_draw_lines(paths, thickness), shade, texture_weight=0.3)


def _draw_body(canvas: _Canvas, parts: list[tuple[float, float, float]], shade: Pixels) -> None:
    """Head, thorax and abdomen, each as its place, half width and half length."""
    rng = canvas.rng
    masks = [_draw_ellipse((rng.normal(0, 0.005), y), width, length) for y, width, length in parts]
    canvas.paint(np.roll(np.maximum.reduce(masks), rng.integers(-8, 9, 2), (0, 1)), 0.4, opacity=0.4, blur=0.03)
    for mask in masks:
        canvas.paint(mask, shade * rng.uniform(0.6, 1.3), texture_weight=rng.uniform(0.1, 0.8))
    for _ in range(rng.integers(4)):
        glint = _draw_ellipse((rng.normal(0, 0.02), rng.uniform(-0.2, 0.1)), *rng.uniform(0.005, 0.025, 2))
        canvas.paint(glint, 1.1, opacity=rng.uniform(0.3, 0.9))


def _draw_beetle(canvas: _Canvas) -> None:
    rng = canvas.rng
    width, shade = rng.uniform(0.09, 0.22), canvas.sample_tint(0.03, 0.35)
    _draw_limbs(canvas, -0.06, width + rng.uniform(0.1, 0.22), rng.uniform(0.012, 0.03), shade)
    _draw_body(
        canvas, [(-0.26, width * 0.45, 0.06), (-0.15, width * rng.uniform(0.65, 0.95), 0.09), (0.1, width, 0.23)], shade
    )
    canvas.paint(_draw_lines([np.array([[0, -0.1], [0, 0.32]])], 0.005), shade / 2)


def _draw_fly(canvas: _Canvas) -> None:
    """With clear wings: anything from a crane fly to a wasp."""
    rng = canvas.rng
    width, shade = rng.uniform(0.025, 0.1), canvas.sample_tint(0.04, 0.55)
    _draw_limbs(canvas, -0.12, rng.uniform(0.2, 0.6 - 3 * width), rng.uniform(0.004, 0.005 + width / 5), shade)
    abdomen = (0.13, width * rng.uniform(0.6, 1.1), rng.uniform(0.14, 0.22))
    _draw_body(canvas, [(-0.26, width * 0.8, 0.045), (-0.13, width, 0.1), abdomen], shade)
    if rng.random() < 0.35:
        bands = _draw_lines([np.array([[-0.2, y], [0.2, y]]) for y in np.arange(0, 0.35, 0.075)], 0.03)
        canvas.paint(
            bands & _draw_ellipse((0, abdomen[0]), *abdomen[1:]),
            np.array([1, 0.8, 0.2]) * rng.uniform(0.5, 1),
            texture_weight=0.3,
        )
    spread, length, breadth = rng.uniform(0.05, 1.4), rng.uniform(0.14, 0.23), rng.uniform(0.035, 0.08)
    wing_shade, opacity = canvas.sample_tint(0.3, 0.8), rng.uniform(0.2, 0.7)
    for turn in (-spread, spread):
        wing = _draw_ellipse(
            (length * math.sin(turn), length * math.cos(turn) - 0.14), breadth, length, -math.degrees(turn)
        )
        canvas.paint(wing, wing_shade, opacity=opacity, texture_weight=0.5)


SYNTHETIC_CLASSES: dict[Label, Callable[[_Canvas], None]] = {
    Label("drawn sheet", role="mark"): _draw_sheet,
    Label("drawn stain", role="mark"): _draw_stain,
    Label("drawn hole", role="mark"): _draw_hole,
    Label("drawn screw", role="mark"): _draw_screw,
    Label("drawn print", role="mark"): _draw_print,
    Label("drawn beetle", role="decoy"): _draw_beetle,
    Label("drawn fly", role="decoy"): _draw_fly,
}


def draw_synthetic_sprite(label: Label, texture_source: Sprite, rng: Generator) -> Sprite:
    """Draw a random example of a label in `SYNTHETIC_CLASSES`, textured from `texture_source`."""
    canvas = _Canvas(rng, texture_source)
    SYNTHETIC_CLASSES[label](canvas)
    image = canvas.pixels
    return Sprite(image, find_outline(image) or get_full_image_outline(image), canvas.sheet.clip(0, 255))
