# Detection of a compact object inside a wide track, such as one of two small insects, or an insect in front of clutter.

cdef enum:
    CORE_SAMPLES = 24

cdef struct Core:
    float x, y
    float fraction  # of the points that lie in the core
    float ring_ratio  # the points in the ring out to twice the radius, per point in the core


cdef inline Core find_core(const float* x, const float* y, int count, float radius) noexcept nogil:
    """Return the largest group of points that lie within `radius` of one of them."""
    cdef int i, k, inner, best = 0, best_inner = 0, outer = 0
    cdef float radius2 = radius * radius, distance2, sum_x = 0, sum_y = 0
    for i in range(count):
        inner = 0
        for k in range(count):
            inner += (x[k] - x[i]) * (x[k] - x[i]) + (y[k] - y[i]) * (y[k] - y[i]) < radius2
        if inner > best_inner:
            best, best_inner = i, inner
    for k in range(count):
        distance2 = (x[k] - x[best]) * (x[k] - x[best]) + (y[k] - y[best]) * (y[k] - y[best])
        outer += distance2 < 4 * radius2
        if distance2 < radius2:
            sum_x, sum_y = sum_x + x[k], sum_y + y[k]
    return Core(sum_x / best_inner, sum_y / best_inner, <float>best_inner / count, <float>outer / best_inner - 1)
