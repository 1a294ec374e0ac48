"""Composes the detector's training scenes: crops of labelled frames or drawn sheets, with objects pasted on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mothlab.datasets.insect_cutouts import UNIT_RATIO, Cutout, create_cutout
from mothlab.datasets.moth_augmentation import Sprite
from mothlab.datasets.sheet_clutter import draw_clutter, draw_plain_sheet, generate_smooth_noise, sample_log_uniform
from mothlab.datasets.synthetic_negatives import SYNTHETIC_CLASSES, draw_synthetic_sprite
from mothtrap.frames import Image
from mothtrap.inference.insect_detector import Boxes, compute_iou, get_default_scale, resize_by_area
from mothtrap.inference.segmentation import get_full_image_outline

MIN_INSECT_PX = 9

_PYRAMID_ZOOMS = (0.7, 1.0, 1.4, 2.0)
_MIN_VISIBLE_FRACTION = 0.45
_SPECK_PX = 11  # at zoom 1; annotators usually omit smaller insects


class Scene(NamedTuple):
    """An image with its insects, and the regions in which a detection is neither right nor wrong."""

    image: Image
    boxes: Boxes
    ignored_boxes: Boxes


class Background:
    """A labelled frame at several scales. Zoom 1 is the scale of the detector's full pass."""

    def __init__(self, frame: Scene) -> None:
        height, width = frame.image.shape[:2]
        scale = get_default_scale(width, height)
        sizes = [(max(round(width * scale * zoom), 1), max(round(height * scale * zoom), 1)) for zoom in _PYRAMID_ZOOMS]
        self.levels = [resize_by_area(frame.image, *size) for size in sizes]
        self.size = np.array(sizes[1])
        self.boxes = frame.boxes * scale
        specks = _find_specks(self.levels[1]) if len(frame.boxes) else np.empty((0, 4), np.float32)
        specks = specks[~compute_iou(specks, self.boxes).any(axis=1)]
        self.ignored_boxes = np.vstack([frame.ignored_boxes * scale, specks])
        self.sheet_colour = np.quantile(self.levels[0].reshape(-1, 3), 0.6, axis=0)


@dataclass(frozen=True)
class SceneSources:
    """The material of the scenes. A group is sampled first and then a member, so that small groups are not swamped."""

    background_groups: Sequence[Sequence[Background]]
    insect_groups: Sequence[Sequence[Cutout]]
    drawn_insects: Sequence[Cutout]
    marks: Sequence[Cutout]


def draw_cutouts(rng: Generator, count: int) -> tuple[list[Cutout], list[Cutout]]:
    """Return drawn beetles and flies, and `count` drawn marks such as screws, holes, stains and scale bars."""
    insects: list[Cutout] = []
    marks: list[Cutout] = []
    labels = [label for label in SYNTHETIC_CLASSES if label.name != "drawn sheet"]
    while len(marks) < count or not insects:
        texture = np.dstack([110 + 25 * generate_smooth_noise(rng, 96, 24, 24)] * 3).clip(0, 255).astype(np.uint8)
        source = Sprite(texture, get_full_image_outline(texture), np.full(3, 220))
        label = labels[rng.integers(len(labels))]
        sprite = draw_synthetic_sprite(label, source, rng)
        ratio = sprite.image / sprite.image[0, 0].clip(1).astype(np.float32)
        mask = (np.abs(ratio - 1).max(axis=2) > 0.2).astype(np.uint8) * 255
        mask = np.asarray(cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)), np.uint8)
        if np.count_nonzero(mask) > 400:
            (marks if label.role == "mark" else insects).append(create_cutout(ratio, mask))
    return insects, marks


def compose_scene(sources: SceneSources, rng: Generator, side_px: int) -> Scene:
    """Return a random scene of `side_px` x `side_px` pixels."""
    is_real = rng.random() < min(0.2 * len(sources.background_groups), 0.72)
    if is_real:
        composer = _crop_background(_choose(_choose(sources.background_groups, rng), rng), rng, side_px)
    else:
        image = draw_plain_sheet(rng, side_px)
        composer = _Composer(image, np.array(cv2.mean(image)[:3]), rng)
    if not is_real or rng.random() < 0.7:
        draw_clutter(composer.image, rng, composer.coverage, 0.4 if is_real else 1)
        for _ in range(rng.poisson(side_px / 280)):
            composer.paste_mark(_choose(sources.marks, rng))
        _paste_insects(composer, sources, rng)
    return composer.finish()


