"""Calibrates similarities to open-set probabilities.

Each validation example also simulates an unseen class, with its own label masked and with its family masked.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.optimize import minimize

from mothtrap.inference.heads import Floats
from mothtrap.inference.identification import RankCalibration
from mothtrap.inference.taxonomy import RANKS, Label
from mothtrap.records.visit import Rank

SPECIES_THRESHOLD, FINE_THRESHOLD, COARSE_THRESHOLD = 0.65, 0.55, 0.9
# The prior number of unseen insects per known insect: this many with a known relative, and as many without.
_UNSEEN_PER_KNOWN = 0.15
# The prior keeps the logit scale finite on a small validation set without errors.
_PRIOR_LOGIT_SCALE, _PRIOR_UNSEEN_SIMILARITY, _PRIOR_STD = 20.0, 0.45, np.array([10.0, 0.2])

DEFAULT_CALIBRATION: dict[Rank, RankCalibration] = {
    rank: RankCalibration(_PRIOR_LOGIT_SCALE, _PRIOR_UNSEEN_SIMILARITY, threshold)
    for rank, threshold in zip(
        RANKS, (SPECIES_THRESHOLD, FINE_THRESHOLD, COARSE_THRESHOLD, COARSE_THRESHOLD), strict=True
    )
}
"""For a bundle without labelled validation data."""


def fit_calibration(
    similarities: Floats, indices: NDArray[np.int64], labels: Sequence[Label]
) -> dict[Rank, RankCalibration]:
    """Fit each rank. `similarities` has a row per validation example, and `indices` its true label."""
    species = _fit_softmax(similarities, indices, np.array([label.name for label in labels]))
    family = _fit_softmax(similarities, indices, np.array([label.family or label.name for label in labels]))
    # A genus needs a majority too: an unseen species is seldom in the genus of its nearest label.
    fine, coarse = replace(species, threshold=FINE_THRESHOLD), replace(family, threshold=COARSE_THRESHOLD)
    finest = replace(species, threshold=SPECIES_THRESHOLD) if any(label.genus for label in labels) else fine
    return {"species": finest, "genus": fine, "family": coarse, "order": coarse}


def _fit_softmax(similarities: Floats, indices: NDArray[np.int64], taxa: NDArray[np.str_]) -> RankCalibration:
    """Return the maximum a posteriori softmax parameters, given each label's taxon."""
    own_label = indices[:, None] == np.arange(len(taxa))
    own_taxon = taxa[indices, None] == taxa
    is_masked = np.vstack([np.zeros_like(own_label), own_label, own_taxon])
    masked = np.where(is_masked, np.float32(-np.inf), np.tile(similarities, (3, 1)))
    is_correct = np.tile(own_taxon, (3, 1)) & ~is_masked
    weights = np.repeat([1, _UNSEEN_PER_KNOWN, _UNSEEN_PER_KNOWN], len(indices))
    prior_mean = np.array([_PRIOR_LOGIT_SCALE, _PRIOR_UNSEEN_SIMILARITY])

    def negative_log_likelihood(parameters: NDArray[np.float64]) -> float:
        probabilities = RankCalibration(parameters[0], parameters[1], 0).compute_probabilities(masked)
        likelihoods = np.where(
            is_correct.any(axis=1), (probabilities * is_correct).sum(axis=1), 1 - probabilities.sum(axis=1)
        )
        return float(
            -weights @ np.log(likelihoods.clip(1e-6)) + (((parameters - prior_mean) / _PRIOR_STD) ** 2).sum() / 2
        )

    logit_scale, unseen_similarity = minimize(
        negative_log_likelihood, prior_mean, method="Nelder-Mead", bounds=[(2, 100), (0, 1)]
    ).x
    return RankCalibration(round(float(logit_scale), 3), round(float(unseen_similarity), 4), 0)
