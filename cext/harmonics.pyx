# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Selects the strongest spectral line, and the fundamental of which it is a harmonic.

`lines` has rows of evidence and excess power on a logarithmic frequency grid. Evidence is a log-likelihood ratio:
noise gives about 2, and seldom over 10.
"""

from libc.math cimport log2

cdef enum:
    OCTAVE = 48  # grid steps

cdef double MIN_EVIDENCE = 21, MIN_HARMONIC_EVIDENCE = 6.5
cdef double MIN_CYCLES = 2.3, MIN_CYCLES_WITHOUT_HARMONIC = 4, MIN_AMBIGUOUS_CYCLES = 1.8


def find_strongest_line(const double[:, ::1] lines, const double[::1] grid_hz, double span_s, double max_hz):
    """Return the index of the strongest significant line and its evidence, or -1 and the highest evidence."""
    cdef Py_ssize_t i, best = -1
    cdef double harmonic, best_score = 0, best_evidence = 0, max_evidence = 0
    for i in range(grid_hz.shape[0] - OCTAVE):
        # A few slow oscillations may be the insect turning or entering the image; a beat also has a second harmonic.
        harmonic = lines[0, i + OCTAVE] * (lines[0, i + OCTAVE] > MIN_HARMONIC_EVIDENCE)
        if 2 * grid_hz[i] > max_hz:  # a line above the band may come from a lamp or the readout
            harmonic = min(harmonic, lines[0, i])
        if grid_hz[i] >= max_hz or grid_hz[i] * span_s <= (MIN_CYCLES if harmonic else MIN_CYCLES_WITHOUT_HARMONIC):
            continue
        max_evidence = max(max_evidence, lines[0, i])
        if (lines[0, i] > MIN_HARMONIC_EVIDENCE and lines[0, i] + harmonic > MIN_EVIDENCE
                and lines[0, i] * lines[1, i] > best_score):
            best, best_score, best_evidence = i, lines[0, i] * lines[1, i], lines[0, i] + harmonic
    return best, best_evidence if best >= 0 else max_evidence


cdef inline double get_value(const double[:, ::1] lines, int row, double position) noexcept:
    cdef Py_ssize_t i = <Py_ssize_t>position
    if not 0 <= position < lines.shape[1] - 1:
        return 0
    return lines[row, i] + (position - i) * (lines[row, i + 1] - lines[row, i])


cdef double get_support(const double[:, ::1] lines, double hz, double first_hz, double span_s, double power) noexcept:
    """Return the evidence at `hz`, discounted if the line is faint relative to `power`."""
    cdef double position = OCTAVE * log2(hz / first_hz), fraction = get_value(lines, 1, position) / power
    cdef double weight = (fraction - 0.02) * 11.25 if fraction < 0.06 else 0.45 + (fraction - 0.06) * 6.1
    return get_value(lines, 0, position) * min(max(weight, 0), 1) * (hz * span_s > MIN_CYCLES)


def find_fundamental(const double[:, ::1] lines, double first_hz, double span_s, double hz, double power,
                     double min_hz):
    """Return the lowest frequency that explains the line of `power` at `hz`, and whether its half might too."""
    cdef double half, three_halves, divisor
    cdef int third_count, k
    while True:
        half, third_count = get_support(lines, hz / 2, first_hz, span_s, power), 0
        for k in (1, 2, 4):
            third_count += get_support(lines, hz * k / 3, first_hz, span_s, power) > MIN_HARMONIC_EVIDENCE
        three_halves = get_support(lines, 1.5 * hz, first_hz, span_s, power)
        if half > MIN_HARMONIC_EVIDENCE or (half > 3 and half + three_halves > 1.6 * MIN_HARMONIC_EVIDENCE):
            divisor = 2
        else:
            divisor = 3 if third_count >= 2 else 1
        if divisor == 1 or hz / divisor <= min_hz:
            break
        hz /= divisor
    cdef double position = OCTAVE * log2(hz / 2 / first_hz)
    return hz, (get_value(lines, 0, position) > 0.75 * MIN_HARMONIC_EVIDENCE
                and get_value(lines, 1, position) > 0.05 * power and hz / 2 * span_s > MIN_AMBIGUOUS_CYCLES)
