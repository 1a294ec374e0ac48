"""Procedural drawings of moth species with distinctive markings, for the demo. No model is trained on them.

Coordinates are for the right half of a moth seen from above, in hundredths of its size: x from the body's axis, and y
from the head.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.simulation.night_sprites import Sprite

type Colour = tuple[int, int, int]
type Points = Sequence[tuple[float, float]]
type Layer = NDArray[np.float32]

_SCALE, _MARGIN = 4, 6
_SHAPE = (_SCALE * (100 + 2 * _MARGIN), _SCALE * 60)


class Posture(NamedTuple):
    """The outlines of a resting moth. A repeated point is a sharp corner."""

    forewing: Points
    hindwing: Points
    thorax: Points
    abdomen: Points


class Marking(NamedTuple):
    """A line through `points`, or a filled patch if `width` is 0."""

    colour: Colour
    points: Points
    width: float = 0.0


class Species(NamedTuple):
    """How to draw one species."""

    name: str
    posture: Posture
    wing_colour: Colour
    body_colour: Colour
    markings: Sequence[Marking] = ()
    speckle_colour: Colour = (0, 0, 0)
    speckle_fraction: float = 0.0
    speckle_size: float = 1.0


_SPREAD = Posture(
    forewing=[(2, 7), (14, 2), (34, 1), (50, 8), (50, 8), (47, 19), (37, 32), (37, 32), (18, 24), (2, 14)],
    hindwing=[(2, 12), (22, 18), (38, 29), (33, 41), (22, 49), (22, 49), (10, 48), (4, 44), (2, 28)],
    thorax=[(-1, 1), (2, 2), (4, 8), (4, 14), (-1, 18)],
    abdomen=[(-1, 14), (3, 16), (3, 28), (1, 39), (-1, 39)],
)
_FOLDED = Posture(
    forewing=[(0, 18), (9, 12), (18, 32), (28, 62), (33, 88), (33, 88), (20, 96), (3, 94), (-1, 86), (-1, 50)],
    hindwing=[(0, 40), (10, 60), (10, 90), (0, 90)],
    thorax=[(-2, 0), (4, 1), (10, 9), (12, 21), (6, 32), (-2, 34)],
    abdomen=[(-1, 30), (1, 40), (-1, 50)],
)
_CREAM, _SOOT = (238, 230, 205), (34, 30, 30)


def _draw_dots(colour: Colour, diameter: float, *centres: tuple[float, float]) -> list[Marking]:
    return [Marking(colour, [centre, centre], diameter) for centre in centres]


SPECIES = (
    Species(
        "Timandra comae",
        _SPREAD,
        (214, 198, 158),
        (204, 188, 150),
        [
            Marking((176, 62, 78), [(50, 8), (32, 20), (18, 26), (3, 29)], 1.6),
            Marking((196, 92, 112), [(50, 8), (47, 19), (37, 31), (33, 41), (22, 49), (10, 48), (4, 44)], 1.5),
            Marking((140, 126, 104), [(44, 12), (36, 24), (27, 35), (18, 40), (5, 37)], 0.4),
        ],
        (150, 134, 108),
        0.08,
        0.4,
    ),
    Species(
        "Spilarctia lutea",
        _FOLDED,
        (226, 202, 140),
        (224, 196, 128),
        _draw_dots(_SOOT, 1.8, (14, 30), (17, 38), (5, 46), (30, 83), (26, 80), (22, 76), (13, 69), (9, 66), (5, 65)),
    ),
    Species(
        "Arctia caja",
        _FOLDED,
        (84, 52, 34),
        (78, 44, 28),
        [
            Marking(_CREAM, [(15, 26), (8, 32), (3, 44), (4, 60), (12, 70), (24, 74), (31, 74)], 3.6),
            Marking(_CREAM, [(19, 38), (13, 43)], 4),
            Marking(_CREAM, [(24, 50), (16, 55)], 4),
            Marking(_CREAM, [(28, 63), (19, 67), (12, 76), (3, 80)], 3.4),
            Marking(_CREAM, [(31, 84), (22, 82), (17, 90), (8, 87), (2, 92)], 2.4),
        ],
    ),
    Species(
        "Callimorpha dominula",
        _FOLDED,
        (26, 38, 36),
        (28, 34, 32),
        [
            Marking((236, 196, 84), [(3, 34), (3, 44)], 3.5),
            *_draw_dots((238, 196, 80), 6, (14, 40), (19, 53)),
            *_draw_dots(_CREAM, 7, (8, 58), (22, 68), (8, 80)),
            *_draw_dots(_CREAM, 3.5, (27, 81), (21, 86)),
        ],
    ),
)


def draw_species(species: Species, random: np.random.Generator) -> Sprite:
    """Draw one individual of `species`, head up. Its two halves differ in their texture."""
    rgba = np.hstack([_draw_half(species, random)[:, ::-1], _draw_half(species, random)])
    x, y, width, height = cv2.boundingRect(rgba[..., 3].copy())
    return Sprite(rgba[y : y + height, x : x + width].copy(), species.name)


def _draw_half(species: Species, random: np.random.Generator) -> NDArray[np.uint8]:
    posture = species.posture
    forewing, hindwing, thorax, abdomen = map(_draw_mask, posture)
    colours = np.full((*_SHAPE, 3), species.wing_colour, np.float32)

    def paint(mask: Layer, colour: Colour) -> None:
        colours[:] += mask[..., None] * (colour - colours)

    if species.speckle_fraction:
        speckles = _draw_noise(random, species.speckle_size)
        paint(
            _blur((speckles > np.quantile(speckles, 1 - species.speckle_fraction)).astype(np.float32), 0.8),
            species.speckle_colour,
        )
    rows, columns = np.indices(_SHAPE, np.float32)
    warp = columns + 2.2 * _draw_noise(random, 2.5), rows + 2.2 * _draw_noise(random, 2.5)
    for marking in species.markings:
        mask = _blur(
            np.asarray(cv2.remap(_draw_mask(marking.points, marking.width), *warp, cv2.INTER_LINEAR), np.float32), 1.5
        )
        paint((2 * mask - 0.5 + 0.25 * _draw_noise(random, 0.5) * (mask > 0.05)).clip(0, 1), marking.colour)

    # Veins and folds radiate from the wing base, and the forewing casts a shadow on the hindwing.
    angle_rad = np.arctan2(columns + 4.0, rows - _SCALE * (_MARGIN + posture.thorax[2][1]))
    veins = np.cos(angle_rad * (38 if posture is _SPREAD else 110)) ** 8
    shading = 1 - 0.07 * veins - 0.3 * _blur(forewing, 3) * (1 - forewing) + 0.05 * _draw_noise(random, 6)
    body = np.maximum(thorax, abdomen)
    colours *= (shading * (1 - 0.45 * _blur(body, 5) * (1 - body)))[..., None]
    fur = _blur(random.normal(0, 1, _SHAPE).astype(np.float32), 0.7, 3)
    paint(_blur(body, 1.2), species.body_colour)
    colours *= (1 + body * (0.35 * fur + 0.25 * (_blur(body, 8) - 0.9)) + 0.03 * _draw_noise(random, 0.3))[..., None]

    insect = np.maximum(np.maximum(forewing, hindwing), body)
    legs = _draw_mask([(3, 6), (9, -1), (13, -5)] if posture is _SPREAD else [(7, 9), (15, 3), (18, -5)], 0.7)
    paint(legs * (1 - insect), (110, 92, 70))
    alpha = 255 * _blur(np.maximum(insect, legs), 0.8)
    return np.dstack([colours * (1 - 0.25 * (1 - _blur(insect, 3)))[..., None], alpha]).clip(0, 255).astype(np.uint8)


def _draw_mask(points: Points, width: float = 0.0) -> Layer:
    """Draw a smoothed line of `width` through `points`, or fill their smoothed outline."""
    curve = np.add(points, (0, _MARGIN)) * _SCALE
    for _ in range(3):  # Chaikin's corner cutting
        start, end = (curve[:-1], curve[1:]) if width else (curve, np.roll(curve, -1, axis=0))
        cut = np.stack([0.75 * start + 0.25 * end, 0.25 * start + 0.75 * end], axis=1).reshape(-1, 2)
        curve = np.vstack([curve[0], cut, curve[-1]]) if width else cut
    mask, polygons = np.zeros(_SHAPE, np.uint8), [np.rint(curve).astype(np.int32)]
    if width:
        cv2.polylines(mask, polygons, False, (255,), round(width * _SCALE), cv2.LINE_AA)
    else:
        cv2.fillPoly(mask, polygons, (255,), cv2.LINE_AA)
    return np.asarray(mask / 255, np.float32)


def _draw_noise(random: np.random.Generator, size: float) -> Layer:
    """Return smooth noise of unit variance, with features of about `size`."""
    shape = [max(round(side / (size * _SCALE * 1.5)), 2) for side in _SHAPE]
    noise = random.normal(0, 1, shape).astype(np.float32)
    return np.asarray(cv2.resize(noise, _SHAPE[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def _blur(layer: Layer, sigma_x_px: float, sigma_y_px: float = 0.0) -> Layer:
    return np.asarray(cv2.GaussianBlur(layer, (0, 0), sigma_x_px, sigmaY=sigma_y_px), np.float32)
