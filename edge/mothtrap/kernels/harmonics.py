"""Selection of a spectral line and its fundamental. `lines` is the result of `Spectra.find_lines` on `GRID_HZ`."""

import numpy as np

from mothtrap.kernels import _harmonics
from mothtrap.kernels.signals import Array

GRID_HZ = 4 * 2 ** (np.arange(420) / 48)


def find_strongest_line(lines: Array, span_s: float, max_hz: float) -> tuple[int | None, float]:
    """Return the grid index of the strongest significant line below `max_hz`, or None, and the evidence."""
    if lines.shape != (2, len(GRID_HZ)):
        raise ValueError(f"lines must have shape (2, {len(GRID_HZ)}), not {lines.shape}")
    index, evidence = _harmonics.find_strongest_line(lines, GRID_HZ, span_s, max_hz)
    return index if index >= 0 else None, evidence


def find_fundamental(lines: Array, span_s: float, hz: float, power: float, min_hz: float) -> tuple[float, bool]:
    """Return the fundamental of the line of `power` at `hz`, and whether its octave is ambiguous."""
    if len(lines) != 2:
        raise ValueError(f"lines must have 2 rows, not {len(lines)}")
    return _harmonics.find_fundamental(lines, GRID_HZ[0], span_s, hz, power, min_hz)
