# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The ball query of PointNet++, for several radii at once."""

from libc.math cimport NAN
from libc.stdint cimport int32_t, uint32_t

from compiler cimport hot, trailing_zeros

cdef enum:
    WORD = 32


cdef inline void select_first_within(const float* squares, float limit, int count, int32_t* members,
                                     int member_count) noexcept nogil:
    """`count` points lie within `limit`. If that is under `member_count`, the first member is repeated."""
    cdef uint32_t[WORD] flags
    cdef uint32_t mask
    cdef int i, start = 0, filled_count = 0
    for i in range(WORD):
        flags[i] = 1U << i
    while filled_count < min(count, member_count):
        mask = 0
        for i in range(WORD):
            mask |= flags[i] & -<uint32_t>((squares + start)[i] <= limit)
        while mask and filled_count < member_count:
            members[filled_count], mask = start + trailing_zeros(mask), mask & (mask - 1)
            filled_count += 1
        start += WORD
    for i in range(filled_count, member_count):
        members[i] = members[0]


cdef inline void count_members(const float* squares, const int32_t* values, int size, float limit,
                               int32_t* totals) noexcept nogil:
    cdef int i, is_inside, count = 0, total = 0
    for i in range(size):
        is_inside = -<int>(squares[i] <= limit)
        count -= is_inside
        total += values[i] & is_inside
    totals[0], totals[1] = count, total


cdef hot query_centres(const float* x, const float* y, const float* z, const int32_t* values, int size,
                       const int32_t* centres, int centre_count, const float* radii, const int32_t* member_counts,
                       int scale_count, float* squares, int32_t* members, float* offsets,
                       int32_t* totals) noexcept nogil:
    cdef int i, centre, scale, member
    cdef float dx, dy, dz, radius, inverse_radius, centre_x, centre_y, centre_z
    for centre in range(centre_count):
        centre_x, centre_y, centre_z = x[centres[centre]], y[centres[centre]], z[centres[centre]]
        for i in range(size):
            dx, dy, dz = x[i] - centre_x, y[i] - centre_y, z[i] - centre_z
            squares[i] = dx * dx + dy * dy + dz * dz
        for scale in range(scale_count):
            radius, inverse_radius = radii[scale], 1 / radii[scale]
            count_members(squares, values, size, radius * radius, totals)
            select_first_within(squares, radius * radius, totals[0], members, member_counts[scale])
            for i in range(member_counts[scale]):
                member = members[i]
                offsets[0] = (x[member] - centre_x) * inverse_radius
                offsets[1] = (y[member] - centre_y) * inverse_radius
                offsets[2], offsets[3] = (z[member] - centre_z) * inverse_radius, values[member]
                offsets += 4
            members += member_counts[scale]
            totals += 2


def query_balls(const float[:, ::1] axes, const int32_t[::1] values, const int32_t[::1] centres, const float[::1] radii,
                const int32_t[::1] member_counts, float[::1] squares, int32_t[:, ::1] members, float[:, :, ::1] offsets,
                int32_t[:, :, ::1] totals):
    """`axes` is 3 x N. `squares` has room for N and PADDING more."""
    with nogil:
        squares[axes.shape[1]:] = NAN
        query_centres(&axes[0, 0], &axes[1, 0], &axes[2, 0], &values[0], axes.shape[1], &centres[0], centres.shape[0],
                      &radii[0], &member_counts[0], radii.shape[0], &squares[0], &members[0, 0], &offsets[0, 0, 0],
                      &totals[0, 0, 0])


PADDING = WORD
