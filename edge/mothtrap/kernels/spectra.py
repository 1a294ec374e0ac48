"""Power spectra of a track's binned patterns, and line detection in them."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels import _spectra
from mothtrap.kernels.clusters import Rows
from mothtrap.kernels.signals import BIN_US, Array


class Spectra:
    """The power spectra of twelve signals: the sum and difference of the two polarities of each pattern.

    All signals contain the same events, so their noise is correlated. They are whitened, and power is in units of
    the noise floor.
    """

    def __init__(self, bins: NDArray[np.float32], samples: Rows) -> None:
        """`bins` is the result of `bin_patterns` for `samples`, and is overwritten."""
        size, self.point_count = len(bins), int((samples["stop"] - samples["start"]).sum())
        length = 1 << int(size * (1.5 if size < 1000 else 1) - 1).bit_length()
        signals = np.zeros((12, length), np.float32)
        self._event_count = _spectra.whiten_signals(bins, samples, np.zeros(size, np.float32), signals)
        # Without a norm, NumPy 2 leaves single precision and takes nine times as long.
        spectra = np.fft.rfft(signals, norm="ortho").astype(np.complex64, order="C", copy=False)
        self._sums, self._polarity = np.empty((length // 2 + 2, 12)), bins[:, 1]
        _spectra.sum_power(spectra.view(np.float32), _compute_binning_gain(length), self._sums)
        self._step_hz, self.span_s = 1e6 / BIN_US / length, size * BIN_US * 1e-6

    def find_lines(self, grid_hz: Array) -> Array:
        """Compare a narrow band at each of `grid_hz` with its side bands. Return rows of evidence and excess power.

        Evidence is a log-likelihood ratio, summed over the signals.
        """
        lines = np.empty((2, len(grid_hz)))
        _spectra.find_lines(self._sums, self._step_hz, self.span_s, grid_hz, *lines)
        return lines

    def refine_peak(self, initial_hz: float) -> float:
        """Return the centre frequency of the peak near `initial_hz`."""
        half_width_hz = max(0.06 * initial_hz, 1.3 / self.span_s)
        return self._step_hz * _spectra.refine_peak(
            self._sums, initial_hz / self._step_hz, half_width_hz / self._step_hz
        )

    def measure_polarity_coherence(self, hz: float) -> float:
        """Return how synchronously all pixels brighten and darken at `hz`, from 0 to about 1."""
        return _spectra.measure_amplitude(self._polarity, hz * BIN_US * 1e-6) / self._event_count

    def measure_shape_fraction(self, hz: float) -> float:
        """Return the fraction of the power at `hz` that is in event positions, not in their count or polarity."""
        low, high = (round((hz + offset_hz) / self._step_hz) for offset_hz in (-3, 3))
        power = [
            max(total - 1.5 * (high + 1 - low), 1e-9) for total in (self._sums[high + 1] - self._sums[low]).tolist()
        ]
        return float(sum(power[2:]) / sum(power))


@cache
def _compute_binning_gain(length: int) -> NDArray[np.float32]:
    """Return the gain that undoes the attenuation of white noise by linear binning."""
    return np.asarray(1 / (1 - 2 / 3 * np.sin(np.linspace(0, np.pi / 2, length // 2 + 1, dtype=np.float32)) ** 2))
