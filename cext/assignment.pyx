# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The Hungarian method as shortest augmenting paths, on a dense matrix.

Each row is first assigned its minimum-cost column if that is unassigned. Each remaining row runs Dijkstra's search
over the reduced costs until it reaches an unassigned column, or a row that is cheaper to leave unmatched at `max_cost`.
"""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.sequence cimport PySequence_GetItem
from libc.math cimport INFINITY
from libc.stdlib cimport free, malloc

from augmenting_paths cimport (
    BLOCK_SIZE, INFEASIBLE, LANES, NOT_A_NUMBER, PENDING, SOLVED, UNASSIGNED,
    Problem, Step, augment_row, find_min_column, has_no_nan,
)
from compiler cimport hot

from numpy import asarray, dtype, empty, float64, intp, ndarray

cdef extern from "Python.h" nogil:
    void* PyEval_SaveThread()
    void PyEval_RestoreThread(void* thread)

cdef object ARRAY = ndarray, FLOAT64 = dtype(float64), INDEX = dtype(intp)


cdef hot solve_problem(Problem* p) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef double min_value
    for column in range(p.columns):
        p.potential[column], p.row_of[column] = 0, UNASSIGNED
    for row in range(p.rows):
        if row % BLOCK_SIZE == 0 and not has_no_nan(
            p.cost + row * p.columns, min(p.rows - row, BLOCK_SIZE) * p.columns
        ):
            p.status = NOT_A_NUMBER
            return
        column = find_min_column(p, p.cost + row * p.columns, &min_value)
        if min_value >= p.max_cost:
            p.column_of[row] = UNASSIGNED if p.max_cost < INFINITY else PENDING
        elif p.row_of[column] == UNASSIGNED:
            p.row_of[column], p.column_of[row] = row, column
        else:
            p.column_of[row] = PENDING
    for row in range(p.rows):
        if p.column_of[row] == PENDING and not augment_row(p, row):
            p.status = INFEASIBLE
            return


cdef void copy_to_row_major(
    Problem* p, const char* source, Py_ssize_t row_stride, Py_ssize_t column_stride
) noexcept nogil:
    """Copy a matrix of any layout into row order."""
    cdef Py_ssize_t block, row, j
    for block in range((p.columns + BLOCK_SIZE - 1) // BLOCK_SIZE):
        for row in range(p.rows):
            for j in range(block * BLOCK_SIZE, min(block * BLOCK_SIZE + BLOCK_SIZE, p.columns)):
                p.cost[row * p.columns + j] = (<const double*>(source + row * row_stride + j * column_stride))[0]


cdef object pool  # an array whose first `pool_free_rows` rows are unused
cdef Py_ssize_t* pool_values
cdef Py_ssize_t pool_free_rows = 0, pool_width = 0


cdef tuple build_pairs(const Py_ssize_t* column_of, Py_ssize_t rows):
    """Return small results as rows of a pooled array: allocating two arrays takes as long as solving 10 x 10."""
    global pool, pool_values, pool_free_rows, pool_width
    cdef Py_ssize_t row, count = 0, offset
    cdef Py_buffer view
    for row in range(rows):
        count += column_of[row] != UNASSIGNED
    if pool_free_rows == 0 or count != pool_width:
        results = empty((64 if count <= LANES else 2, count), INDEX)
        PyObject_GetBuffer(results, &view, PyBUF_STRIDES)
        pool_values, pool_free_rows, pool_width, pool = <Py_ssize_t*>view.buf, view.shape[0], count, results
        PyBuffer_Release(&view)
    results, pool_free_rows = pool, pool_free_rows - 2
    offset = pool_free_rows * count
    for row in range(rows):
        if column_of[row] != UNASSIGNED:
            pool_values[offset], pool_values[offset + count] = row, column_of[row]
            offset += 1
    offset = pool_free_rows
    return PySequence_GetItem(results, offset), PySequence_GetItem(results, offset + 1)


def solve(cost, double max_cost):
    """With an infinite `max_cost`, the shorter side is matched in full."""
    if type(cost) is not ARRAY or cost.dtype is not FLOAT64:
        cost = asarray(cost).astype(FLOAT64, casting="same_kind", copy=False)
    cdef Py_buffer view  # a typed memoryview is slow to construct
    cdef Problem p
    cdef bint is_transposed, needs_copy
    p.potential = NULL
    PyObject_GetBuffer(cost, &view, PyBUF_STRIDES)
    try:
        if view.ndim != 2:
            raise ValueError(f"the cost matrix must have 2 dimensions, not {view.ndim}")
        is_transposed = max_cost == INFINITY and view.shape[0] > view.shape[1]
        p.rows, p.columns = view.shape[is_transposed], view.shape[1 - is_transposed]
        p.max_cost, p.status = max_cost, SOLVED
        needs_copy = view.strides[1 - is_transposed] != 8 or view.strides[is_transposed] != 8 * p.columns
        p.potential = <double*>malloc(8 * (3 * p.columns + p.rows + needs_copy * p.rows * p.columns)
                                      + sizeof(Step) * (min(p.rows, p.columns) + 1))
        if p.potential == NULL:
            raise MemoryError
        p.distance = p.potential + p.columns
        p.row_of = <Py_ssize_t*>(p.distance + p.columns)
        p.column_of = p.row_of + p.columns
        p.steps = <Step*>(p.distance + 2 * p.columns + p.rows)
        p.cost = <double*>(p.steps + min(p.rows, p.columns) + 1) if needs_copy else <double*>view.buf
        # Reacquiring the GIL takes longer than solving a small problem.
        thread = PyEval_SaveThread() if p.rows * p.columns > LANES * LANES else NULL
        if needs_copy:
            copy_to_row_major(&p, <const char*>view.buf, view.strides[is_transposed], view.strides[1 - is_transposed])
        solve_problem(&p)
        if thread != NULL:
            PyEval_RestoreThread(thread)
        if p.status == NOT_A_NUMBER:
            raise ValueError("the cost matrix contains NaN or -inf")
        if p.status == INFEASIBLE:
            raise ValueError("the cost matrix is infeasible: every complete assignment has a forbidden pair")
        return build_pairs(p.row_of, p.columns) if is_transposed else build_pairs(p.column_of, p.rows)
    finally:
        free(p.potential)
        PyBuffer_Release(&view)