def compose_mosaic(sources: SceneSources, rng: Generator, side_px: int) -> Scene:
    """Return tight patches of a larger scene, packed in rows, as the sheet pipeline packs the regions that changed."""
    source = compose_scene(sources, rng, 2 * side_px)
    centres = rng.uniform(0, 2 * side_px, (8, 2))
    regions = np.vstack([source.boxes, np.hstack([centres - rng.uniform(6, 20, (8, 2)), centres + 10])])
    regions = (regions + rng.uniform(4, 13, regions.shape) * (-1, -1, 1, 1)).clip(0, 2 * side_px).astype(int)
    image = np.full((side_px, side_px, 3), np.median(source.image[::8, ::8], axis=(0, 1)), np.uint8)
    all_boxes, boxes, ignored_boxes = np.vstack(source[1:]), [source.boxes[:0]], [source.boxes[:0]]
    x = y = row_height = 0
    for left, top, right, bottom in rng.permutation(regions).tolist():
        width, height = right - left, bottom - top
        if x + width > side_px:
            x, y, row_height = 0, y + row_height, 0
        if x + width > side_px or y + height > side_px:
            continue
        image[y : y + height, x : x + width] = source.image[top:bottom, left:right]
        clipped = all_boxes.clip((left, top) * 2, (right, bottom) * 2)
        fractions = (clipped[:, 2:] - clipped[:, :2]).prod(axis=1) / (all_boxes[:, 2:] - all_boxes[:, :2]).prod(axis=1)
        is_required = (fractions > 0.7) & (np.arange(len(all_boxes)) < len(source.boxes))
        moved = (clipped + (x - left, y - top) * 2).astype(np.float32)
        boxes.append(moved[is_required])
        ignored_boxes.append(moved[~is_required & (fractions > 0.2)])
        x, row_height = x + width, max(row_height, height)
    return Scene(image, np.vstack(boxes), np.vstack(ignored_boxes))


def _choose[T](items: Sequence[T], rng: Generator) -> T:
    return items[int(rng.integers(len(items)))]


