# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Removes a flight's translation: fits a polynomial path, and returns each event's offset from it."""

from libc.math cimport hypot, sqrtf
from libc.stdint cimport int8_t

from compiler cimport hot

cdef enum:
    TERMS = 4  # of a cubic

cdef double RIDGE = 1e-6  # keeps the fit solvable when all events have the same time
cdef double MIN_CURVED_LENGTH = 6  # in spreads. A shorter path is too noisy to show a turn

cdef struct Path:
    double x[TERMS]
    double y[TERMS]
    double mean_vx, mean_vy


cdef void scale_times(const float* xyz, int size, float* t) noexcept nogil:
    cdef int i
    cdef float first = xyz[2], last = xyz[2]
    for i in range(size):
        first, last = min(first, xyz[3 * i + 2]), max(last, xyz[3 * i + 2])
    cdef float middle = (first + last) / 2, scale = 2 / max(last - first, 1e-9)
    for i in range(size):
        t[i] = (xyz[3 * i + 2] - middle) * scale


cdef Path fit_path(const float* xyz, const float* t, int size, int terms) noexcept nogil:
    """Least squares. The normal equations are positive definite, so they need no pivoting."""
    cdef double[2 * TERMS - 1] moments
    cdef double[TERMS][TERMS + 2] rows
    cdef double power, factor
    cdef int i, row, column
    cdef Path path
    for i in range(2 * TERMS - 1):
        moments[i] = 0
    for row in range(TERMS):
        path.x[row] = path.y[row] = 0
    for i in range(size):
        power = 1
        for row in range(2 * TERMS - 1):
            moments[row] += power
            if row < TERMS:
                path.x[row] += power * xyz[3 * i]
                path.y[row] += power * xyz[3 * i + 1]
            power *= t[i]
    for row in range(TERMS):
        for column in range(TERMS):
            rows[row][column] = moments[row + column] + RIDGE * (row == column)
        rows[row][TERMS], rows[row][TERMS + 1] = path.x[row], path.y[row]
    for i in range(terms):
        for row in range(terms):
            factor = rows[row][i] / rows[i][i] if row != i else 0
            for column in range(TERMS + 2):
                rows[row][column] -= factor * rows[i][column]
    path.mean_vx = path.mean_vy = 0
    for row in range(TERMS):
        path.x[row] = rows[row][TERMS] / rows[row][row] if row < terms else 0
        path.y[row] = rows[row][TERMS + 1] / rows[row][row] if row < terms else 0
        if row:
            path.mean_vx += row * path.x[row] * moments[row - 1] / size
            path.mean_vy += row * path.y[row] * moments[row - 1] / size
    return path


cdef hot subtract_path(Path path, const float* xyz, const float* t, int size, float* dx, float* dy,
                       float* distance) noexcept nogil:
    cdef int i
    for i in range(size):
        dx[i] = xyz[3 * i] - (path.x[0] + t[i] * (path.x[1] + t[i] * (path.x[2] + t[i] * path.x[3])))
        dy[i] = xyz[3 * i + 1] - (path.y[0] + t[i] * (path.y[1] + t[i] * (path.y[2] + t[i] * path.y[3])))
    for i in range(size):
        distance[i] = sqrtf(dx[i] * dx[i] + dy[i] * dy[i])


cdef double estimate_spread(const float* distance, int size) noexcept nogil:
    """A robust estimate of the root mean square distance."""
    cdef int i
    cdef double total = 0, capped = 0
    for i in range(size):
        total += distance[i]
    cdef float cap = 2.5 * total / size
    for i in range(size):
        capped += min(distance[i], cap)
    return 1.13 * capped / size + 1e-3


cdef hot align_heading(Path path, bint is_curved, float spread, const float* t, int size, float* dx,
                       float* dy) noexcept nogil:
    """Rotate the offsets so that the heading lies along x."""
    cdef float x0 = path.x[1] if is_curved else path.mean_vx, y0 = path.y[1] if is_curved else path.mean_vy
    cdef float x1 = 2 * path.x[2] * is_curved, x2 = 3 * path.x[3] * is_curved
    cdef float y1 = 2 * path.y[2] * is_curved, y2 = 3 * path.y[3] * is_curved
    cdef float vx, vy, scale
    cdef int i
    for i in range(size):
        vx, vy = x0 + t[i] * (x1 + t[i] * x2), y0 + t[i] * (y1 + t[i] * y2)
        scale = 1 / (sqrtf(vx * vx + vy * vy) * spread + <float>1e-20)
        dx[i], dy[i] = (dx[i] * vx + dy[i] * vy) * scale, (dy[i] * vx - dx[i] * vy) * scale


def stabilise(const float[:, ::1] xyz, const int8_t[::1] polarity, int degree, float max_radius, float half_depth,
              float[:, ::1] work, float[:, ::1] new_xyz, int8_t[::1] new_polarity):
    """`work` is 4 x N. Returns the number of points kept, and the path length."""
    cdef int i, sign, kept_count = 0, size = xyz.shape[0]
    cdef float* t = &work[0, 0]
    cdef float* dx = &work[1, 0]
    cdef float* dy = &work[2, 0]
    cdef float* distance = &work[3, 0]
    cdef double spread, path_length, polarity_moment = 0
    cdef Path path
    with nogil:
        scale_times(&xyz[0, 0], size, t)
        path = fit_path(&xyz[0, 0], t, size, degree + 1)
        subtract_path(path, &xyz[0, 0], t, size, dx, dy, distance)
        spread = estimate_spread(distance, size)
        path_length = 2 * hypot(path.mean_vx, path.mean_vy) / spread
        align_heading(path, path_length > MIN_CURVED_LENGTH, spread, t, size, dx, dy)
        for i in range(size):
            polarity_moment += dx[i] * polarity[i]
        sign = 1 if polarity_moment >= 0 else -1
        for i in range(size):
            new_xyz[kept_count, 0], new_xyz[kept_count, 1], new_xyz[kept_count, 2] = dx[i], dy[i], half_depth * t[i]
            new_polarity[kept_count] = sign * polarity[i]
            kept_count += distance[i] < max_radius * spread
    return kept_count, path_length
