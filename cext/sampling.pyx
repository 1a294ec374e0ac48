# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Exact farthest-point sampling.

Points are sorted along a Morton curve into flat buckets. A new sample changes only the buckets whose box is nearer to
it than their farthest point is to the samples so far.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from compiler cimport hot, trailing_zeros

cdef enum:
    BUCKET_SIZE = 96  # points in a bucket
    GROUP_SIZE = 32  # buckets whose boxes are tested together
    CELLS = 256  # along each axis of the curve
    DIGITS = 4096  # of the radix sort: two make a Morton code
    SELECTED = -1

cdef struct Bucket:
    float position[3][BUCKET_SIZE]
    int32_t distance[BUCKET_SIZE]  # squared, to the nearest sample
    int32_t index[BUCKET_SIZE]

cdef struct BucketGroup:
    float low[3][GROUP_SIZE]
    float high[3][GROUP_SIZE]
    int32_t max_distance[GROUP_SIZE]  # each bucket's largest distance


cdef inline int32_t get_bits(float value) noexcept nogil:
    """Squared distances order as their bits do, and the compiler vectorises integer minima and maxima."""
    cdef int32_t result
    memcpy(&result, &value, 4)
    return result


cdef inline uint32_t spread_bits(uint32_t cell) noexcept nogil:
    cell = (cell | cell << 8) & 0x00F00FU
    cell = (cell | cell << 4) & 0x0C30C3U
    return (cell | cell << 2) & 0x249249U


cdef void sort_along_curve(const float* xyz, int size, uint64_t* keys, uint64_t* scratch) noexcept nogil:
    """Leaves each point's index in the low half of its key."""
    cdef float[3] low = xyz, high = xyz
    cdef double scale
    cdef int i, axis, shift, total
    cdef int[DIGITS] starts
    cdef uint64_t code
    for i in range(size):
        for axis in range(3):
            low[axis], high[axis] = min(low[axis], xyz[3 * i + axis]), max(high[axis], xyz[3 * i + axis])
    scale = (CELLS - 1) / (max(high[0] - low[0], high[1] - low[1], high[2] - low[2]) + 1e-30)
    for i in range(size):
        code = 0
        for axis in range(3):
            code |= spread_bits(<uint32_t>((xyz[3 * i + axis] - low[axis]) * scale)) << axis
        keys[i] = code << 32 | i
    for shift in range(32, 56, 12):
        memset(starts, 0, sizeof(starts))
        for i in range(size):
            starts[keys[i] >> shift & (DIGITS - 1)] += 1
        total = 0
        for i in range(DIGITS):
            starts[i], total = total, total + starts[i]
        for i in range(size):
            code = keys[i] >> shift & (DIGITS - 1)
            scratch[starts[code]] = keys[i]
            starts[code] += 1
        keys, scratch = scratch, keys


