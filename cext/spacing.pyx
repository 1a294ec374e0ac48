# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Each point's mean distance to its nearest neighbours.

A flight is an elongated cloud, so the points are sorted along it and each searches only a window of them. Neighbours
are not sorted: the radius that contains `neighbour_count` points is found by counting, which vectorises.
"""

from libc.math cimport INFINITY, sqrtf
from libc.stdint cimport int32_t, uint32_t, uint64_t

from compiler cimport hot, trailing_zeros

cdef enum:
    STEP = 32  # windows grow in steps of this size, so that loops have no remainder
    UNIT = 1 << 20  # distances are summed as integers: exactly, and in any order

cdef float GROWTH = 1.55  # of the squared radius, from one point or attempt to the next
cdef float TOLERANCE = 1.0001


cdef inline int count_within(const float* squares, int size, float limit) noexcept nogil:
    cdef int i, count = 0
    for i in range(size):
        count += squares[i] <= limit
    return count


cdef inline float search_radius(const float* squares, int size, int neighbour_count, float high,
                                int high_count) noexcept nogil:
    """The squared radius that contains `neighbour_count` points. `high` is an upper bound, with `high_count`."""
    cdef float middle, low = 0
    cdef int count, low_count = 0
    while high_count > neighbour_count and high > low * TOLERANCE + 1e-30:
        middle = low + (high - low) * (neighbour_count - low_count + <float>0.5) / (high_count - low_count + 1)
        count = count_within(squares, size, middle)
        low, low_count = (middle, count) if count < neighbour_count else (low, low_count)
        high, high_count = (high, high_count) if count < neighbour_count else (middle, count)
    return high


cdef inline float compute_mean_within(const float* squares, int size, int neighbour_count, float limit) noexcept nogil:
    """Sums each point's distance below the radius, so that ties at the radius contribute nothing."""
    cdef float radius = sqrtf(limit), scale = UNIT / (radius + <float>1e-20)
    cdef int i, shortfall = 0
    for i in range(size):
        shortfall += <int32_t>((radius - sqrtf(min(squares[i], limit))) * scale)
    return radius - shortfall / (scale * neighbour_count)


cdef inline float find_max_within(const float* squares, int size, float limit) noexcept nogil:
    cdef int i
    cdef float largest = 0
    for i in range(size):
        largest = max(largest, squares[i] if squares[i] <= limit else 0)
    return largest


cdef inline void scan_window(const float* x, const float* y, const float* z, int point, int start, int stop,
                             float limit, const uint32_t* flags, float* window, uint32_t* masks) noexcept nogil:
    """The squared distances from `point`, and a bit for each that is within the limit."""
    cdef float dx, dy, dz, square, point_x = x[point], point_y = y[point], point_z = z[point]
    cdef uint32_t mask
    cdef int i
    while start < stop:
        mask = 0
        for i in range(STEP):
            dx, dy, dz = (x + start)[i] - point_x, (y + start)[i] - point_y, (z + start)[i] - point_z
            square = dx * dx + dy * dy + dz * dz
            window[i] = square
            mask |= flags[i] & -<uint32_t>(square <= limit)
        masks[0] = mask
        start += STEP
        window += STEP
        masks += 1
    masks[0] = 0


cdef inline int compact_marked(float* squares, int size, const uint32_t* masks) noexcept nogil:
    """Move marked values to the front and return their count. Its branches would stall `scan_window`."""
    cdef uint64_t mask
    cdef int count = 0
    cdef const float* block = squares
    while block < squares + size:
        mask = masks[0] | <uint64_t>masks[1] << STEP
        while mask:
            squares[count], mask = block[trailing_zeros(mask)], mask & (mask - 1)
            count += 1
        block += 2 * STEP
        masks += 2
    return count


cdef hot measure_points(const float* x, const float* y, const float* z, int size, int neighbour_count, float* squares,
                        uint32_t* masks, float* means) noexcept nogil:
    cdef uint32_t[STEP] flags
    cdef int i, point, start, stop, count, padded
    cdef float radius, limit = 0
    for i in range(STEP):
        flags[i] = 1U << i
    for point in range(size):
        start, count = point - point % STEP, 0
        stop = start + STEP
        while count < neighbour_count:
            limit = limit * GROWTH + <float>1e-12
            radius = sqrtf(limit)
            while start > 0 and x[point] - x[start - 1] <= radius:
                start -= STEP
            while stop < size and x[stop] - x[point] <= radius:
                stop += STEP
            scan_window(x, y, z, point, start, stop, limit, flags, squares, masks)
            count = compact_marked(squares, stop - start, masks)
        for i in range(STEP):
            (squares + count)[i] = INFINITY
        padded = (count + STEP // 2 - 1) & -(STEP // 2)
        limit = search_radius(squares, padded, neighbour_count, limit, count)
        means[point] = compute_mean_within(squares, padded, neighbour_count, limit)
        if 16 * means[point] * means[point] < limit:  # the radius lies far out in a gap, which costs precision
            limit = find_max_within(squares, count, limit)
            means[point] = compute_mean_within(squares, padded, neighbour_count, limit)


def measure_spacing(const float[:, ::1] axes, int neighbour_count, uint32_t[::1] masks, float[::1] squares,
                    float[::1] means):
    """`axes` is 3 x N, sorted by its first row, and padded with infinity to a multiple of PADDING.

    `squares` has room for N and PADDING more, and `masks` for as many bits.
    """
    with nogil:
        measure_points(&axes[0, 0], &axes[1, 0], &axes[2, 0], means.shape[0], neighbour_count, &squares[0], &masks[0],
                       &means[0])


PADDING = STEP
