# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Block matching on linear time surfaces, along the rows of one track.

The block is BLOCK cells square, and its cells grow with the insect. Both surfaces move with the track, so that a fast
insect stays sharp, and events add up in them, so that a sparse one still makes a pattern.
"""

from libc.math cimport sqrtf
from libc.stdint cimport int16_t
from libc.string cimport memset

from compiler cimport hot
from event cimport Point

cdef enum:
    BLOCK = 40
    MAX_SHIFTS = 1400
    GRID_SHIFT = 4

# A rectified event, with its time in milliseconds from the start of the batch.
cdef struct RectifiedEvent:
    float x
    float y
    float ms
    int16_t p
    int16_t weight

cdef struct Window:
    float x, y, ms, vx, vy, cell_px, span_ms


def rectify_events(const Point[::1] points, const float[:, :, ::1] grid, long long start_us,
                   RectifiedEvent[::1] rectified):
    """`grid` has the rectified position of every 16th pixel."""
    cdef Py_ssize_t i, row, column, axis
    cdef float fx, fy, upper, lower
    cdef float position[2]
    with nogil:
        for i in range(points.shape[0]):
            row, column = points[i].y >> GRID_SHIFT, points[i].x >> GRID_SHIFT
            fx, fy = (points[i].x & 15) * <float>0.0625, (points[i].y & 15) * <float>0.0625
            for axis in range(2):
                upper = grid[row, column, axis] + fx * (grid[row, column + 1, axis] - grid[row, column, axis])
                lower = grid[row + 1, column, axis]
                lower += fx * (grid[row + 1, column + 1, axis] - lower)
                position[axis] = upper + fy * (lower - upper)
            rectified[i] = RectifiedEvent(position[0], position[1], (points[i].t - start_us) * 0.001, points[i].p,
                                          points[i].weight & 0x7FFF)


cdef void render_surface(const RectifiedEvent* rectified, Py_ssize_t size, Window window, float* surface,
                         int width) noexcept nogil:
    """The block is the surface's last BLOCK columns. Rows of the two polarities alternate."""
    cdef Py_ssize_t i
    cdef float u, v, dt, value, per_px = 1 / window.cell_px
    cdef float* cell
    memset(surface, 0, 2 * BLOCK * width * sizeof(float))
    for i in range(size):
        dt = rectified[i].ms - window.ms
        v = (rectified[i].y - window.y - window.vy * dt) * per_px + BLOCK // 2
        u = (rectified[i].x - window.x - window.vx * dt) * per_px + (width - BLOCK // 2)
        if not (0 <= v < BLOCK - 1 and 0 <= u < width - 1):
            continue
        cell = surface + (2 * <int>v + rectified[i].p) * width + <int>u
        u, v, value = u - <int>u, v - <int>v, rectified[i].weight * (1 + dt / window.span_ms)
        cell[0] += value * (1 - u) * (1 - v)
        cell[1] += value * u * (1 - v)
        cell[2 * width] += value * (1 - u) * v
        cell[2 * width + 1] += value * u * v


cdef hot correlate(const float* block, const float* strip, int shifts, float* products, float* energy) noexcept nogil:
    cdef Py_ssize_t row, column, shift, width = shifts + BLOCK - 1
    cdef float value
    memset(products, 0, shifts * sizeof(float))
    memset(energy, 0, width * sizeof(float))
    for row in range(2 * BLOCK):
        for column in range(width):
            energy[column] += strip[row * width + column] * strip[row * width + column]
        for column in range(BLOCK):
            value = block[row * BLOCK + column]
            if value:
                for shift in range(shifts):
                    products[shift] += value * strip[row * width + column + shift]


cdef class Matcher:
    cdef float block[2 * BLOCK * BLOCK]
    cdef float strip[2 * BLOCK * (MAX_SHIFTS + BLOCK)]
    cdef float scores[MAX_SHIFTS]
    cdef float energy[MAX_SHIFTS + BLOCK]

    def match(self, const RectifiedEvent[::1] left, const RectifiedEvent[::1] right, const Py_ssize_t[:, ::1] spans,
              const float[:, ::1] windows, float max_disparity_px, double[:, ::1] results):
        """For each window, and its span in `left` and in `right`, write the best disparity and its score, 0 to 1."""
        cdef Py_ssize_t i
        cdef int shifts
        cdef Window window
        with nogil:
            for i in range(spans.shape[0]):
                window = (<const Window*>&windows[i, 0])[0]
                window.cell_px = max(window.cell_px, max_disparity_px / (MAX_SHIFTS - 4))
                shifts = <int>(max_disparity_px / window.cell_px) + 3
                render_surface(&left[0] + spans[i, 0], spans[i, 1] - spans[i, 0], window, self.block, BLOCK)
                render_surface(&right[0] + spans[i, 2], spans[i, 3] - spans[i, 2], window, self.strip,
                               shifts + BLOCK - 1)
                correlate(self.block, self.strip, shifts, self.scores, self.energy)
                results[i, 0] = window.cell_px * (shifts - 1 - self.find_best_shift(shifts, &results[i, 1]))

    cdef float find_best_shift(self, int shifts, double* score) noexcept nogil:
        """The score is a cosine similarity, reduced where the two surfaces differ greatly in energy."""
        cdef int i, best = 1
        cdef double left_energy = 1e-6, right_energy = 0, ratio, similarity, curvature
        for i in range(2 * BLOCK * BLOCK):
            left_energy += self.block[i] * self.block[i]
        for i in range(BLOCK - 1):
            right_energy += self.energy[i]
        score[0] = 0
        for i in range(shifts):
            right_energy += self.energy[i + BLOCK - 1]
            if 0 < i < shifts - 1 and self.scores[i] > 0 and self.scores[i - 1] < self.scores[i] >= self.scores[i + 1]:
                ratio = max(right_energy, 1e-6) / left_energy
                similarity = self.scores[i] / (left_energy * sqrtf(ratio)) * min(1, 2 * sqrtf(min(ratio, 1 / ratio)))
                if similarity > score[0]:
                    score[0], best = similarity, i
            right_energy -= self.energy[i]
        if not score[0]:
            return 0
        curvature = self.scores[best - 1] - 2.0 * self.scores[best] + self.scores[best + 1]
        return best + 0.5 * (self.scores[best - 1] - self.scores[best + 1]) / curvature
