import numpy as np
import pytest

from mothtrap.kernels.paths import compare_paths, compute_size_px, find_max_speed, find_occluded_steps
from mothtrap.kernels.tracker import SAMPLE


def test_reductions_match_numpy():
    rng, samples = np.random.default_rng(2), np.zeros(60, SAMPLE)
    samples["t"], samples["events"] = 2**40 + np.cumsum(rng.integers(1, 4, 60)) * 5000, rng.integers(1, 99, 60)
    for field in ("x", "y", "vx", "vy", "xx", "yy"):
        samples[field] = rng.uniform(0, 100, 60)
    t, events = samples["t"], samples["events"]
    assert compute_size_px(samples) == pytest.approx(
        np.sqrt(np.average(samples["xx"] + samples["yy"], weights=events) + 1)
    )
    assert find_max_speed(samples) == pytest.approx(np.hypot(samples["vx"], samples["vy"]).max())
    whole = samples[9:50:4].copy()
    dx, dy = ((samples[axis] - np.interp(t, whole["t"], whole[axis]))[9:50] for axis in "xy")
    expected = 41, np.count_nonzero(np.hypot(dx, dy) < 40), np.hypot(dx.std(), dy.std())
    assert compare_paths(samples, whole, 40) == pytest.approx(expected)


@pytest.mark.parametrize("step_us", [8000, -8000])
def test_occluded_steps_lie_within_track_radius(step_us):
    samples = np.zeros(40, SAMPLE)
    samples["t"], samples["x"], samples["events"] = 5000 * np.r_[0:20, 40:60], 100, 1
    from_us = 150_000 - 16 * step_us
    t, x = from_us + step_us * np.arange(1, 33), 20 + 4.0 * np.arange(1, 33)
    is_under = (np.abs(x - 100) < 2.5 + 70) & ((t < 100_000 - 4000) | (t > 200_000 - 15_000))
    assert find_occluded_steps(samples, from_us, step_us, 20, 0, 4, 0, 70) == is_under @ (1 << np.arange(32))
    assert find_occluded_steps(samples, from_us, step_us, 20, 80, 4, 0, 70) == 0
