import numpy as np
import pytest

from mothlab.evaluation.classification import Proportion
from mothlab.training.calibration import fit_calibration
from mothlab.training.heads import fit_head
from mothtrap.inference.taxonomy import Label


def test_head_whitens_shared_variation():
    rng = np.random.default_rng(0)
    means, lighting = rng.uniform(1, 1.3, (8, 40)), rng.uniform(0, 1, 40) ** 4

    def sample(indices):
        shared = rng.uniform(0, 12, (len(indices), 1)) * lighting
        return (means[indices] + shared + rng.normal(0, 0.05, (len(indices), 40))).astype(np.float32)

    indices = np.arange(400) % 8
    head = fit_head(sample(indices), indices)
    assert np.mean([head.compute_similarities(one[None]).argmax() for one in sample(indices)] == indices) > 0.95


def test_probabilities_are_calibrated_with_unseen_classes():
    rng = np.random.default_rng(0)

    def sample(count, known_fraction):
        similarities, indices = rng.normal(0.15, 0.1, (count, 30)), rng.integers(30, size=count)
        is_known = rng.random(count) < known_fraction
        similarities[is_known, indices[is_known]] += 0.35
        return similarities.astype(np.float32), np.where(is_known, indices, -1)

    calibration = fit_calibration(*sample(600, 1), [Label(str(index)) for index in range(30)])["species"]
    similarities, indices = sample(8000, 1 / 1.3)
    probabilities = calibration.compute_probabilities(similarities)
    stated, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == indices
    for low in (0.4, 0.6, 0.8):
        in_bin = (stated > low) & (stated < low + 0.2)
        assert is_correct[in_bin].mean() == pytest.approx(stated[in_bin].mean(), abs=0.06)


def test_proportion_has_wilson_interval():
    assert str(Proportion.from_outcomes([True] * 81 + [False] * 19)) == "81.0% (81 of 100; 72.2% to 87.5%)"
