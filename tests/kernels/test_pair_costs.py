import numpy as np
import pytest

from mothlab.bench.reference_sheet import compute_reference_pair_costs
from mothtrap.kernels.pair_costs import Features, Weights, build_feature_table, compute_pair_costs

WEIGHTS = Weights(distance=10, length=7, breadth=2, brightness=12, hue=40, overlap=0.5)
MOTH = Features(0.1, 0.1, 3, 2, 0.5, 0, 0, radius=0.05, gate=1)


@pytest.mark.parametrize("seed", range(25))
def test_costs_equal_numpy(seed):
    random = np.random.default_rng(seed)
    tracks, detections = (random.random((len(MOTH), count), np.float32) + 0.01 for count in random.integers(1, 70, 2))
    weights = Weights(*random.random(len(Weights._fields)).tolist())
    expected = compute_reference_pair_costs(tracks, detections, weights)
    np.testing.assert_allclose(compute_pair_costs(tracks, detections, weights), expected, rtol=1e-5)


def test_gate_overlap_and_truncation():
    detections = build_feature_table(
        [
            MOTH._replace(x=0.4, y=0.5, log_length=2, shape_weight=0.25),
            MOTH._replace(brightness=0.75),
            MOTH._replace(x=1.2),
        ]
    )
    costs = compute_pair_costs(build_feature_table([MOTH]), detections, WEIGHTS)
    assert costs[0].tolist() == pytest.approx([10 * 0.5 + 7 * 0.25, 12 * 0.25 * 0.5, np.inf])


def test_empty_and_misshapen_tables():
    empty, single = build_feature_table([]), build_feature_table([MOTH])
    assert compute_pair_costs(single, empty, WEIGHTS).shape == (1, 0)
    assert compute_pair_costs(empty, single, WEIGHTS).shape == (0, 1)
    with pytest.raises(ValueError, match="rows"):
        compute_pair_costs(np.zeros((3, 2), np.float32), single, WEIGHTS)
