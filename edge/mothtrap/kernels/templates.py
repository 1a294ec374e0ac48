"""Tests whether objects are still at their positions, by matching their templates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Image
from mothtrap.kernels._templates import match

TEMPLATE_SHAPE = (101, 6)
"""A template is an int16 array of this shape, as bytes: see cext/template_samples.pxd."""


class TemplateMatch(NamedTuple):
    """The comparison of one template with an image."""

    offset_x: int
    offset_y: int
    """With `offset_x`, the displacement from where the template was sampled."""
    similarity: float
    """The fraction of all samples that match."""
    foreground_similarity: float
    """The fraction of the samples on the object that match."""
    vacancy: float
    """The fraction of the samples on the object that now have the background's colour."""


def match_templates(
    image: Image,
    gains: Sequence[float],
    templates: Sequence[bytes],
    offsets: Sequence[tuple[int, int]],
    search_radius_px: int = 0,
    min_similarity: float = 0.0,
) -> list[TemplateMatch]:
    """Compare `templates` from `measure_objects` with the RGB `image` x `gains`, each displaced by its offset.

    A template that differs there is searched for within `search_radius_px`. The best position replaces the offset if
    its foreground similarity is higher, and at least `min_similarity`.
    """
    if image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ValueError(f"expected an RGB image, got shape {image.shape}")
    samples = np.frombuffer(b"".join(templates), np.int16).reshape(len(offsets), *TEMPLATE_SHAPE)
    displacements = np.array(offsets, np.int32).reshape(-1, 2)
    results = match(np.ascontiguousarray(image), gains, samples, displacements, search_radius_px, min_similarity)
    return list(map(TemplateMatch._make, results))


def get_foreground_positions(template: bytes) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """Return the rows and columns of the samples of `template` that lie on the object."""
    samples = np.frombuffer(template, np.int16).reshape(TEMPLATE_SHAPE)
    foreground = samples[samples[:, -1] > 0]
    return foreground[:, 1], foreground[:, 0]
