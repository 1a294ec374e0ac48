# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""For each point of a sequence, the last point within a radius of it.

A k-d tree whose nodes hold their box and their last point, so that a search is pruned both by distance and by order.
The points of a leaf search together, one to a vector lane, starting from the answers of the leaf before.
"""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from compiler cimport hot

cdef enum:
    LANES = 24
    MAX_DEPTH = 40  # below this, nodes are halved by order, which always ends

cdef struct Point:
    double position[3]
    double index  # a double, so that it shares vector masks with the distances

cdef struct Node:
    double low[3]
    double high[3]
    double last
    Py_ssize_t start, stop
    Py_ssize_t earlier, later  # the children; 0 in a leaf

cdef struct Search:
    double x[LANES]
    double y[LANES]
    double z[LANES]
    double best[LANES]
    double radius2


cdef Py_ssize_t build_tree(Node* nodes, Py_ssize_t slot, Point* points, Point* scratch, Py_ssize_t start,
                           Py_ssize_t stop, int depth) noexcept nogil:
    """Build the subtree of points[start:stop] from nodes[slot] on, and return the next free slot."""
    cdef Node* node = &nodes[slot]
    cdef Py_ssize_t i, axis, middle = 0, free_slot
    cdef double[3] low = points[start].position, high = points[start].position
    for i in range(start, stop):
        for axis in range(3):
            low[axis], high[axis] = min(low[axis], points[i].position[axis]), max(high[axis], points[i].position[axis])
    node.low, node.high = low, high
    node.start, node.stop, node.last, node.earlier, node.later = start, stop, points[stop - 1].index, 0, 0
    if stop - start <= LANES:
        return slot + 1
    axis = 0
    for i in range(1, 3):
        if high[i] - low[i] > high[axis] - low[axis]:
            axis = i
    if depth < MAX_DEPTH:
        middle = partition_points(points + start, scratch, stop - start, axis, low[axis] / 2 + high[axis] / 2)
    if middle == 0 or middle == stop - start:
        middle = (stop - start) // 2
    node.earlier = slot + 1
    node.later = build_tree(nodes, node.earlier, points, scratch, start, start + middle, depth + 1)
    free_slot = build_tree(nodes, node.later, points, scratch, start + middle, stop, depth + 1)
    if nodes[node.earlier].last > nodes[node.later].last:
        node.earlier, node.later = node.later, node.earlier
    return free_slot


cdef inline Py_ssize_t partition_points(Point* points, Point* scratch, Py_ssize_t size, Py_ssize_t axis,
                                        double pivot) noexcept nogil:
    """Stable, so that every node's points stay in order."""
    cdef Py_ssize_t i, below = 0
    cdef bint is_below
    for i in range(size):
        is_below = points[i].position[axis] < pivot
        scratch[i - below] = points[i]
        points[below] = points[i]
        below += is_below
    memcpy(points + below, scratch, (size - below) * sizeof(Point))
    return below


cdef inline double get_interval_distance(double position, double low, double high) noexcept nogil:
    return position - min(max(position, low), high)


cdef inline bint may_improve(const Search* search, const Node* node) noexcept nogil:
    cdef Py_ssize_t lane
    cdef int64_t can_improve = 0
    cdef double dx, dy, dz
    for lane in range(LANES):
        dx = get_interval_distance(search.x[lane], node.low[0], node.high[0])
        dy = get_interval_distance(search.y[lane], node.low[1], node.high[1])
        dz = get_interval_distance(search.z[lane], node.low[2], node.high[2])
        can_improve |= -<int64_t>((dx * dx + dy * dy + dz * dz <= search.radius2) & (search.best[lane] < node.last))
    return can_improve != 0


cdef inline void update_best(Search* search, Point point) noexcept nogil:
    cdef Py_ssize_t lane
    cdef double dx, dy, dz, candidate
    for lane in range(LANES):
        dx, dy = search.x[lane] - point.position[0], search.y[lane] - point.position[1]
        dz = search.z[lane] - point.position[2]
        candidate = point.index if dx * dx + dy * dy + dz * dz <= search.radius2 else 0
        search.best[lane] = max(search.best[lane], candidate)


cdef inline void search_tree(Search* search, const Node* nodes, const Point* points) noexcept nogil:
    cdef Py_ssize_t stack[MAX_DEPTH + 66]
    cdef Py_ssize_t i, stack_size = 1
    cdef const Node* node
    stack[0] = 0
    while stack_size:
        stack_size -= 1
        node = &nodes[stack[stack_size]]
        if not may_improve(search, node):
            continue
        if node.later:
            stack[stack_size], stack[stack_size + 1] = node.earlier, node.later
            stack_size += 2
        else:
            for i in range(node.start, node.stop):
                update_best(search, points[i])


cdef hot search_leaves(const Node* nodes, Py_ssize_t node_count, const Point* points, const double* xyz,
                       double radius2, int64_t* last) noexcept nogil:
    cdef Search search
    cdef Point point
    cdef Py_ssize_t slot, lane, i, seed = 0
    cdef const Node* leaf
    search.radius2 = radius2
    for slot in range(node_count):
        leaf = &nodes[slot]
        if leaf.later:
            continue
        for lane in range(LANES):
            point = points[min(leaf.start + lane, leaf.stop - 1)]
            search.x[lane], search.y[lane], search.z[lane] = point.position[0], point.position[1], point.position[2]
            search.best[lane] = point.index
        memcpy(point.position, xyz + 3 * seed, 3 * sizeof(double))
        point.index = seed
        update_best(&search, point)
        search_tree(&search, nodes, points)
        for i in range(leaf.start, leaf.stop):
            last[<Py_ssize_t>points[i].index] = <int64_t>search.best[i - leaf.start]
        seed = <Py_ssize_t>search.best[0]


def find_last_within(const double[:, ::1] xyz, double radius, int64_t[::1] last):
    cdef Py_ssize_t i, size = xyz.shape[0]
    cdef Point* points = <Point*>malloc(2 * size * sizeof(Point))
    cdef Node* nodes = <Node*>malloc(2 * size * sizeof(Node))  # the worst case; pages that stay unused cost nothing
    try:
        if not points or not nodes:
            raise MemoryError
        with nogil:
            for i in range(size):
                memcpy(points[i].position, &xyz[i, 0], 3 * sizeof(double))
                points[i].index = i
            search_leaves(nodes, build_tree(nodes, 0, points, points + size, 0, size, 0), points, &xyz[0, 0],
                          radius * radius, &last[0])
    finally:
        free(points)
        free(nodes)