cdef void fill_buckets(const float* xyz, int size, const uint64_t* keys, Bucket* buckets,
                       BucketGroup* groups) noexcept nogil:
    """The last bucket is padded with copies that count as selected. So does point 0, the first sample."""
    cdef int index, slot, axis
    cdef float low, high
    cdef Bucket* bucket
    for index in range((size + BUCKET_SIZE - 1) // BUCKET_SIZE):
        bucket = &buckets[index]
        for slot in range(BUCKET_SIZE):
            bucket.index[slot] = <int32_t>keys[min(index * BUCKET_SIZE + slot, size - 1)]
            bucket.distance[slot] = (
                get_bits(INFINITY) if index * BUCKET_SIZE + slot < size and bucket.index[slot] else SELECTED
            )
        for axis in range(3):
            low, high = INFINITY, -INFINITY
            for slot in range(BUCKET_SIZE):
                bucket.position[axis][slot] = xyz[3 * bucket.index[slot] + axis]
                low, high = min(low, bucket.position[axis][slot]), max(high, bucket.position[axis][slot])
            groups[index // GROUP_SIZE].low[axis][index % GROUP_SIZE] = low
            groups[index // GROUP_SIZE].high[axis][index % GROUP_SIZE] = high
        groups[index // GROUP_SIZE].max_distance[index % GROUP_SIZE] = get_bits(INFINITY)


cdef inline int32_t update_distances(Bucket* bucket, float x, float y, float z) noexcept nogil:
    cdef int slot
    cdef int32_t distance, max_distance = SELECTED
    cdef float dx, dy, dz
    for slot in range(BUCKET_SIZE):
        dx, dy, dz = bucket.position[0][slot] - x, bucket.position[1][slot] - y, bucket.position[2][slot] - z
        distance = min(bucket.distance[slot], get_bits(dx * dx + dy * dy + dz * dz))
        bucket.distance[slot] = distance
        max_distance = max(max_distance, distance)
    return max_distance


cdef inline float get_interval_distance(float position, float low, float high) noexcept nogil:
    return position - min(max(position, low), high)


cdef inline uint32_t find_affected_buckets(const BucketGroup* group, float x, float y, float z,
                                           const uint32_t* flags) noexcept nogil:
    """A bit for each bucket that a sample here may change."""
    cdef int slot
    cdef uint32_t mask = 0
    cdef float dx, dy, dz
    for slot in range(GROUP_SIZE):
        dx = get_interval_distance(x, group.low[0][slot], group.high[0][slot])
        dy = get_interval_distance(y, group.low[1][slot], group.high[1][slot])
        dz = get_interval_distance(z, group.low[2][slot], group.high[2][slot])
        mask |= flags[slot] & -<uint32_t>(get_bits(dx * dx + dy * dy + dz * dz) <= group.max_distance[slot])
    return mask


cdef inline int32_t find_max(const int32_t* values, int size) noexcept nogil:
    cdef int slot
    cdef int32_t result = SELECTED
    for slot in range(size):
        result = max(result, values[slot])
    return result


cdef inline int find_index(const int32_t* values, int size, int32_t target) noexcept nogil:
    cdef int slot, found = 0
    for slot in range(size):
        found = max(found, slot & -<int>(values[slot] == target))
    return found


cdef hot select_samples(const float* first, Bucket* buckets, BucketGroup* groups, int group_count, int32_t* samples,
                        int count) noexcept nogil:
    cdef float x = first[0], y = first[1], z = first[2]
    cdef uint32_t[GROUP_SIZE] flags
    cdef uint32_t mask
    cdef int i, index, slot, best = 0
    cdef int32_t distance, max_distance
    cdef Bucket* bucket
    for slot in range(GROUP_SIZE):
        flags[slot] = 1U << slot
    samples[0] = 0
    for i in range(1, count):
        max_distance = SELECTED
        for index in range(group_count):
            mask = find_affected_buckets(&groups[index], x, y, z, flags)
            while mask:
                slot, mask = trailing_zeros(mask), mask & (mask - 1)
                groups[index].max_distance[slot] = update_distances(&buckets[index * GROUP_SIZE + slot], x, y, z)
        for index in range(group_count):
            distance = find_max(groups[index].max_distance, GROUP_SIZE)
            best = index if distance > max_distance else best
            max_distance = max(max_distance, distance)
        bucket = &buckets[best * GROUP_SIZE + find_index(groups[best].max_distance, GROUP_SIZE, max_distance)]
        slot = find_index(bucket.distance, BUCKET_SIZE, max_distance)
        x, y, z = bucket.position[0][slot], bucket.position[1][slot], bucket.position[2][slot]
        samples[i], bucket.distance[slot] = bucket.index[slot], SELECTED


def sample_farthest(const float[:, ::1] xyz, int32_t[::1] samples):
    cdef int index, slot, size = xyz.shape[0]
    cdef int group_count = (size + BUCKET_SIZE * GROUP_SIZE - 1) // (BUCKET_SIZE * GROUP_SIZE)
    cdef uint64_t* keys = <uint64_t*>calloc(2 * size, sizeof(uint64_t))
    cdef Bucket* buckets = <Bucket*>calloc(size // BUCKET_SIZE + 1, sizeof(Bucket))
    cdef BucketGroup* groups = <BucketGroup*>calloc(group_count, sizeof(BucketGroup))
    try:
        if not keys or not buckets or not groups:
            raise MemoryError
        with nogil:
            for index in range(group_count):
                for slot in range(GROUP_SIZE):
                    groups[index].max_distance[slot] = SELECTED
            sort_along_curve(&xyz[0, 0], size, keys, keys + size)
            fill_buckets(&xyz[0, 0], size, keys, buckets, groups)
            select_samples(&xyz[0, 0], buckets, groups, group_count, &samples[0], samples.shape[0])
    finally:
        free(keys)
        free(buckets)
        free(groups)
