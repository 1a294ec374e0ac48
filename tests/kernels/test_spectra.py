import numpy as np
import pytest

from mothtrap.kernels.spectra import Spectra
from mothtrap.kernels.tracker import SAMPLE

GRID_HZ = np.geomspace(10, 1500, 400)


def compute_spectra(bins):
    samples = np.zeros(len(bins) // 20, SAMPLE)
    samples["t"] = 5000 * np.arange(len(samples))
    return Spectra(bins.astype(np.float32), samples)


def generate_correlated_noise(rng):
    return rng.normal(size=(2000, 12)) @ (np.eye(12) + rng.normal(0, 0.3, (12, 12))) + 5


@pytest.mark.parametrize("tone_hz", [23.0, 301.0, 777.0])
def test_tone_in_correlated_noise_is_strongest_line(tone_hz):
    bins = generate_correlated_noise(np.random.default_rng(3))
    bins[:, [1, 8]] += 0.7 * np.sin(2 * np.pi * tone_hz * np.arange(2000) / 4000)[:, None]
    spectra = compute_spectra(bins)
    evidence, _ = spectra.find_lines(GRID_HZ)
    assert evidence.max() > 21
    assert GRID_HZ[evidence.argmax()] == pytest.approx(tone_hz, rel=0.04)
    assert spectra.refine_peak(0.97 * tone_hz) == pytest.approx(tone_hz, abs=0.4)


def test_correlated_noise_has_no_line():
    for seed in range(20):
        assert compute_spectra(generate_correlated_noise(np.random.default_rng(seed))).find_lines(GRID_HZ)[0].max() < 15


def test_evidence_increases_with_amplitude_and_is_scale_invariant():
    noise, tone = generate_correlated_noise(np.random.default_rng(1)), np.zeros((2000, 12))
    tone[:, 2] = np.sin(2 * np.pi * 200 * np.arange(2000) / 4000)
    weak, strong, scaled = (
        compute_spectra(bins).find_lines(np.array([200.0]))[0, 0]
        for bins in (noise + 0.3 * tone, noise + tone, 50 * (noise + tone))
    )
    assert weak < 0.7 * strong
    assert scaled == pytest.approx(strong, rel=1e-3)


@pytest.mark.parametrize(("pattern", "coherence", "shape_fraction"), [(0, 0.8, 0), (2, 0, 1)])
def test_lamp_modulates_polarity_and_wing_modulates_shape(pattern, coherence, shape_fraction):
    bins = np.random.default_rng(4).normal(size=(2000, 12))
    bins[:, [0, 6]] += 5
    bins[:, [pattern, pattern + 6]] += np.outer(np.sin(2 * np.pi * 100 * np.arange(2000) / 4000), [-8, 8])
    spectra = compute_spectra(bins)
    assert (spectra.measure_polarity_coherence(100), spectra.measure_shape_fraction(100)) == pytest.approx(
        (coherence, shape_fraction), abs=0.05
    )
