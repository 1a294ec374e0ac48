"""The in-memory training set of `mothlab distil`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Image


@dataclass(frozen=True)
class AugmentationSettings:
    """The ranges of `tensor_augmentation.augment_batch`."""

    min_zoom: float
    max_zoom: float
    min_resolution_px: int
    """The side of the coarsest simulated crop."""
    colour_strength: float


class TrainingSet(NamedTuple):
    """Square crops, with one entry per crop in each array."""

    images: list[Image]
    targets: NDArray[np.bool_]
    """The labels that each crop may be. A row with several is a partial label."""
    weights: NDArray[np.float64]
    """Relative sampling probabilities."""
    zooms: NDArray[np.float64]
    needs_cut_out: NDArray[np.bool_]
    groups: NDArray[np.str_]
    is_held_out: NDArray[np.bool_]
