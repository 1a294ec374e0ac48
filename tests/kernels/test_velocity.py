import numpy as np
import pytest

from mothtrap.kernels import neighbourhood_velocity


def compute_reference_speeds(xyz, t_us, radius_m):
    speeds = np.full(len(xyz), np.nan)
    for index, position in enumerate(xyz):
        dx, dy, dz = (xyz - position).T
        near = np.flatnonzero(dx * dx + dy * dy + dz * dz <= radius_m * radius_m)
        latest = near[t_us[near] == t_us[near].max()][-1]
        if t_us[latest] > t_us[index]:
            speeds[index] = np.linalg.norm(xyz[latest] - position) / (t_us[latest] - t_us[index]) * 1e6
    return speeds


@pytest.mark.parametrize("seed", range(16))
def test_speeds_match_reference_with_ties_in_any_order(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 700)
    along = np.sort(rng.random(size))
    xyz = [
        np.outer(along, [rng.uniform(0.02, 8), 0, 0]) + rng.normal(0, 0.005, (size, 3)),
        0.06 * np.column_stack([np.cos(20 * along), np.sin(20 * along), along]),
        rng.integers(6, size=(size, 3)) * 0.025,
        np.outer(0.5 ** rng.integers(200, size=size), [1, 1, 1]),
    ][seed % 4]
    t_us = 2**40 + (along * rng.choice([20, 1e6])).astype(np.int64)
    order = rng.permutation(size) if seed > 7 else np.arange(size)
    xyz, t_us = xyz[order], t_us[order]
    np.testing.assert_allclose(neighbourhood_velocity(xyz, t_us), compute_reference_speeds(xyz, t_us, 0.05), rtol=1e-12)


def test_accepts_lists_views_and_other_dtypes():
    xyz = np.asfortranarray([[0, 0, 0], [0.03, 0, 0], [0.06, 0, 0]], np.float32)
    expected = [3, 1.5, np.nan]
    np.testing.assert_allclose(
        neighbourhood_velocity(xyz, np.array([0, 10_000, 30_000], np.uint32)), expected, rtol=1e-6
    )
    np.testing.assert_allclose(
        neighbourhood_velocity(xyz.tolist(), [0.0, 1e4, 3e4], radius_m=1), [2, 1.5, np.nan], rtol=1e-6
    )
    assert neighbourhood_velocity(np.empty((0, 3)), []).shape == (0,)


@pytest.mark.parametrize(
    ("xyz", "t_us", "radius_m"),
    [([[0, 0]], [0], 1), ([[0, 0, 0]], [0, 1], 1), ([[np.nan, 0, 0]], [0], 1), ([[0, 0, 0]], [0], -1)],
)
def test_invalid_input_is_rejected(xyz, t_us, radius_m):
    with pytest.raises(ValueError, match=r"expected|must"):
        neighbourhood_velocity(xyz, t_us, radius_m)
