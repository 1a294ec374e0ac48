"""Fits a head to embeddings."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from mothtrap.inference.heads import Floats, Head, normalise_l2, normalise_power

_DIMENSION_COUNT = 512
_SHRINKAGE = 1.0
_MAX_PROTOTYPE_COUNT, _EXAMPLE_WEIGHT = 16, 0.3
_EXAMPLES_PER_DECOY_PROTOTYPE, _MAX_DECOY_PROTOTYPE_COUNT = 5, 40


def compute_prototypes(directions: Floats) -> Floats:
    """Return one class's prototypes, given a projected row for each of its examples.

    A species may have several colour forms, so a small class gets a prototype between its mean and each example. A
    large class gets only its mean.
    """
    mean = normalise_l2(directions.mean(axis=0, keepdims=True))
    if len(directions) > _MAX_PROTOTYPE_COUNT:
        return mean
    return normalise_l2(mean + np.float32(_EXAMPLE_WEIGHT) * (normalise_l2(directions) - mean))


def append_prototypes(head: Head, prototypes_by_label: dict[int, Floats]) -> Head:
    """Return `head` with further prototypes for the given label indices."""
    added = [index for index, rows in prototypes_by_label.items() for _ in rows]
    label_indices = np.array([*head.label_indices, *added], np.int32)
    prototypes, order = (
        np.vstack([head.prototypes, *prototypes_by_label.values()]),
        label_indices.argsort(kind="stable"),
    )
    return replace(head, prototypes=prototypes[order], label_indices=label_indices[order])


def fit_projection(
    embeddings: Floats, classes: NDArray[np.int64] | None = None, dimension_count: int = _DIMENSION_COUNT
) -> Head:
    """Return a head without prototypes that whitens by the covariance within `classes`, one for each embedding.

    It keeps more dimensions than these classes need, to separate unseen and taught classes. Without `classes` it only
    centres the embeddings and reduces their length by a random projection, since a few crops span too few directions.
    """
    normalised = normalise_power(embeddings)
    centre = normalised.mean(axis=0)
    if classes is None:
        return _create_head(
            centre, np.linalg.qr(np.random.default_rng(0).normal(size=(len(centre), dimension_count)))[0]
        )
    centred = normalised - centre
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -dimension_count:]
    residuals = centred @ axes
    for index in np.unique(classes):
        residuals[classes == index] -= residuals[classes == index].mean(axis=0)
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    deviations = np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-12)
    return _create_head(centre, axes @ directions * (deviations.min() / deviations))


def _create_head(centre: Floats, projection: NDArray[np.floating]) -> Head:
    prototypes = np.zeros((0, projection.shape[1]), np.float32)
    return Head(centre, projection.astype(np.float32), prototypes, np.zeros(0, np.int32))


def fit_head(
    embeddings: Floats,
    example_classes: NDArray[np.int64],
    first_decoy: int | None = None,
    dimension_count: int = _DIMENSION_COUNT,
) -> Head:
    """Fit the projection and prototypes. `embeddings` holds one or more consecutive passes over the examples.

    A class from `first_decoy` on is a mixture of species. It does not affect the projection, and its prototypes are
    k-means centres.
    """
    classes = np.resize(example_classes, len(embeddings))
    first_decoy = int(classes.max()) + 1 if first_decoy is None else first_decoy
    head = fit_projection(embeddings[classes < first_decoy], classes[classes < first_decoy], dimension_count)
    directions = head.project(embeddings).reshape(-1, len(example_classes), head.projection.shape[1]).mean(axis=0)
    return append_prototypes(
        head,
        {
            index: (compute_prototypes if index < first_decoy else _cluster)(directions[example_classes == index])
            for index in np.unique(example_classes).tolist()
        },
    )


def _cluster(directions: Floats) -> Floats:
    count = min(len(directions) // _EXAMPLES_PER_DECOY_PROTOTYPE + 1, _MAX_DECOY_PROTOTYPE_COUNT)
    return normalise_l2(KMeans(count, n_init=1, random_state=0).fit(normalise_l2(directions)).cluster_centers_)
