import numpy as np

from mothtrap.kernels.clusters import POINT
from mothtrap.kernels.signals import Curve, bin_patterns, smooth_locally
from mothtrap.kernels.tracker import SAMPLE


def test_smoothing_matches_weighted_polyfit():
    rng = np.random.default_rng(0)
    t, values = np.sort(rng.uniform(0, 100, 200)), rng.normal(size=(200, 2))
    curve = smooth_locally(t, values, 10, at=[30, 61.5])
    for row, at in enumerate([30, 61.5]):
        slope, value = np.polyfit(t - at, values, 1, w=np.maximum(1 - ((t - at) / 10) ** 2, 0))
        np.testing.assert_allclose([curve.values[row], curve.slopes[row]], [value, slope], atol=1e-5)
    np.testing.assert_allclose(
        smooth_locally([0, 1, 500, 501], [[0], [2], [1000], [1002]], 5, at=[-3, 250, 510]).values[:, 0], [-6, 500, 1020]
    )


def test_event_is_split_between_two_bins_of_its_polarity():
    samples = np.zeros(1, SAMPLE)
    samples["t"], samples["stop"] = 12_500, 1
    bins = bin_patterns(
        samples,
        np.array([(14, 7, 1, 4, 10_550)], POINT),
        Curve(np.array([[10.0, 10]]), np.zeros((1, 2))),
        np.array([2.0, 3]),
    )
    expected = np.zeros((20, 12))
    expected[2:4, 6:] = 4 * np.outer([0.8, 0.2], [1, 2, -1, 3, 0, -2])
    np.testing.assert_allclose(bins, expected, atol=1e-4)
