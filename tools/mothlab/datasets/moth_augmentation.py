"""Augments a photo to resemble a trap view: background, lighting, camera degradation and box jitter."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
import simplejpeg
from numpy.random import Generator
from numpy.typing import NDArray

from mothtrap.frames import Image
from mothtrap.inference.preprocessing import estimate_sheet_colour
from mothtrap.inference.segmentation import Outline, find_outline, get_full_image_outline

Pixels = NDArray[Any]

_REGION_PER_BOX, _CROP_MARGIN = 1.5, 0.1
_CLEAN_PROBABILITY = 0.25
_TINY_PROBABILITY = 0.06  # without these, any small blurred insect is classified as a stain


class Sprite(NamedTuple):
    """An insect or non-insect with its outline and background colour."""

    image: Image
    outline: Outline
    background: NDArray[np.float64]

    @classmethod
    def from_image(cls, image: Image) -> Self:
        """Segment `image`, or use all of it if the segmentation is implausibly small."""
        outline = find_outline(image)
        if outline is None or max(outline.box[2:]) < 0.55 * max(
            image.shape[:2]
        ):  # possibly only the spots of a pale moth
            outline = get_full_image_outline(image)
        return cls(image, outline, estimate_sheet_colour(image))


def generate_noise_field(rng: Generator, side_px: int, cell_count: int) -> Pixels:
    """Return a square of smooth noise with about unit variance and `cell_count` cells per side."""
    cell_count = max(cell_count, 2)
    return cv2.resize(
        rng.standard_normal((cell_count, cell_count), np.float32), (side_px, side_px), interpolation=cv2.INTER_CUBIC
    )


def synthesise_crop(sprite: Sprite, neighbour: Sprite, sheets: Sequence[Image], size_px: int, rng: Generator) -> Image:
    """Return a random trap crop of `sprite`, at the resolution that a network input of `size_px` needs."""
    is_clean = rng.random() < _CLEAN_PROBABILITY
    diagonal_px = size_px * (1.1 if is_clean else min(rng.uniform(0.4, 1.5), 1.1))
    if not is_clean and rng.random() < _TINY_PROBABILITY:
        diagonal_px = rng.uniform(28, 64)
    outline = sprite.outline
    if is_clean and rng.random() < 0.4:
        outline = get_full_image_outline(sprite.image)
    scale = diagonal_px / math.hypot(*outline.box[2:])
    box_size = np.array(outline.box[2:]) * scale
    side = round(max(_REGION_PER_BOX * box_size.max(), 1.2 * diagonal_px))
    centre = np.full(2, side / 2)
    scene = _render_background(sprite.background, sheets, side, rng)
    if not is_clean and rng.random() < 0.15:
        heading = rng.uniform(0, 2 * math.pi)
        position = centre + rng.uniform(0.65, 0.9) * diagonal_px * np.array([math.cos(heading), math.sin(heading)])
        neighbour_scale = rng.uniform(0.5, 1) * diagonal_px / math.hypot(*neighbour.outline.box[2:])
        scene = _paste_sprite(scene, neighbour, neighbour.outline, neighbour_scale, position, 0.02, rng)
    scene = _paste_sprite(scene, sprite, outline, scale, centre, float(rng.choice([0.05, 0.12, 0.3])), rng)
    rotation = cv2.getRotationMatrix2D(centre.tolist(), _sample_heading_deg(rng), 1)
    scene = cv2.warpAffine(scene, rotation, (side, side), borderMode=cv2.BORDER_REPLICATE)
    scene = _jitter_lighting(scene, rng, 0.4 if is_clean else 1.0)
    if not is_clean:
        scene = _simulate_camera(scene, rng)
    hull = (outline.hull - outline.box[:2]) * scale - box_size / 2
    extent = np.minimum(np.ptp(hull @ rotation[:, :2].T, axis=0), diagonal_px) * math.exp(rng.normal(0, 0.09))
    extent += 2 * _CROP_MARGIN * extent.max()
    corners = centre + rng.normal(0, 0.025, 2) * diagonal_px + np.array([[-0.5], [0.5]]) * extent
    if not is_clean and rng.random() < 0.12:  # at the frame border
        end, axis = rng.integers(2, size=2)
        corners[end, axis] += (1 - 2 * end) * rng.uniform(0.1, 0.35) * extent[axis]
    (left, top), (right, bottom) = corners.round().clip(0, side - 1).astype(int)
    return np.ascontiguousarray(scene[top : bottom + 1, left : right + 1])


def _sample_heading_deg(rng: Generator) -> float:
    """Favour right angles, which is how photos are framed."""
    return float(rng.uniform(0, 360) if rng.random() < 0.6 else 90 * rng.integers(4) + rng.normal(0, 7))


def _render_background(colour: NDArray[np.float64], sheets: Sequence[Image], side: int, rng: Generator) -> Pixels:
    """Render a sheet in `colour`, the sprite's background colour, so that no seam is visible."""
    if sheets and rng.random() < 0.6:
        sheet = sheets[int(rng.integers(len(sheets)))]
        extent = min(round(side * rng.uniform(0.7, 2)), *sheet.shape[:2])
        top, left = (rng.integers(length - extent + 1) for length in sheet.shape[:2])
        patch = cv2.resize(sheet[top : top + extent, left : left + extent, 1], (side, side)).astype(np.float32)
        shading: Pixels = 1 + (patch / max(float(patch.mean()), 1) - 1) * np.float32(rng.uniform(1, 2.5))
    else:
        weave = generate_noise_field(rng, side, int(side / rng.uniform(2, 6))) * np.float32(rng.uniform(0, 0.04))
        shading = 1 + weave + generate_noise_field(rng, side, 3) * np.float32(rng.uniform(0, 0.04))
    return cv2.merge([cv2.convertScaleAbs(shading, alpha=channel) for channel in colour])


