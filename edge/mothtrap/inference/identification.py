"""Converts label scores to the finest taxon whose probability reaches its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from mothtrap.inference.heads import Floats
from mothtrap.inference.taxonomy import RANKS, Label
from mothtrap.records.visit import UNKNOWN, Rank

HIGH_CONFIDENCE = 0.9
NON_INSECT_CONFIDENCE = 0.8

_FINE_RANKS = ("species", "genus")
# The prior of a label that is not allowed at a site, relative to an allowed one. At 0, an insect that clearly matches
# such a label would be reported as the nearest allowed one.
_DISALLOWED_PRIOR = 0.05
_NO_LOGITS = np.zeros(0, np.float32)


class RankCalibration(Struct, frozen=True):
    """A softmax over the labels and an unseen class with a constant similarity."""

    logit_scale: float = field(name="sharpness")
    unseen_similarity: float = field(name="stranger_similarity")
    threshold: float
    """The minimum probability at which a taxon of this rank is reported."""

    def compute_probabilities(self, similarities: Floats, priors: Floats | float = 1.0) -> Floats:
        """Return label probabilities along the last axis. The unseen class has the remainder."""
        odds = priors * np.exp(self.logit_scale * (similarities.astype(np.float64) - self.unseen_similarity))
        return np.asarray(odds / (1 + odds.sum(axis=-1, keepdims=True)), np.float32)


@dataclass(frozen=True, slots=True)
class Identification:
    """The classification result for one insect."""

    taxon: str
    rank: Rank
    confidence: float
    """The probability of `taxon`. For unknown, one minus the probability of the most probable taxon."""
    best_species: str
    """The most probable insect label, regardless of its probability. Empty if the species network did not run."""
    is_non_insect: bool
    """A stain, a hole, a screw or bare sheet."""
    is_confident: bool
    """Further views are unlikely to change the result."""
    order: str | None = None
    family: str | None = None
    non_insect_probability: float = 0.0


class Candidate(NamedTuple):
    """A possible taxon of an insect."""

    taxon: str
    rank: Rank
    probability: float


class _RankIndex(NamedTuple):
    labels: list[Label]
    """One label of each taxon of the rank."""
    taxon_indices: NDArray[np.intp]
    """The index in `labels` of each label's taxon, or len(labels) if it has none that may be reported."""


class TaxonResolver:
    """Resolves label scores to a taxon. `allowed` masks the labels whose species and genus may be reported."""

    def __init__(
        self,
        labels: Sequence[Label],
        calibration: dict[Rank, RankCalibration],
        allowed: NDArray[np.bool_] | None = None,
    ) -> None:
        self._labels = labels
        self._calibration = calibration
        allowed = np.ones(len(labels), bool) if allowed is None else allowed
        self._priors = np.where(allowed, 1, _DISALLOWED_PRIOR).astype(np.float32)
        roles = np.array([label.role for label in labels])
        is_insect, self._is_non_insect = roles == "insect", roles == "mark"
        self._is_candidate = is_insect & allowed if (is_insect & allowed).any() else is_insect
        self._is_unranked_decoy = (roles == "decoy") & [label.finest_rank is None for label in labels]
        rank_indices = {rank: _index_rank(labels, rank, allowed | (rank not in _FINE_RANKS)) for rank in RANKS}
        self._rank_indices = {rank: index for rank, index in rank_indices.items() if index.labels}

    def compute_probabilities(
        self, similarities: Floats, logits: Floats = _NO_LOGITS, rank: Rank = "species"
    ) -> Floats:
        """Return each label's probability under the calibration of `rank`.

        The network's own `logits` distribute the probability that the prototypes leave to the unseen class.
        """
        # An insect that is not on the site's list still has its family.
        priors = self._priors if rank in _FINE_RANKS else np.ones_like(self._priors)
        probabilities = np.zeros(len(self._labels), np.float32)
        probabilities[: len(similarities)] = self._calibration[rank].compute_probabilities(
            similarities, priors[: len(similarities)]
        )
        if len(logits):
            odds = priors[: len(logits)] * np.exp(logits - logits.max())
            probabilities[: len(logits)] += max(1 - float(probabilities.sum()), 0) / odds.sum() * odds
        return probabilities

    def resolve(self, similarities: Floats, logits: Floats = _NO_LOGITS, *, allow_taxon: bool = True) -> Identification:
        """Return the finest supported taxon. With `allow_taxon` false, only non-insects are identified."""
        by_rank = {rank: self.compute_probabilities(similarities, logits, rank) for rank in ("species", "family")}
        best = self._labels[int(np.where(self._is_candidate, by_rank["species"], -1).argmax())]
        non_insect_probability = min(float(by_rank["family"][self._is_non_insect].sum()), 1.0)
        max_confidence = 0.0
        for rank, index in self._rank_indices.items():
            totals = np.bincount(index.taxon_indices, by_rank["species" if rank in _FINE_RANKS else "family"])
            taxon_index = int(totals[: len(index.labels)].argmax())
            label, confidence = index.labels[taxon_index], min(float(totals[taxon_index]), 1.0)
            if allow_taxon and confidence >= self._calibration[rank].threshold:
                return Identification(
                    getattr(label, rank),
                    rank,
                    confidence,
                    best.name,
                    is_non_insect=False,
                    is_confident=confidence >= HIGH_CONFIDENCE
                    and rank in (best.finest_rank, *list(self._rank_indices)[:1]),
                    order=label.order,
                    family=None if rank == "order" else label.family,
                    non_insect_probability=non_insect_probability,
                )
            max_confidence = max(max_confidence, confidence)
        decoy_probability = float(by_rank["family"][self._is_unranked_decoy].sum())
        return Identification(
            UNKNOWN,
            "unknown",
            1 - max_confidence,
            best.name,
            is_non_insect=non_insect_probability >= NON_INSECT_CONFIDENCE,
            is_confident=max(non_insect_probability, decoy_probability) >= HIGH_CONFIDENCE,
            non_insect_probability=non_insect_probability,
        )

    def list_candidates(self, similarities: Floats, logits: Floats, count: int) -> list[Candidate]:
        """Return the `count` most probable allowed insect labels, each at its finest rank."""
        probabilities = self.compute_probabilities(similarities, logits) * (self._is_candidate & (self._priors == 1))
        top = [(self._labels[index], float(probabilities[index])) for index in (-probabilities).argsort()[:count]]
        return [
            Candidate(getattr(label, rank), rank, probability)
            for label, probability in top
            if probability > 0 and (rank := label.finest_rank)
        ]


def _index_rank(labels: Sequence[Label], rank: Rank, allowed: NDArray[np.bool_]) -> _RankIndex:
    taxa = [getattr(label, rank) if is_allowed else None for label, is_allowed in zip(labels, allowed, strict=True)]
    representatives = {taxon: label for taxon, label in zip(taxa, labels, strict=True) if taxon}
    indices = {taxon: index for index, taxon in enumerate(representatives)}
    return _RankIndex(list(representatives.values()), np.array([indices.get(taxon, len(indices)) for taxon in taxa]))
