"""The wingbeat frequency of a track chunk.

The event rate peaks twice per beat, so alone it reads an octave too high. The events' positions around the body and
their polarity distinguish upstroke from downstroke, so twelve such signals are searched for spectral lines. The
strongest line is the wingbeat, unless other lines are explained only by a half or a third of its frequency.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.flight.image_path import compute_spreads_px, get_positions_px, select_unmixed, smooth_path
from mothtrap.kernels.clusters import SLICE_US, Rows
from mothtrap.kernels.harmonics import GRID_HZ, find_fundamental, find_strongest_line
from mothtrap.kernels.paths import compute_size_px
from mothtrap.kernels.signals import Array, Curve, bin_patterns
from mothtrap.kernels.spectra import Spectra
from mothtrap.kernels.tracker import TrackChunk

MIN_HZ, MAX_HZ = 4.75, 824.0

_MAX_TIME_STEP_US = 1300  # above this, the wingbeats of common insects alias to plausible lower frequencies
_STEPS_PER_BEAT = 3.3  # the minimum number of timestamp steps
_MAX_HZ_TIMES_PX = 15_000  # large wings beat slowly
_MAX_GAP_US = 300_000
_MIN_DEPTH_IN_FLICKER = 0.01  # a lamp has so many events that artefacts of batching are significant lines
_MAINS_FLICKER_HZ = 100.0, 120.0
_MIN_FLICKER_EVIDENCE, _MAX_LAMP_SHAPE_FRACTION = 6.5, 0.05


class Wingbeat(NamedTuple):
    """The result of a search for a wingbeat."""

    hz: float | None = None
    evidence: float = 0.0
    """Of `hz` and its second harmonic; without `hz`, of the strongest line."""
    depth: float = 0.0
    """The excess power of the line per event: the squared modulation depth."""
    coherence: float = 0.0
    """How synchronously all pixels brighten and darken: over 0.5 for most lamps."""
    shape_fraction: float = 0.0
    """The fraction of the line's power that is in event positions: near 0 for a lamp."""
    flicker_evidence: float = 0.0
    """Of a line that was rejected as flicker."""


def get_max_wingbeat_hz(time_step_us: int) -> float:
    """Return the highest wingbeat that timestamps of this resolution show unambiguously, or 0."""
    return 1e6 / (_STEPS_PER_BEAT * time_step_us) if time_step_us <= _MAX_TIME_STEP_US else 0


def measure_wingbeat(chunk: TrackChunk, flicker_hz: float | None, time_step_us: int) -> Wingbeat:
    """Search `chunk` for a line that neither the scene's `flicker_hz` nor the timestamp resolution explains."""
    samples = _select_longest_run(select_unmixed(chunk.samples))
    if len(samples) < 4 or not (max_hz := get_max_wingbeat_hz(time_step_us)):
        return Wingbeat()
    size_px = compute_size_px(samples)
    bins = bin_patterns(
        samples, chunk.points, _fit_body_path(samples, size_px), np.hypot(compute_spreads_px(samples), 1)
    )
    spectra, lines = Spectra(bins, samples), np.zeros((2, len(GRID_HZ)))
    line_count = GRID_HZ.searchsorted(_MAX_HZ_TIMES_PX / size_px)
    lines[:, :line_count] = spectra.find_lines(GRID_HZ[:line_count])
    if not (flicker_hz := _find_flicker(spectra, lines[0], flicker_hz)):
        return _choose_line(spectra, lines, max_hz)
    is_flicker = _mask_flicker(flicker_hz, spectra.span_s)
    flicker_evidence = float(lines[0, is_flicker].max())
    lines[0, is_flicker] = 0
    wingbeat = _choose_line(spectra, lines, max_hz)
    if wingbeat.hz and (wingbeat.depth < _MIN_DEPTH_IN_FLICKER or is_flicker[GRID_HZ.searchsorted(wingbeat.hz)]):
        wingbeat = Wingbeat()
    return wingbeat._replace(flicker_evidence=flicker_evidence)


def _find_flicker(spectra: Spectra, evidence: Array, scene_hz: float | None) -> float | None:
    """Return the frequency of a flicker in the track: the scene's, or that of a mains lamp."""
    if scene_hz and np.interp([scene_hz, 2 * scene_hz], GRID_HZ, evidence).max() > _MIN_FLICKER_EVIDENCE:
        return scene_hz
    for mains_hz in _MAINS_FLICKER_HZ:
        first, second = np.interp([mains_hz, 2 * mains_hz], GRID_HZ, evidence) > _MIN_FLICKER_EVIDENCE
        if first:
            shape_fraction = spectra.measure_shape_fraction(mains_hz)
            if spectra.measure_polarity_coherence(mains_hz) > max(0.45, 0.25 + shape_fraction):
                return mains_hz
        elif second and spectra.measure_shape_fraction(2 * mains_hz) < _MAX_LAMP_SHAPE_FRACTION:
            return mains_hz
    return None


def _mask_flicker(flicker_hz: float, span_s: float) -> NDArray[np.bool_]:
    """Mark the harmonics of `flicker_hz` in the grid, and their lowest beats against the slice rate."""
    harmonics = flicker_hz * np.arange(1, GRID_HZ[-1] / flicker_hz + 1)
    lines = np.concatenate([harmonics, np.abs(harmonics[:2] - 1e6 / SLICE_US)])
    return np.asarray(np.abs(GRID_HZ - lines[:, None]).min(axis=0) < 0.03 * GRID_HZ + 0.8 / span_s)


def _choose_line(spectra: Spectra, lines: Array, max_hz: float) -> Wingbeat:
    index, evidence = find_strongest_line(lines, spectra.span_s, MAX_HZ)
    if index is None:
        return Wingbeat(evidence=evidence)
    power = lines.item(1, index)
    hz, is_ambiguous = find_fundamental(lines, spectra.span_s, spectra.refine_peak(GRID_HZ.item(index)), power, MIN_HZ)
    return Wingbeat(
        hz if MIN_HZ < hz < min(max_hz, MAX_HZ) and not is_ambiguous else None,
        evidence,
        power / spectra.point_count,
        spectra.measure_polarity_coherence(hz),
        spectra.measure_shape_fraction(hz),
    )


def _select_longest_run(samples: Rows) -> Rows:
    gaps = np.flatnonzero(samples["t"][1:] - samples["t"][:-1] > _MAX_GAP_US)
    return max(np.split(samples, gaps + 1), key=len) if len(gaps) else samples


def _fit_body_path(samples: Rows, size_px: float) -> Curve:
    """Smooth strongly enough to leave the slowest beat in the signals, unless the path then misses the insect."""
    path = smooth_path(samples, 200)
    residuals = (get_positions_px(samples) - path.values).ravel()
    return path if residuals @ residuals < len(samples) * (0.45 * size_px) ** 2 else smooth_path(samples, 40)
