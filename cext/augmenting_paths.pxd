# One augmenting-path search of the Hungarian method, and its column scans.

from libc.math cimport INFINITY

cdef enum:
    LANES = 16  # running minima kept side by side, so that the scan vectorises
    BLOCK_SIZE = 16  # rows or columns handled together, while they are in the cache
    UNASSIGNED = -1
    PENDING = -2  # a row whose minimum-cost column was already assigned

cdef enum Status:
    SOLVED, NOT_A_NUMBER, INFEASIBLE

cdef struct Step:  # a row that the search has reached, through its assigned column
    Py_ssize_t row, column
    double distance, column_potential, offset

cdef struct Problem:
    double* cost
    Py_ssize_t rows, columns
    double max_cost
    double* potential  # of each column: the dual variable, or -inf while the search has settled the column
    double* distance
    Py_ssize_t* row_of
    Py_ssize_t* column_of
    Step* steps
    Status status


cdef inline double min_double(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline Py_ssize_t find_min_column(Problem* p, const double* values, double* min_value) noexcept nogil:
    """Return the column of the minimum. Ties prefer an unassigned column, which ends the search."""
    cdef double lanes[LANES]
    cdef double minimum = INFINITY
    cdef Py_ssize_t j, lane, block, found = UNASSIGNED
    if p.columns <= LANES:
        for j in range(p.columns):
            if values[j] <= minimum and (values[j] < minimum or p.row_of[j] == UNASSIGNED):
                minimum, found = values[j], j
        min_value[0] = minimum
        return found
    for lane in range(LANES):
        lanes[lane] = values[lane]
    for block in range(1, p.columns // LANES):
        update_lane_minima(lanes, values + block * LANES, LANES)
    update_lane_minima(lanes, values + p.columns // LANES * LANES, p.columns % LANES)
    for lane in range(LANES):
        minimum = min_double(lanes[lane], minimum)
    min_value[0] = minimum
    for lane in range(LANES if minimum < INFINITY else 0):
        j = lane if lanes[lane] == minimum else p.columns
        while j < p.columns:
            if values[j] == minimum:
                if p.row_of[j] == UNASSIGNED:
                    return j
                found = j
            j += LANES
    return found


cdef inline void update_lane_minima(double* lanes, const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(count):
        lanes[lane] = min_double(lanes[lane], values[lane])


cdef inline Py_ssize_t relax_distances(
    Problem* p, const double* cost, double offset, double* min_value
) noexcept nogil:
    """Relax the distances through one row, and return the column with the minimum distance."""
    cdef Py_ssize_t j, found = UNASSIGNED, columns = p.columns
    cdef double* distance = p.distance
    cdef const double* potential = p.potential
    cdef double minimum = INFINITY
    if columns > LANES:
        for j in range(columns):
            distance[j] = min_double(cost[j] + offset - potential[j], distance[j])
        return find_min_column(p, distance, min_value)
    for j in range(columns):
        distance[j] = min_double(cost[j] + offset - potential[j], distance[j])
        if distance[j] <= minimum and (distance[j] < minimum or p.row_of[j] == UNASSIGNED):
            minimum, found = distance[j], j
    min_value[0] = minimum
    return found


cdef inline bint has_no_nan(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j, valid_count = 0
    for j in range(count):
        valid_count += 1 if values[j] > -INFINITY else 0
    return valid_count == count


cdef inline bint augment_row(Problem* p, Py_ssize_t row) noexcept nogil:
    """Assign `row` a column, or leave one row unmatched, whichever costs less."""
    cdef Step* steps = p.steps
    cdef Py_ssize_t j, column, last = 0, unassigned_step = 0
    cdef double path_distance, unassigned_distance = INFINITY
    for j in range(p.columns):
        p.distance[j] = INFINITY
    steps[0] = Step(row, UNASSIGNED, 0, 0, 0)
    while True:
        if p.max_cost + steps[last].offset < unassigned_distance:
            unassigned_distance, unassigned_step = p.max_cost + steps[last].offset, last
        column = relax_distances(p, p.cost + row * p.columns, steps[last].offset, &path_distance)
        if unassigned_distance <= path_distance:
            column, path_distance = UNASSIGNED, unassigned_distance
            break
        row = p.row_of[column]
        if row == UNASSIGNED:
            break
        last += 1
        steps[last] = Step(row, column, path_distance, p.potential[column],
                           path_distance - (p.cost[row * p.columns + column] - p.potential[column]))
        p.potential[column], p.distance[column] = -INFINITY, INFINITY
    if path_distance == INFINITY:
        return False
    for j in range(1, last + 1):
        p.potential[steps[j].column] = steps[j].column_potential - max(path_distance - steps[j].distance, 0.0)
    if column == UNASSIGNED:
        p.column_of[steps[unassigned_step].row] = UNASSIGNED
        flip_path(p, unassigned_step - 1, steps[unassigned_step].column, steps[unassigned_step].distance,
                  steps[unassigned_step].column_potential)
    else:
        flip_path(p, last, column, path_distance, p.potential[column])
    return True


cdef inline void flip_path(Problem* p, Py_ssize_t last, Py_ssize_t column, double distance,
                           double potential) noexcept nogil:
    """Backtrack to the first row. `relax_distances` stores no predecessors: they are recomputed from the distances."""
    cdef Step* step
    while last >= 0:
        step = p.steps + last
        if last == 0 or p.cost[step.row * p.columns + column] + step.offset - potential == distance:
            p.row_of[column], p.column_of[step.row] = step.row, column
            column, distance, potential = step.column, step.distance, step.column_potential
        last -= 1
