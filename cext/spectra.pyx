# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Windowing and whitening of a track's twelve signals, and line detection in their power spectra."""

from libc.math cimport M_PI, cos, hypot, log, sin, sqrtf
from libc.string cimport memcpy, memset

from compiler cimport hot
from event cimport SLICE_US, Sample

cdef enum:
    SIGNALS = 12
    NOISE_BANDS = 4


cdef hot apply_window(float* bins, const float* window, Py_ssize_t size, float* total) noexcept nogil:
    """Replace each pattern's two polarities by their mean-free, windowed sum and difference."""
    cdef Py_ssize_t i, k
    cdef float[SIGNALS] sums, row
    cdef float weight = 0
    memset(sums, 0, sizeof(sums))
    for i in range(size):
        weight += window[i]
        for k in range(SIGNALS):
            sums[k] += window[i] * bins[i * SIGNALS + k]
    total[0] = sums[0] + sums[SIGNALS // 2]
    for k in range(SIGNALS):
        sums[k] /= weight
    for i in range(size):
        for k in range(SIGNALS):
            row[k] = (bins[i * SIGNALS + k] - sums[k]) * window[i]
        for k in range(SIGNALS // 2):
            bins[i * SIGNALS + 2 * k] = row[SIGNALS // 2 + k] + row[k]
            bins[i * SIGNALS + 2 * k + 1] = row[SIGNALS // 2 + k] - row[k]


cdef hot sum_noise_products(const float* bins, Py_ssize_t size, float* products) noexcept nogil:
    """Estimate the noise covariance from every other second difference of the signals."""
    cdef Py_ssize_t i, j, k
    cdef const float* row
    cdef float[SIGNALS] difference
    cdef float[SIGNALS * SIGNALS] sums
    memset(sums, 0, sizeof(sums))
    for i in range((size - 1) // 2):
        row = bins + 2 * i * SIGNALS
        for k in range(SIGNALS):
            difference[k] = row[k] - <float>2 * row[SIGNALS + k] + row[2 * SIGNALS + k]
        for j in range(SIGNALS):
            for k in range(SIGNALS):
                sums[j * SIGNALS + k] += difference[j] * difference[k]
    memcpy(products, sums, sizeof(sums))


cdef hot subtract_scaled(float* signal, float factor, const float* other, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        signal[i] -= factor * other[i]


def whiten_signals(float[:, ::1] bins, const Sample[::1] samples, float[::1] window, float[:, ::1] out):
    """Window `bins` in place, and fill `out` with the signals decorrelated by Gram-Schmidt on their noise.

    `window` and `out` must be zero. Return the windowed event count.
    """
    cdef Py_ssize_t i, j, k, first, size = bins.shape[0]
    cdef Py_ssize_t per_slice = size // ((samples[samples.shape[0] - 1].t - samples[0].t) // SLICE_US + 1)
    cdef float[SIGNALS][SIGNALS] noise
    cdef float total, factor
    with nogil:
        for k in range(samples.shape[0]):
            first = (samples[k].t - samples[0].t) // SLICE_US * per_slice
            for i in range(first, first + per_slice):
                window[i] = sqrtf((i + <float>0.5) * (size - i - <float>0.5))
        apply_window(&bins[0, 0], &window[0], size, &total)
        sum_noise_products(&bins[0, 0], size, &noise[0][0])
        factor = 2e-3 * noise[0][0] + 1e-9
        for k in range(SIGNALS):
            noise[k][k] += factor
            for i in range(size):
                out[k, i] = bins[i, k]
        for k in range(SIGNALS):
            for j in range(k + 1, SIGNALS):
                factor = noise[j][k] / noise[k][k]
                subtract_scaled(noise[j], factor, noise[k], SIGNALS)
                subtract_scaled(&out[j, 0], factor, &out[k, 0], size)
    return total


cdef hot accumulate_power(const float* spectra, const float* gain, Py_ssize_t size, double* sums) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef float real, imaginary
    for i in range(size):
        for k in range(SIGNALS):
            real, imaginary = spectra[2 * (k * size + i)], spectra[2 * (k * size + i) + 1]
            sums[(i + 1) * SIGNALS + k] = sums[i * SIGNALS + k] + (real * real + imaginary * imaginary) * gain[i]


def sum_power(const float[:, ::1] spectra, const float[::1] gain, double[:, ::1] sums):
    """Write cumulative power sums, in units of the noise floor: the lowest mean of four high-frequency bands."""
    cdef Py_ssize_t i, k, size = gain.shape[0], band = size // (2 * NOISE_BANDS)
    cdef double[SIGNALS] scale
    cdef double minimum
    with nogil:
        memset(&sums[0, 0], 0, sizeof(scale))
        accumulate_power(&spectra[0, 0], &gain[0], size, &sums[0, 0])
        for k in range(SIGNALS):
            minimum = sums[size, k]
            for i in range(NOISE_BANDS, 2 * NOISE_BANDS):
                minimum = min(minimum, sums[(i + 1) * band, k] - sums[i * band, k])
            scale[k] = band / (1.1 * minimum + 1e-12)
        for i in range(size + 1):
            for k in range(SIGNALS):
                sums[i, k] *= scale[k]


cdef inline void average_band(const double* sums, Py_ssize_t last, double low_bins, double high_bins,
                           float* mean) noexcept nogil:
    cdef Py_ssize_t k
    cdef Py_ssize_t low = min(max(<Py_ssize_t>(low_bins + 0.5), 1), last)
    cdef Py_ssize_t high = min(max(<Py_ssize_t>(high_bins + 0.5), low), last)
    cdef double per_bin = 1.0 / (high - low + 1)
    for k in range(SIGNALS):
        mean[k] = (sums[(high + 1) * SIGNALS + k] - sums[low * SIGNALS + k]) * per_bin


cdef hot score_line(const double* sums, Py_ssize_t last, double centre, double span, double* evidence,
                    double* excess) noexcept nogil:
    """`centre` is in frequency bins, and `span` is the signal length divided by the FFT length."""
    cdef Py_ssize_t k
    cdef double half_width = max(0.012 * centre, 0.3 / span), near = max(0.07 * centre, 1.1 / span)
    cdef double far = near + max(0.2 * centre, 1.0 / span), mixed = 1, product = 1, above_floor = 0
    # Degrees of freedom of the band and of its side bands, from which the floor is estimated.
    cdef double band_dof = 0.5 + 1.6 * half_width * span, side_dof = 14 + 1.6 * (far - near) * span
    cdef float[SIGNALS] middle, below, above, floor, ratio
    average_band(sums, last, centre - half_width, centre + half_width, middle)
    average_band(sums, last, centre - far, centre - near, below)
    average_band(sums, last, centre + near, centre + far, above)
    for k in range(SIGNALS):
        floor[k] = max(sqrtf(below[k] * above[k]), <float>0.4 * below[k], <float>1)
        ratio[k] = max(middle[k] / floor[k], <float>1)
    for k in range(SIGNALS):  # products, to take two logarithms in place of 24
        mixed, product = mixed * (1 + band_dof / (band_dof + side_dof) * (ratio[k] - 1)), product * ratio[k]
        above_floor += (ratio[k] - 1) * floor[k]
    evidence[0], excess[0] = (band_dof + side_dof) * log(mixed) - band_dof * log(product), above_floor * band_dof


def find_lines(const double[:, ::1] sums, double step_hz, double span_s, const double[::1] grid_hz,
               double[::1] evidence, double[::1] excess):
    cdef Py_ssize_t i
    with nogil:
        for i in range(grid_hz.shape[0]):
            score_line(&sums[0, 0], sums.shape[0] - 2, grid_hz[i] / step_hz, span_s * step_hz, &evidence[i], &excess[i])


def measure_amplitude(const float[:] signal, double cycles_per_bin):
    """Return the magnitude of the Fourier transform of `signal` at one frequency, by Goertzel's recurrence."""
    cdef Py_ssize_t i
    cdef double angle = 2 * M_PI * cycles_per_bin, factor = 2 * cos(angle), current = 0, previous = 0
    for i in range(signal.shape[0]):
        current, previous = signal[i] - previous + factor * current, current
    return hypot(current - cos(angle) * previous, sin(angle) * previous)


def refine_peak(const double[:, ::1] sums, double initial, double half_width):
    """Return the centroid of the peak near `initial`, in frequency bins."""
    cdef Py_ssize_t i, k, first = max(<Py_ssize_t>(initial - 2 * half_width), 0)
    cdef Py_ssize_t stop = min(<Py_ssize_t>(initial + 2 * half_width) + 2, sums.shape[0] - 1)
    cdef double power, offset, total, moment
    for _ in range(3):
        total = moment = 0
        for i in range(first, stop):
            power, offset = 0, (i - initial) / half_width
            for k in range(SIGNALS):
                power += sums[i + 1, k] - sums[i, k]
            power *= power * max(1 - offset * offset * offset * offset, 1e-9)
            total, moment = total + power, moment + power * i
        initial = moment / total
    return initial
