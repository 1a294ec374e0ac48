import numpy as np
import pytest

from mothtrap.kernels.disparity import RECTIFIED_EVENT, match_blocks


@pytest.mark.parametrize("disparity_px", [3.3, 57.6, 398.2])
def test_block_matching_finds_subpixel_shift_despite_decoy(disparity_px):
    rng = np.random.default_rng(1)
    left = np.zeros(300, RECTIFIED_EVENT)
    left["x"], left["y"], left["ms"] = *rng.normal(0, 6, (2, 300)), rng.uniform(0, 10, 300)
    left["p"], left["weight"] = left["x"] > 0, 1
    right = np.concatenate([left, left])
    right["x"] -= np.repeat([disparity_px, 200], 300)
    right["p"][300:] = rng.integers(2, size=300)
    ((found_px, score),) = match_blocks(left, right, [[0, 300, 0, 600]], [[0, 0, 5, 0, 0, 1.5, 10]], 450)
    assert found_px == pytest.approx(disparity_px, abs=0.2)
    assert score > 0.9
