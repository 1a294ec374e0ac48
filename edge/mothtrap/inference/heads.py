"""The prototype head, which maps embeddings to a cosine similarity for each label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# A view's weight falls by a factor of e for each 0.1 by which its best similarity is lower.
_VIEW_WEIGHT_SCALE = 10.0


def normalise_l2(vectors: Floats) -> Floats:
    """Scale each row to unit L2 norm."""
    norms = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    return np.asarray(vectors / np.maximum(norms, np.float32(1e-12)))


def normalise_power(embeddings: Floats) -> Floats:
    """Take signed square roots and L2-normalise, which reduces the weight of a few large features."""
    return normalise_l2(np.copysign(np.sqrt(np.abs(embeddings)), embeddings))


@dataclass(frozen=True)
class Head:
    """A nearest-prototype classifier in a whitened space.

    Its methods take network outputs: an embedding, followed by logits if the network has its own classifier.
    """

    centre: Floats
    projection: Floats
    prototypes: Floats
    label_indices: NDArray[np.int32]
    """The label index of each prototype, ascending. A label with a logit needs no prototype."""

    @classmethod
    def create_empty(cls) -> Self:
        """Return the head of a network that has no embedding."""
        empty = np.zeros((0, 0), np.float32)
        return cls(empty.ravel(), empty, empty, np.zeros(0, np.int32))

    def project(self, outputs: Floats) -> Floats:
        """Return the embeddings in `outputs` as unit vectors in the whitened space."""
        return normalise_l2((normalise_power(outputs[..., : len(self.centre)]) - self.centre) @ self.projection)

    def compute_scores(self, outputs: Floats) -> tuple[Floats, Floats]:
        """Return the similarities and mean logits of one insect, given one output or a row for each view."""
        views = np.atleast_2d(outputs)
        return self.compute_similarities(views), views[:, len(self.centre) :].mean(axis=0)

    def compute_similarities(self, views: Floats) -> Floats:
        """Return each label's cosine similarity to one insect, given one output per view.

        The result ends at the last label with a prototype, and is -inf for a label without one. Similarities are
        averaged instead of embeddings, so a duplicate view does not increase the confidence.
        """
        labels, offsets = self._label_offsets
        if not len(labels):
            return np.zeros(0, np.float32)
        per_view = np.maximum.reduceat(self.project(views) @ self.prototypes.T, offsets, axis=1)
        weights = np.exp(_VIEW_WEIGHT_SCALE * per_view.max(axis=1))
        similarities = np.full(labels[-1] + 1, -np.inf, np.float32)
        similarities[labels] = weights @ per_view / weights.sum()
        return similarities

    @cached_property
    def _label_offsets(self) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        return np.unique(self.label_indices, return_index=True)
