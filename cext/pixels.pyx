# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The simulated sensor: rasterises ellipses in log intensity, and emits an event at each threshold crossing."""

import numpy as np

from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int32_t, int64_t

from compiler cimport hot
from event cimport Event

cdef enum:
    TILE = 256  # the pattern of thresholds repeats

cdef struct Ellipse:
    float x, y
    float xx, xy, yy  # the outline is where (dx, dy) has Mahalanobis length 1 under this matrix
    float level, opacity


cdef hot draw_row(float* row, int start, int stop, Ellipse shape, float dy, float blur_px) noexcept nogil:
    cdef float det = shape.xx * shape.yy - shape.xy * shape.xy, dx, gx, gy, coverage
    cdef float a = shape.yy / det, b = -shape.xy / det, c = shape.xx / det, zero = 0, half = 0.5, one = 1
    cdef int x
    for x in range(start, stop):
        dx = x - shape.x
        gx, gy = a * dx + b * dy, b * dx + c * dy
        coverage = half + half * (one - gx * dx - gy * dy) / (blur_px * sqrtf(gx * gx + gy * gy) + <float>1e-9)
        row[x] += (shape.level - row[x]) * shape.opacity * min(max(coverage, zero), one)


cdef class PixelArray:
    """Renders one object against a uniform background. The first frame sets the reference and emits no events."""

    cdef float[:, ::1] current, previous, reference, refractory_end_us
    cdef const float[:, ::1] thresholds
    cdef int32_t[:, ::1] spans  # per row: the column range drawn in this frame, then in the previous one
    cdef int width, height, top, bottom, last_top, last_bottom
    cdef float refractory_us, blur_px, min_threshold
    cdef Event* out
    cdef Py_ssize_t event_count, capacity

    def __init__(self, int width, int height, thresholds, float refractory_us, float blur_px):
        self.current, self.previous, self.reference, self.refractory_end_us = np.zeros((4, height, width), np.float32)
        self.spans = np.tile(np.array([width, 0, width, 0], np.int32), (height, 1))
        self.thresholds = thresholds.reshape(TILE, TILE)
        self.min_threshold = thresholds.min()
        self.width, self.height, self.last_top = width, height, height
        self.refractory_us, self.blur_px = refractory_us, blur_px

    def render(self, const float[:, :, ::1] frames, Py_ssize_t first, double step_us, Event[::1] out):
        """Render frames[first:] until `out` is half full, and return the next frame and the number of events."""
        cdef Py_ssize_t frame = first, part
        self.out, self.capacity, self.event_count = &out[0], out.shape[0], 0
        with nogil:
            while frame < frames.shape[0] and 2 * self.event_count < self.capacity:
                self.top, self.bottom = self.height, 0
                for part in range(frames.shape[1]):
                    self.draw_ellipse((<const Ellipse*>&frames[frame, part, 0])[0])
                self.compare_frames(frame, step_us)
                frame += 1
        return frame, self.event_count

    cdef void draw_ellipse(self, Ellipse shape) noexcept nogil:
        cdef float half_height = sqrtf(shape.yy), half_width, middle, dy, inner_dy
        cdef float slant = shape.xy / shape.yy, max_half_width = sqrtf(max(shape.xx - shape.xy * slant, 0))
        cdef float margin = self.blur_px * (1 + fabsf(slant))
        cdef int y, start, stop
        cdef int top = <int>min(max(shape.y - half_height - self.blur_px, 0), self.height)
        cdef int bottom = <int>min(max(shape.y + half_height + self.blur_px + 1, 0), self.height)
        for y in range(top, bottom):
            dy = y - shape.y
            inner_dy = max(fabsf(dy) - self.blur_px, 0)
            half_width = max_half_width * sqrtf(max(1 - inner_dy * inner_dy / shape.yy, 0)) + margin
            middle = shape.x + slant * dy
            start = <int>min(max(middle - half_width, 0), self.width)
            stop = <int>min(max(middle + half_width + 1, 0), self.width)
            if start < stop:
                draw_row(&self.current[y, 0], start, stop, shape, dy, self.blur_px)
                self.spans[y, 0], self.spans[y, 1] = min(self.spans[y, 0], start), max(self.spans[y, 1], stop)
                self.top, self.bottom = min(self.top, y), max(self.bottom, y + 1)

    cdef void compare_frames(self, Py_ssize_t frame, double step_us) noexcept nogil:
        cdef int x, y
        cdef float* current
        cdef float* previous
        cdef float* reference
        for y in range(min(self.top, self.last_top), max(self.bottom, self.last_bottom)):
            current, previous, reference = &self.current[y, 0], &self.previous[y, 0], &self.reference[y, 0]
            for x in range(min(self.spans[y, 0], self.spans[y, 2]), max(self.spans[y, 1], self.spans[y, 3])):
                if frame == 0:
                    reference[x] = current[x]
                elif fabsf(current[x] - reference[x]) >= self.min_threshold:
                    self.emit_events(x, y, (frame - 1) * step_us, step_us)
                previous[x], current[x] = current[x], 0
            self.spans[y, 2], self.spans[y, 3] = self.spans[y, 0], self.spans[y, 1]
            self.spans[y, 0], self.spans[y, 1] = self.width, 0
        self.last_top, self.last_bottom = self.top, self.bottom

    cdef inline void emit_events(self, int x, int y, double start_us, double step_us) noexcept nogil:
        """Interpolate the level linearly between frames. Crossings in the refractory period emit no event."""
        cdef float threshold = self.thresholds[y % TILE, x % TILE], previous = self.previous[y, x]
        cdef float change = self.current[y, x] - previous
        cdef double t_us
        cdef bint is_on = self.current[y, x] > self.reference[y, x]
        while fabsf(self.current[y, x] - self.reference[y, x]) >= threshold and change != 0:
            self.reference[y, x] += threshold if is_on else -threshold
            t_us = start_us + step_us * min(max((self.reference[y, x] - previous) / change, 0), 1)
            if t_us >= self.refractory_end_us[y, x] and self.event_count < self.capacity:
                self.refractory_end_us[y, x] = t_us + self.refractory_us
                self.out[self.event_count] = Event(x, y, is_on, <int64_t>t_us)
                self.event_count += 1
