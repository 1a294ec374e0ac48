# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Reductions over a track's samples, which are too short to amortise NumPy's call overhead."""

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from event cimport SLICE_US, Sample


cpdef double compute_size_px(const Sample[::1] samples):
    """Return the events' RMS distance from their centroid: about a third of the insect's length."""
    cdef Py_ssize_t i
    cdef double events = 0, spread = 0
    for i in range(samples.shape[0]):
        events += samples[i].events
        spread += samples[i].events * <double>(samples[i].xx + samples[i].yy)
    return sqrt(max(spread / max(events, 1), 0) + 1)


def find_max_speed(const Sample[::1] samples):
    """Return the tracker's highest speed estimate, in pixels per millisecond."""
    cdef Py_ssize_t i
    cdef float maximum = 0
    for i in range(samples.shape[0]):
        maximum = max(maximum, samples[i].vx * samples[i].vx + samples[i].vy * samples[i].vy)
    return sqrt(maximum)


def find_occluded_steps(const Sample[::1] samples, int64_t from_us, int64_t step_us, double x, double y, double dx,
                        double dy,
          double margin_px):
    """Return a bit mask of the 32 steps along a line at which the track covers the position."""
    cdef Py_ssize_t k = 0, step, last = samples.shape[0] - 1
    cdef int64_t t, bits = 0
    cdef double radius_px = 0
    for step in range(32):
        t = from_us + (step + 1) * step_us
        if not samples[0].t - 3 * SLICE_US < t < samples[last].t + 3 * SLICE_US:
            continue
        radius_px = radius_px or 2.5 * compute_size_px(samples) + margin_px
        while k < last and samples[k].t < t:
            k += 1
        while k > 0 and samples[k - 1].t >= t:
            k -= 1
        if samples[k].t - t < 3 * SLICE_US:
            bits |= <int64_t>((x + (step + 1) * dx - samples[k].x) ** 2 + (y + (step + 1) * dy - samples[k].y) ** 2
                              < radius_px**2) << step
    return bits


def compare_paths(const Sample[::1] part, const Sample[::1] whole, double radius_px):
    """For the samples of `part` within the time range of `whole`, return their count, the count within `radius_px`
    of `whole`, and the standard deviation of their offset from it."""
    cdef Py_ssize_t i, k = 0, size = 0, near = 0
    cdef double fraction, dx, dy, x = 0, y = 0, squares = 0
    for i in range(part.shape[0] if whole.shape[0] > 1 else 0):
        if not whole[0].t <= part[i].t <= whole[whole.shape[0] - 1].t:
            continue
        while whole[k + 1].t < part[i].t:
            k += 1
        fraction = <double>(part[i].t - whole[k].t) / max(whole[k + 1].t - whole[k].t, 1)
        dx = part[i].x - whole[k].x - fraction * (whole[k + 1].x - whole[k].x)
        dy = part[i].y - whole[k].y - fraction * (whole[k + 1].y - whole[k].y)
        size, near = size + 1, near + (dx * dx + dy * dy < radius_px * radius_px)
        x, y, squares = x + dx, y + dy, squares + dx * dx + dy * dy
    return size, near, sqrt(max(squares - (x * x + y * y) / size, 0) / size) if size else 0.0
