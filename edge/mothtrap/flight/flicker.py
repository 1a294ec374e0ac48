"""The frequency at which a scene's lighting flickers."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels.signals import BIN_US

_BATCH_COUNT = 10
_FFT_LENGTH = 4096
_STEP_HZ = 1e6 / BIN_US / _FFT_LENGTH
_MIN_HZ, _MAX_HZ = 45, 850  # vegetation has slower lines
_MIN_POWER = 20.0  # relative to Poisson noise, whose highest bin is about 8
_MIN_COHERENCE = 0.08


class FlickerMonitor:
    """Searches the polarity of the last second's background events, those far from any cluster, for a spectral line."""

    def __init__(self) -> None:
        self._histograms: deque[NDArray[np.int32]] = deque(maxlen=_BATCH_COUNT)
        self._hz: float | None = None
        self._is_current = True

    def add_histogram(self, histogram: NDArray[np.int32]) -> None:
        """Append one batch's counts of OFF and ON events, with shape (2, time bin)."""
        self._histograms.append(histogram)
        self._is_current = False

    def measure_frequency(self) -> float | None:
        """Return the frequency of the flicker in Hz, or None if there is none."""
        if not self._is_current:
            off, on = np.concatenate(self._histograms, axis=1, dtype=np.float32)
            event_count, first = float((on + off).sum()), round(_MIN_HZ / _STEP_HZ)
            amplitude = np.abs(
                np.fft.rfft(on - off - np.mean(on - off), _FFT_LENGTH)[first : round(_MAX_HZ / _STEP_HZ)]
            )
            peak = int(amplitude.argmax())
            is_line = amplitude[peak] > max((_MIN_POWER * event_count) ** 0.5, _MIN_COHERENCE * event_count)
            self._hz, self._is_current = (first + peak) * _STEP_HZ if is_line else None, True
        return self._hz