def _find_specks(image: Image) -> Boxes:
    """Return the boxes of small dark blobs, which may be dirt or unlabelled insects."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    is_dark = grey < 0.8 * cv2.medianBlur(grey, 21)
    statistics = cv2.connectedComponentsWithStats(is_dark.astype(np.uint8))[2][1:, :4]
    lengths = statistics[:, 2:].max(axis=1)
    specks = statistics[(lengths >= 5) & (lengths <= _SPECK_PX)]
    return np.hstack([specks[:, :2], specks[:, :2] + specks[:, 2:]]).astype(np.float32)


class _Style(NamedTuple):
    """The recolouring and pose that the insects of one scene may share."""

    colour_matrix: NDArray[np.floating]
    length_px: float
    angle_rad: float
    shadow_offset: NDArray[np.floating]
    shadow_depth: float


@dataclass(slots=True)
class _Instance:
    box: NDArray[np.floating]
    pixel_count: float
    """The area that the insect would have if it were neither cut off nor covered. Infinite if it is to be ignored."""


class _Composer:
    """Pastes objects onto an image, and records which insect each pixel shows."""

    def __init__(self, image: Image, sheet_colour: NDArray[np.floating], rng: Generator) -> None:
        self.image, self.rng, self.sheet_colour, self.side_px = image, rng, sheet_colour, len(image)
        self.instances: list[_Instance] = []
        self.coverage = np.zeros(image.shape[:2], np.uint8)
        """Nonzero where something covers the background."""
        self.background_boxes = self.ignored_boxes = np.empty((0, 4), np.float32)
        self._instance_map = np.zeros(image.shape[:2], np.uint8)
        self._lighting = cv2.medianBlur(cv2.resize(image, (20, 20), interpolation=cv2.INTER_NEAREST), 5)

    def paste_mark(self, cutout: Cutout) -> None:
        length_px, angle_rad = sample_log_uniform(self.rng, 10, self.side_px / 3), self.rng.uniform(0, math.tau)
        tint = np.exp(self.rng.normal(0, 0.05, 3))
        strength = min(self.rng.uniform(0.3, 2), 1) * tint
        style = _Style(np.column_stack([np.diag(strength), 1 - strength]), length_px, angle_rad, np.zeros(2), 0)
        self.paste(cutout, style, self.rng.uniform(0, self.side_px, 2), self.rng.uniform(0, 1), is_insect=False)

    def paste(
        self, cutout: Cutout, style: _Style, centre: NDArray[np.floating], blur_px: float, *, is_insect: bool
    ) -> None:
        rgba, left, top = _warp_cutout(cutout, style, centre, blur_px, self.rng)
        full_pixel_count = int(np.count_nonzero(rgba[..., 3] > 127))
        rgba = rgba[max(-top, 0) : max(self.side_px - top, 0), max(-left, 0) : max(self.side_px - left, 0)]
        if not rgba.size:
            return
        left, top = max(left, 0), max(top, 0)
        region = np.s_[top : top + rgba.shape[0], left : left + rgba.shape[1]]
        mask, patch = np.ascontiguousarray(rgba[..., 3]), self.image[region]
        alpha, is_body = mask * np.float32(1 / 255), mask > 127
        column, row = (centre * 20 / self.side_px).clip(0, 19).astype(int)
        lighting = np.maximum(self._lighting[row, column], 0.6 * self.sheet_colour).astype(np.float32)
        ratio = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB) * np.float32(1 / UNIT_RATIO)
        body_colour = style.colour_matrix * lighting[:, None]
        body = cv2.transform(ratio, body_colour)
        # Outside the body, legs and the photographed shadow darken whatever lies below.
        halo = 1 + (ratio - 1) * np.float32(min(style.colour_matrix[:, :3].sum() / 3, 1))
        if style.shadow_depth:
            shift = np.column_stack([np.eye(2), style.shadow_offset * style.length_px])
            width = 1 + 2 * round(0.04 * style.length_px + 0.5)
            shadow = cv2.blur(cv2.warpAffine(alpha, shift, alpha.shape[::-1]), (width, width))
            halo *= cv2.merge([1 - np.float32(style.shadow_depth) * shadow] * 3)
        pasted = cv2.convertScaleAbs(cv2.blendLinear(np.maximum(body, 0), patch * halo, alpha, 1 - alpha))
        contrast = max(cv2.mean(cv2.absdiff(pasted, patch), is_body.view(np.uint8)))
        self.image[region] = pasted
        self.coverage[region] |= is_body
        x, y, width, height = cv2.boundingRect(is_body.view(np.uint8))
        if is_insect and width:
            box = np.array([left + x, top + y, left + x + width, top + y + height], np.float32)
            self.instances.append(_Instance(box, full_pixel_count if contrast > 7 else math.inf))
        self._instance_map[region][is_body] = len(self.instances) * is_insect

    def finish(self) -> Scene:
        """Apply camera effects, and ignore the insects that are too small, cut off or covered."""
        visible_counts = cv2.calcHist([self._instance_map], [0], None, [256], [0, 256]).ravel()[1:]
        fractions = [count / item.pixel_count for count, item in zip(visible_counts, self.instances, strict=False)]
        clipped = self.background_boxes.clip(0, self.side_px)
        for box, (left, top, right, bottom) in zip(self.background_boxes, clipped.round().astype(int), strict=True):
            patch = self.coverage[top:bottom, left:right]
            fractions.append((patch.size - np.count_nonzero(patch)) / max(np.prod(box[2:] - box[:2]), 1))
        boxes = np.vstack([*(item.box for item in self.instances), clipped]).astype(np.float32)
        sides = boxes[:, 2:] - boxes[:, :2]
        is_required = (np.array(fractions) >= _MIN_VISIBLE_FRACTION) & (sides.max(axis=1) >= MIN_INSECT_PX)
        ignored = np.vstack([boxes[~is_required], self.ignored_boxes.clip(0, self.side_px)]).astype(np.float32)
        ignored = ignored[(ignored[:, 2:] > ignored[:, :2]).all(axis=1)]
        return Scene(_apply_camera_effects(self.image, self.rng), boxes[is_required], ignored)


def _crop_background(background: Background, rng: Generator, side_px: int) -> _Composer:
    """Crop at a random zoom, aspect ratio, reflection and right angle. Most crops contain a chosen insect."""
    zoom = max(sample_log_uniform(rng, 0.65, 1.5), side_px / background.size.min())
    zooms = zoom * np.exp(rng.uniform(0, 0.2, 2))
    extent = side_px / zooms
    if len(background.boxes) and rng.random() < 0.65:
        origin = rng.choice(background.boxes).reshape(2, 2).mean(axis=0) - extent * rng.random(2)
    else:
        origin = rng.random(2) * background.size - extent / 2
    origin = origin.clip(0, np.maximum(background.size - extent, 0))
    level = background.levels[min(int(np.searchsorted(_PYRAMID_ZOOMS, zoom)), len(_PYRAMID_ZOOMS) - 1)]
    orientation = np.diag(rng.choice([-1, 1], 2))[:: rng.choice([-1, 1])]
    linear = orientation * zooms
    offset = side_px / 2 - linear @ (origin + extent / 2)
    level_linear = linear * background.size / level.shape[1::-1]
    matrix = np.column_stack([level_linear, offset + level_linear.sum(axis=1) / 2 - 0.5])  # between pixel centres
    image = cv2.warpAffine(level, matrix, (side_px, side_px), borderMode=cv2.BORDER_REPLICATE)
    composer = _Composer(np.asarray(image, np.uint8), background.sheet_colour, rng)

    def transform_boxes(boxes: Boxes) -> Boxes:
        boxes = np.sort(boxes.reshape(-1, 2, 2) @ linear.T + offset, axis=1).reshape(-1, 4)
        return np.asarray(boxes[(boxes[:, :2] < side_px).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)], np.float32)

    composer.background_boxes = transform_boxes(background.boxes)
    composer.ignored_boxes = transform_boxes(background.ignored_boxes)
    return composer


def _sample_colour_matrix(rng: Generator) -> NDArray[np.floating]:
    """Return a 3 x 4 map of ratios that may change the hue, and make an insect darker, pale or white."""
    chroma = np.eye(3) - 1 / 3
    if rng.random() < 0.25:
        angle = rng.uniform(0, math.tau)
        chroma = math.cos(angle) * chroma + math.sin(angle) * np.cross(np.eye(3), np.full(3, 3**-0.5))
    linear, offset = 1 / 3 + rng.uniform(0.5, 1.6) * chroma, np.zeros(3)
    if rng.random() < 0.33:
        gain = rng.uniform(0.2, 0.8)
        offset += 1 - gain + rng.uniform(-0.12, 0.12) + rng.normal(0, 0.06, 3)
    else:
        gain = rng.uniform(0.55, 1.35)
    return np.column_stack([linear * gain, offset])


def _sample_insect(sources: SceneSources, length_px: float, rng: Generator) -> Cutout:
    """Prefer a cutout with enough detail for `length_px`: a magnified one resembles a stain or a blurred flier."""
    for _ in range(8):
        is_drawn = not sources.insect_groups or rng.random() < 0.05
        cutout = _choose(sources.drawn_insects if is_drawn else _choose(sources.insect_groups, rng), rng)
        if 1.5 * cutout.length_px >= min(length_px, 180):
            break
    return cutout


def _paste_insects(composer: _Composer, sources: SceneSources, rng: Generator) -> None:
    """Paste a few large insects first, then smaller ones. Some touch the previous one, and some are of one species."""

    side_px = composer.side_px
    typical_px = sample_log_uniform(rng, 16, side_px / 2.6)
    lengths = typical_px * rng.lognormal(0, 0.4, round(rng.uniform(0.1, 1) * min(2.2 * side_px / typical_px, 24)))
    lengths = np.append(lengths, [rng.uniform(0.3, 1.05) * side_px for _ in range(rng.poisson(side_px**2 / 1e5))]).clip(
        10
    )
    shadow = rng.normal(0, 0.04, 2), max(rng.uniform(-0.15, 0.5), 0)
    touch_probability, repeat_probability = rng.uniform(0, 0.6), rng.choice([0, 0, 0.8])
    style = _Style(_sample_colour_matrix(rng), 0, rng.uniform(0, math.tau), *shadow)
    cutout, centre, previous_px = _sample_insect(sources, 300, rng), rng.uniform(0, side_px, 2), 0.0
    for length_px in sorted(lengths.tolist(), reverse=True):
        if rng.random() < repeat_probability and length_px > 0.5 * previous_px:
            style = style._replace(length_px=length_px, angle_rad=style.angle_rad + rng.normal(0, 0.4))
        else:
            angle_rad = rng.uniform(0, math.tau) if rng.random() < 0.6 else rng.integers(4) * math.pi / 2
            cutout = _sample_insect(sources, length_px, rng)
            style = _Style(_sample_colour_matrix(rng), length_px, angle_rad, *shadow)
        if previous_px and rng.random() < touch_probability:
            bearing, distance = rng.uniform(0, math.tau), rng.uniform(0.26, 0.52) * (length_px + previous_px)
            centre = centre + distance * np.array([math.cos(bearing), math.sin(bearing)])
        else:
            centre = rng.uniform(-0.02, 1.02, 2) * side_px
        composer.paste(cutout, style, centre, 0.025 * length_px * rng.random() ** 4, is_insect=True)
        previous_px = length_px
    if rng.random() < 0.12:  # an out-of-focus flier
        length_px = sample_log_uniform(rng, 30, 0.8 * side_px)
        style = _Style(_sample_colour_matrix(rng), length_px, rng.uniform(0, math.tau), np.zeros(2), 0)
        blur_px = length_px * rng.uniform(0.065, 0.16)
        composer.paste(_sample_insect(sources, 0, rng), style, rng.uniform(0, side_px, 2), blur_px, is_insect=False)


def _warp_cutout(
    cutout: Cutout, style: _Style, centre: NDArray[np.floating], blur_px: float, rng: Generator
) -> tuple[Image, int, int]:
    """Return the scaled, rotated, stretched and blurred cutout, and the position of its top left corner."""
    scale = style.length_px / cutout.length_px
    stretch = np.exp(rng.normal(0, 0.1, 2) - rng.uniform(0.2, 0.6) * (rng.random(2) < 0.1))
    size = np.maximum(np.rint(np.array(cutout.rgba.shape[1::-1]) * scale * stretch), 2)
    source = resize_by_area(cutout.rgba, *size.astype(int).tolist())
    cosine, sine = math.cos(style.angle_rad), math.sin(style.angle_rad)
    linear = np.array([[cosine, -sine], [sine, cosine]]) * (rng.choice([-1, 1]), 1)
    extent = np.ceil(np.abs(linear) @ size + 4 * blur_px + 2)
    matrix = np.column_stack([linear, (extent - 1 - linear @ (size - 1)) / 2])
    rgba = cv2.warpAffine(source, matrix, extent.astype(int).tolist(), borderValue=(*[UNIT_RATIO] * 3, 0))
    if blur_px > 3:
        rgba = cv2.stackBlur(rgba, (2 * round(2.4 * blur_px) + 1,) * 2)
    elif blur_px > 0.4:
        rgba = cv2.GaussianBlur(rgba, (0, 0), blur_px)
    left, top = np.rint(centre - extent / 2).astype(int).tolist()
    return np.asarray(rgba, np.uint8), left, top


def _apply_camera_effects(image: Image, rng: Generator) -> Image:
    """Vary the lighting, exposure, colour cast, saturation, gamma, focus, noise and compression."""
    lighting = 1 + rng.uniform(0, 0.1) * generate_smooth_noise(rng, len(image), 2, 2)
    pixels = cv2.multiply(image, cv2.merge([lighting] * 3), dtype=cv2.CV_32F)
    gains = np.exp(rng.normal(0, rng.choice([0.02, 0.07, 0.2]), 3)) * min(rng.lognormal(-0.08, 0.22), 1.25)
    gains *= min(275 / max(gains * cv2.mean(image)[:3]), 1)
    saturation = rng.uniform(0.6, 1.4) * (rng.random() > 0.04)
    contrast = min(rng.uniform(0.6, 1.6), 1)  # lens flare
    linear = (1 / 3 + saturation * (np.eye(3) - 1 / 3)) * gains
    pixels = cv2.transform(pixels, np.column_stack([contrast * linear, (1 - contrast) * linear @ cv2.mean(image)[:3]]))
    if (focus := rng.random()) < 0.3:
        blurred = cv2.GaussianBlur(pixels, (5, 5), rng.uniform(0.5, 1.2))
        pixels = blurred if focus < 0.15 else cv2.addWeighted(pixels, 1.8, blurred, -0.8, 0)
    if rng.random() < 0.3:
        noise = (rng.random(image.shape[:2], np.float32) - 0.5) * np.float32(rng.uniform(2, 16))
        pixels = cv2.add(pixels, cv2.merge([noise] * 3))
    gamma_table = (255 * np.linspace(0, 1, 256) ** rng.lognormal(0, 0.2)).round().astype(np.uint8)
    result = cv2.LUT(cv2.convertScaleAbs(np.maximum(pixels, 0)), gamma_table)
    if rng.random() < 0.15:
        encoded = cv2.imencode(".jpg", result, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))])[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)
    return np.asarray(result, np.uint8)