def _paste_sprite(
    scene: Pixels, sprite: Sprite, outline: Outline, scale: float, centre: Pixels, margin: float, rng: Generator
) -> Pixels:
    """Paste the hull and a `margin` for legs and shadow, given as a fraction of the sprite size."""
    side, box = len(scene), outline.box
    image = sprite.image
    stretch = scale * np.exp(rng.normal(0, 0.04, 2))  # wing posture varies
    shift = centre - stretch * (box.x + box.width / 2, box.y + box.height / 2)
    transform = np.column_stack([np.diag(stretch), shift])
    while transform[0, 0] < 0.5:
        image = np.asarray(cv2.pyrDown(image), np.uint8)
        transform[:, :2] *= 2
    warped = cv2.warpAffine(image, transform, (side, side), borderValue=sprite.background.tolist())
    coarse = 48 / side
    mask = np.zeros((48, 48), np.uint8)
    hull = np.rint((outline.hull * stretch + shift) * coarse).astype(np.int32)
    cv2.fillConvexPoly(mask, hull, [255])
    cv2.polylines(mask, [hull], True, [255], max(round(2 * margin * scale * max(box[2:]) * coarse), 1))
    opacity = cv2.resize(cv2.blur(mask, (3, 3)).astype(np.float32) / 255, (side, side))
    return cv2.blendLinear(warped, scene, opacity, 1 - opacity)


def _jitter_lighting(scene: Pixels, rng: Generator, strength: float) -> Pixels:
    """Jitter colour and tone, biased towards the paler insects of a trap that exposes for its sheet."""
    saturation = math.exp(rng.normal(-0.08, 0.25) * strength)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3 + rng.normal(0, 0.015 * strength, (3, 3))
    mixing = cv2.Rodrigues(np.full(3, rng.normal(0, 0.1) * strength))[0] @ mixing  # rotates the hue about the grey axis
    gamma = np.exp(rng.normal(-0.2, 0.27) * strength + rng.normal(0, 0.035 * strength, 3))
    gain = np.exp(rng.normal(0.05, 0.18) * strength + rng.normal(0, 0.05 * strength, 3))
    haze = rng.uniform(-0.08, 0.18) * strength
    curves = gain * (haze + (1 - haze) * np.linspace(0, 1, 256)[:, None] ** gamma)
    return cv2.LUT(cv2.transform(scene, mixing), (255 * curves.clip(0, 1)).astype(np.uint8)[None])


def _simulate_camera(scene: Pixels, rng: Generator) -> Pixels:
    """Apply defocus or motion blur, noise, sharpening and JPEG compression."""
    if rng.random() < 0.15:
        streak = np.zeros((7, 7), np.float32)
        offset = rng.integers(-3, 4, 2)
        cv2.line(streak, (3 - offset).tolist(), (3 + offset).tolist(), [1])
        scene = cv2.filter2D(scene, -1, streak / streak.sum())
    else:
        scene = cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.3, 1.3))
    if rng.random() < 0.5:
        noise = generate_noise_field(rng, len(scene), len(scene) // 2) * np.float32(rng.uniform(1, 5))
        scene = cv2.add(scene, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    if rng.random() < 0.35:
        amount = rng.uniform(0.4, 2)
        scene = cv2.addWeighted(scene, 1 + amount, cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.8, 2)), -amount, 0)
    jpeg = simplejpeg.encode_jpeg(scene, int(rng.integers(35, 92)), colorsubsampling="420")
    return np.asarray(simplejpeg.decode_jpeg(jpeg))
