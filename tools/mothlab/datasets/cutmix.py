"""CutMix augmentation, which reduces overfitting to single features of a few photos."""

import numpy as np

from mothlab.datasets.examples import Batch

_MIX_PROBABILITY = 0.5
_INSECT_AREA_FRACTION = 0.45  # of a crop, roughly


def apply_cutmix(batch: Batch, rng: np.random.Generator) -> Batch:
    """Paste a patch of the previous image into half of the images, and mix the labels by area."""
    images, labels = batch[0]["image"], batch[1]
    mixed_images, mixed_labels = images.copy(), labels.copy()
    for index in np.flatnonzero(rng.random(len(images)) < _MIX_PROBABILITY):
        extent, centre = rng.uniform(0.2, 0.55, 2), rng.uniform(0.3, 0.7, 2)
        corners = np.rint(np.array([centre - extent / 2, centre + extent / 2]) * images.shape[1]).astype(int)
        (top, left), (bottom, right) = corners
        mixed_images[index, top:bottom, left:right] = images[index - 1, top:bottom, left:right]
        fraction = extent.prod() / _INSECT_AREA_FRACTION
        mixed_labels[index] = (1 - fraction) * labels[index] + fraction * labels[index - 1]
    return {"image": mixed_images}, mixed_labels
