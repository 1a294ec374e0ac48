"""Checks that a network trained elsewhere suits `mothlab quantise`, which replaces its classifier and preprocessing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix

from mothlab.datasets.examples import Example, collect_labels
from mothlab.networks.backbones import IMAGENET_MEAN, IMAGENET_STD
from mothlab.training.conversion import TrainedNetwork
from mothtrap.errors import InputError
from mothtrap.inference.heads import Floats, normalise_l2
from mothtrap.inference.interpreter import Network
from mothtrap.inference.preprocessing import CropSettings, prepare_crop
from mothtrap.io.images import read_image

_MAX_EXAMPLES_PER_CLASS, _MAX_EXAMPLE_COUNT = 20, 300
_MIN_RANGE_ADVANTAGE = 0.1
_NORMALISATIONS = {  # the values of `mothlab import --normalise`, as (scale, offset)
    "none": (1, 0),
    "unit": (1 / 255, 0),
    "symmetric": (2 / 255, -1),
    "imagenet": (1 / 255 / IMAGENET_STD, -IMAGENET_MEAN / IMAGENET_STD),
}


def check_external_model(source: Path, examples: Sequence[Example], size_px: int) -> float | None:
    """Return the accuracy of the model's own classifier layer on `examples`, or None if it outputs an embedding.

    Raises:
        InputError: If the model has another number of classes than `examples`, or expects another input range.
    """
    labels = collect_labels(examples)
    count = max(min(_MAX_EXAMPLES_PER_CLASS, _MAX_EXAMPLE_COUNT // len(labels)), 2)
    chosen = [
        (index, path)
        for index, label in enumerate(labels)
        for path in [example.path for example in examples if example.label == label and example.path][:count]
    ]
    classes, settings = (
        np.array([index for index, _ in chosen]),
        CropSettings(size_px=size_px, fit="stretch", sheet_grey=None),
    )
    images = [prepare_crop(read_image(path), settings) for _, path in chosen]
    trained = TrainedNetwork(source, {"image": images[0]}, keep_classifier=True)
    network = Network(trained.to_float32())
    outputs = {
        name: np.stack([network({"image": image * np.float32(scale) + offset}) for image in images])
        for name, (scale, offset) in _NORMALISATIONS.items()
    }
    is_classifier = bool((outputs["none"] >= 0).all() and np.allclose(outputs["none"].sum(axis=1), 1, atol=1e-3))
    if is_classifier and network.output_size != len(labels):
        raise InputError(
            f"{source} has {network.output_size} classes, but the data has images of {len(labels)}. Give images of "
            "every class, or use mothlab import, which needs only the label list."
        )
    measure = _measure_matched_accuracy if is_classifier else _measure_neighbour_accuracy
    accuracies = {name: measure(rows, classes) for name, rows in outputs.items()}
    best = max(accuracies, key=accuracies.__getitem__)
    if accuracies[best] > accuracies["none"] + _MIN_RANGE_ADVANTAGE:
        raise InputError(
            f"{source} does not take RGB from 0 to 255: its accuracy is {accuracies['none']:.0%} with that range, and "
            f"{accuracies[best]:.0%} with {best} normalisation. Use mothlab import --normalise {best}."
        )
    return accuracies["none"] if is_classifier else None


def _measure_matched_accuracy(probabilities: Floats, classes: NDArray[np.int64]) -> float:
    """The order of the model's outputs is unknown, so assign each to the class that it fits best."""
    counts = confusion_matrix(classes, probabilities.argmax(axis=1))
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(classes))


def _measure_neighbour_accuracy(embeddings: Floats, classes: NDArray[np.int64]) -> float:
    directions = normalise_l2(embeddings - embeddings.mean(axis=0))
    similarities = directions @ directions.T
    np.fill_diagonal(similarities, -np.inf)
    return float(np.mean(classes[similarities.argmax(axis=1)] == classes))
