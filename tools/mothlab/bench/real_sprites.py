"""Real moths and sheets for simulated nights."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Image
from mothtrap.inference.segmentation import find_outline
from mothtrap.io.csv_tables import read_csv
from mothtrap.io.images import read_image
from mothtrap.simulation.night_sprites import Sprite

EMPTY_SHEETS = ("mcc-empty-sheet.jpg", "ami-singles/20220622200400-01-snapshot.jpg")
_SEGMENTATION_SIZE_PX = 96


def load_real_sheet(data: Path, seed: int) -> Image:
    """Load one of two traps' empty sheets, chosen by `seed`. The second has a scale bar."""
    return read_image(data / "frames" / EMPTY_SHEETS[seed % len(EMPTY_SHEETS)])


def load_real_sprites(data: Path, seed: int, photo_count: int = 30) -> list[Sprite]:
    """Segment moths from a trap's frames, and from `photo_count` EU-Moths images chosen by `seed`."""
    frames = data / "frames"
    sprites = []
    for row in read_csv(frames / "mcc-20190901.csv", ["frame", "file", "x", "y", "width", "height", "must_count"]):
        if row.get_integer("frame") in (12, 25) and row.get_integer("must_count"):
            x, y, width, height = (row.get_integer(column) for column in ("x", "y", "width", "height"))
            image = read_image(frames / "mcc-20190901" / row.get_text("file"))
            crop = image[max(y - 30, 0) : y + height + 30, max(x - 30, 0) : x + width + 30]
            sprites.append(_extract_sprite(crop, row.get_text("taxon")))
    labels = list(read_csv(data / "eu-moths" / "labels.csv", ["file", "species"]))
    for index in np.random.default_rng(seed).choice(len(labels), photo_count, replace=False):
        sprites.append(
            _extract_sprite(
                read_image(data / "eu-moths" / labels[index].get_text("file")), labels[index].get_text("species")
            )
        )
    return [look for look in sprites if look]


def _extract_sprite(image: Image, taxon: str) -> Sprite | None:
    """Return None unless segmentation gives one solid region."""
    outline = find_outline(image)
    if outline is None:
        return None
    scale = _SEGMENTATION_SIZE_PX / max(image.shape[:2])
    small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    hull = np.zeros(small.shape[:2], np.uint8)
    cv2.fillConvexPoly(hull, np.rint(outline.hull * scale).astype(np.int32), (1,))
    classes = hull * np.uint8(cv2.GC_PR_FGD)
    cv2.setRNGSeed(0)
    cv2.grabCut(small, classes, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)
    body = _keep_largest_component(classes & np.uint8(1))
    if body.sum() < 0.6 * hull.sum():
        return None
    alpha = cv2.resize(cv2.blur(body * np.uint8(255), (2, 2)), image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    alpha = np.clip((alpha.astype(np.int16) - 128) * 4 + 128, 0, 255).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(alpha)
    return Sprite(np.dstack([image, alpha])[y : y + height, x : x + width].copy(), taxon)


def _keep_largest_component(mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    component = np.zeros_like(mask)
    cv2.drawContours(component, sorted(outlines, key=cv2.contourArea)[-1:], -1, (1,), cv2.FILLED)
    return component
