# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Local linear regression of a path, and time-binned spatial moments of the events around it."""

from libc.stdint cimport int64_t

from event cimport SLICE_US, Point, Sample

cdef enum:
    PATTERNS = 6


def fit_lines(const double[::1] t, const double[:, ::1] values, double radius, const double[::1] at,
              double[:, ::1] fitted, double[:, ::1] slopes):
    """Fit a line to the values within `radius` of each time in `at`. Near the ends the window slides inwards."""
    cdef Py_ssize_t i, k, column, other, first = 0, size = t.shape[0]
    cdef double centre, dt, w, s0, s1, s2, det, inverse_radius2 = 1 / (radius * radius)
    cdef double[2] total, moment
    with nogil:
        for i in range(at.shape[0]):
            centre = max(min(at[i], t[size - 1] - radius / 2), min(t[0] + radius / 2, (t[0] + t[size - 1]) / 2))
            while first < size - 1 and t[first] < centre - radius:
                first += 1
            for column in range(0, values.shape[1], 2):  # two columns share the weights
                s0 = s1 = s2 = total[0] = total[1] = moment[0] = moment[1] = 0
                k, other = max(first - 1, 0), min(column + 1, values.shape[1] - 1)
                while k < size and (k <= first or t[k - 1] <= centre + radius):
                    w = max(1 - (t[k] - centre) * (t[k] - centre) * inverse_radius2, 0)
                    w, dt = w * w + 1e-6, t[k] - at[i]  # never 0, so that a gap is bridged
                    s0, s1, s2 = s0 + w, s1 + w * dt, s2 + w * dt * dt
                    total[0], moment[0] = total[0] + w * values[k, column], moment[0] + w * dt * values[k, column]
                    total[1], moment[1] = total[1] + w * values[k, other], moment[1] + w * dt * values[k, other]
                    k += 1
                det = s0 * s2 - s1 * s1
                for k in range(other - column + 1):
                    slopes[i, column + k] = (s0 * moment[k] - s1 * total[k]) / det if det > 1e-9 * s0 * s2 else 0
                    fitted[i, column + k] = (total[k] - slopes[i, column + k] * s1) / s0


cdef void add_patterns(const Point* points, Py_ssize_t size, int64_t middle_us, const double* position,
                      const double* velocity, const double* spread, int64_t start_us, int64_t bin_us,
                      float* bins) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef float u, v, ms, bin_position, next_bin_weight
    cdef float per_bin = 1.0 / bin_us, per_x = 1 / spread[0], per_y = 1 / spread[1]
    cdef float x = position[0], y = position[1], vx = velocity[0], vy = velocity[1], one = 1, limit = 2.5
    cdef float[PATTERNS] pattern
    cdef float* row
    bins += 2 * PATTERNS * ((middle_us - SLICE_US // 2 - start_us) // bin_us)
    for i in range(size):
        ms = <float>(points[i].t - middle_us) * <float>0.001
        u = min(max((points[i].x - x - vx * ms) * per_x, -limit), limit)
        v = min(max((points[i].y - y - vy * ms) * per_y, -limit), limit)
        pattern = [one, u, v, u * u - one, v * v - one, u * v]
        # Linear binning attenuates high frequencies that would alias into the wingbeat band.
        bin_position = (points[i].t - middle_us + SLICE_US // 2) * per_bin
        row = bins + PATTERNS * (2 * <int>bin_position + points[i].p)
        next_bin_weight = points[i].weight * (bin_position - <int>bin_position)
        for k in range(PATTERNS):
            row[k] += (points[i].weight - next_bin_weight) * pattern[k]
            row[2 * PATTERNS + k] += next_bin_weight * pattern[k]


def bin_patterns(const Point[::1] points, const Sample[::1] samples, const double[:, ::1] positions,
                 const double[:, ::1] velocities, const double[::1] spread, int64_t start_us, int64_t bin_us,
                 float[:, ::1] bins):
    """Sum six polynomials of the event offsets from the path, per polarity and time bin."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(samples.shape[0]):
            add_patterns(&points[samples[i].start], samples[i].stop - samples[i].start, samples[i].t, &positions[i, 0],
                         &velocities[i, 0], &spread[0], start_us, bin_us, &bins[0, 0])
