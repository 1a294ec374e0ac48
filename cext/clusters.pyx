# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Removes hot pixels, noise and known clutter from an event batch, and clusters the rest in each time slice.

Events are counted in grid cells. A cell is active if its 3 x 3 neighbourhood exceeds the noise level, which keeps
large, sparse insects that a per-pixel neighbour filter would remove. Connected active cells form a cluster.
"""

import numpy as np

from libc.math cimport logf, sqrtf
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memset

from event cimport BIN_US, CELL_SHIFT, MAX_CLUSTERS, MAX_POINTS, SLICE_US, SLICES, Cluster, Event, Point

cdef enum:
    BORDER = 2  # padding cells; cell 0 collects dropped events
    MIN_HOT_EVENTS = 6  # per pixel and batch
    HOT = 255
    MAX_HOT = 4096
    BACKGROUND_SAMPLES = 48  # per slice
    SPARSE = 30  # events in 3 x 3 cells, below which a cluster connects across one empty cell

cdef struct Component:
    int32_t events, cells, stride, skip, next_point


cdef inline int32_t get_pixel_index(const Event* event, int32_t width, int32_t height) noexcept nogil:
    """Return the index in a padded image, or 0 for an event outside the sensor."""
    return (event.y + 1) * (width + 2) + event.x + 1 if (event.x < width) & (event.y < height) else 0


cdef inline int32_t get_cell_index(int32_t x, int32_t y, int32_t columns) noexcept nogil:
    return ((y >> CELL_SHIFT) + BORDER) * columns + (x >> CELL_SHIFT) + BORDER


cdef class Clusterer:
    cdef readonly int64_t dropped_event_count, off_sensor_count, shed_event_count
    cdef readonly object clutter_limit, peak_count
    """Per cell: the count per slice up to which events are ignored, and the last batch's maximum count."""
    cdef readonly object occupancy, local_noise
    """Per cell: the number of slices with an event, and the expected noise per 1,000 slices."""
    cdef readonly object background
    """By polarity and time bin: a sample of the last batch's events that were far from any cluster."""
    cdef readonly float noise_level
    """The median events per cell and slice, averaged over time."""
    cdef int32_t[:, ::1] background_view
    cdef int32_t[::1] cell_limit, peak, hits, noise_floor, counts, touched, active, sums, labels, stack, has_hot
    cdef uint8_t[::1] pixel_counts
    cdef int32_t hot[MAX_HOT]
    cdef Component components[MAX_CLUSTERS + 1]
    cdef int width, height, columns, cell_count, hot_count
    cdef Py_ssize_t point_count, cluster_count

    def __init__(self, uint16_t width, uint16_t height):
        columns, rows = ((width - 1) >> CELL_SHIFT) + 1, ((height - 1) >> CELL_SHIFT) + 1
        self.width, self.height, self.columns, self.cell_count = width, height, columns + 2 * BORDER, columns * rows
        grids = np.zeros((11, rows + 2 * BORDER, self.columns), np.int32)
        inner = grids[:4, BORDER:-BORDER, BORDER:-BORDER]
        self.clutter_limit, self.peak_count, self.occupancy, self.local_noise = inner
        self.background = self.background_view = np.zeros((2, SLICES * SLICE_US // BIN_US), np.int32)
        self.cell_limit, self.peak, self.hits, self.noise_floor = grids[:4].reshape(4, -1)
        self.counts, self.touched, self.active, self.sums, self.labels, self.stack = grids[4:10].reshape(6, -1)
        self.has_hot = grids[10].ravel()
        self.pixel_counts = np.zeros((width + 2) * (height + 2), np.uint8)

    def find_clusters(self, const Event[::1] events, int64_t start_us, Point[::1] points, Cluster[::1] clusters,
                      int32_t[::1] scratch):
        """`points` and `scratch` are one longer than `events`. Return the point and cluster counts."""
        cdef Py_ssize_t first = 0, index
        with nogil:
            self.point_count = self.cluster_count = 0
            memset(&self.peak[0], 0, self.peak.shape[0] * sizeof(int32_t))
            memset(&self.background_view[0, 0], 0, 2 * self.background_view.shape[1] * sizeof(int32_t))
            self.mark_hot_pixels(&events[0], events.shape[0], &scratch[0])
            for index in range(SLICES):
                first += self.cluster_slice(&events[0] + first, events.shape[0] - first, index, start_us, &scratch[0],
                                            &points[0], &clusters[0])
            memset(&self.pixel_counts[0], 0, self.pixel_counts.shape[0])
        return self.point_count, self.cluster_count

    cdef void mark_hot_pixels(self, const Event* events, Py_ssize_t size, int32_t* candidates) noexcept nogil:
        """A pixel is hot if it fires far more than its neighbours, and stays so for as long as it keeps firing."""
        cdef uint8_t* pixel_counts = &self.pixel_counts[0]
        cdef Py_ssize_t i, candidate_count = 0, kept_count = 0
        cdef int32_t pixel, count, total, max_count, dx, dy, width = self.width, height = self.height
        cdef int32_t off_sensor_count = 0
        for i in range(size):
            pixel = get_pixel_index(&events[i], width, height)
            count = pixel_counts[pixel]
            pixel_counts[pixel] = count + (count < HOT - 1)
            if count == MIN_HOT_EVENTS - 1:
                candidates[candidate_count] = pixel
                candidate_count += 1
            off_sensor_count += pixel == 0
        pixel_counts[0], self.off_sensor_count = 0, self.off_sensor_count + off_sensor_count
        for i in range(self.hot_count):
            if pixel_counts[self.hot[i]] >= MIN_HOT_EVENTS:
                pixel_counts[self.hot[i]], self.hot[kept_count] = 0, self.hot[i]
                kept_count += 1
        for i in range(candidate_count):
            pixel, total, max_count = candidates[i], 0, 0
            if not pixel_counts[pixel] or kept_count == MAX_HOT:
                continue
            if 2 * min(pixel_counts[pixel - 1], pixel_counts[pixel + 1]) >= pixel_counts[pixel]:
                continue
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    count = pixel_counts[pixel + dy * (width + 2) + dx] if dx or dy else 0
                    total, max_count = total + count, max(max_count, count)
            if 2 * (total - max_count) < pixel_counts[pixel]:  # one neighbour may be hot too
                self.hot[kept_count] = pixel
                kept_count += 1
        self.hot_count = kept_count
        memset(&self.has_hot[0], 0, self.has_hot.shape[0] * sizeof(int32_t))
        for i in range(kept_count):
            pixel = self.hot[i]
            pixel_counts[pixel] = HOT
            self.has_hot[get_cell_index(pixel % (width + 2) - 1, pixel // (width + 2) - 1, self.columns)] = -1

    cdef Py_ssize_t cluster_slice(self, const Event* events, Py_ssize_t available, int index, int64_t start_us,
                                  int32_t* cells, Point* points, Cluster* clusters) noexcept nogil:
        """Return the number of events in the slice."""
        cdef int32_t* counts = &self.counts[0]
        cdef int32_t* touched = &self.touched[0]
        cdef const uint8_t* pixel_counts = &self.pixel_counts[0]
        cdef Py_ssize_t size = 0, touched_count = 0, i
        cdef const int32_t* has_hot = &self.has_hot[0]
        cdef int32_t x, y, cell, columns = self.columns, width = self.width, height = self.height
        cdef const int32_t* labels = &self.labels[0]
        cdef bint is_kept
        cdef int64_t slice_start_us = start_us + index * SLICE_US
        cdef Component* component
        counts[0] = 1
        while size < available and events[size].t < slice_start_us + SLICE_US:
            x, y = events[size].x, events[size].y
            cell = get_cell_index(x, y, columns) if (x < width) & (y < height) else 0
            # Only cells with a hot pixel index the pixel image; the others read element 0, avoiding cache misses.
            cell &= (pixel_counts[((y + 1) * (width + 2) + x + 1) & has_hot[cell]] - HOT) >> 8
            cells[size] = touched[touched_count] = cell
            touched_count += counts[cell] == 0
            counts[cell] += 1
            size += 1
        self.dropped_event_count += counts[0] - 1
        counts[0] = 0
        if self.label_cells(touched_count, index, clusters):
            for i in range(size):
                # A dropped event is written to a spare slot, because a branch here is unpredictable.
                component = &self.components[labels[cells[i]]]
                is_kept = component.skip == 0
                points[component.next_point if is_kept else self.point_count] = Point(
                    events[i].x, events[i].y, events[i].p > 0, component.stride, max(events[i].t, slice_start_us))
                component.next_point += is_kept
                component.skip += is_kept * component.stride - 1
        self.sample_background(events, size, cells, start_us)
        for i in range(touched_count):
            counts[touched[i]] = self.labels[touched[i]] = self.sums[touched[i]] = 0
        return size

    cdef void sample_background(self, const Event* events, Py_ssize_t size, const int32_t* cells,
                                int64_t start_us) noexcept nogil:
        cdef Py_ssize_t stride = size // BACKGROUND_SAMPLES + 1, i = stride // 2, dx, dy
        cdef int32_t is_excluded
        while i < size:
            is_excluded = cells[i] == 0 or self.labels[cells[i]] or events[i].t < start_us
            if not is_excluded:
                for dy in range(-BORDER, BORDER + 1):
                    for dx in range(-BORDER, BORDER + 1):
                        is_excluded |= self.labels[cells[i] + dy * self.columns + dx]
            if not is_excluded:
                self.background_view[<int>(events[i].p > 0), (events[i].t - start_us) // BIN_US] += 1
            i += stride

    cdef float estimate_noise(self, Py_ssize_t touched_count) noexcept nogil:
        cdef Py_ssize_t i, median = 0, below = self.cell_count - touched_count
        cdef int32_t histogram[256]
        if 4 * below > self.cell_count:
            return -logf(<float>below / self.cell_count)
        memset(histogram, 0, sizeof(histogram))
        for i in range(touched_count):
            histogram[min(self.counts[self.touched[i]], 255)] += 1
        while 2 * below < self.cell_count:
            median += 1
            below += histogram[median]
        return median + 0.5

    cdef int label_cells(self, Py_ssize_t touched_count, int index, Cluster* clusters) noexcept nogil:
        cdef int32_t* counts = &self.counts[0]
        cdef float overall = self.estimate_noise(touched_count), noise, expected
        cdef int32_t cell, row, total, label = 0
        cdef Py_ssize_t i, active_count = 0
        cdef Component* component
        self.noise_level += <float>0.02 * (overall - self.noise_level)
        for i in range(touched_count):
            cell = self.touched[i]
            self.peak[cell] = max(self.peak[cell], counts[cell])
            self.hits[cell] += 1
            counts[cell] *= counts[cell] > self.cell_limit[cell]
        for i in range(touched_count):
            cell, total = self.touched[i], 0
            for row in range(-1, 2):
                total += counts[cell + row * self.columns - 1] + counts[cell + row * self.columns]
                total += counts[cell + row * self.columns + 1]
            if total < 3 or 60 * <int64_t>counts[cell] < total:  # isolated noise next to a dense cluster
                continue
            noise = max(overall, self.noise_floor[cell] * <float>0.001)
            if total > 9 * noise + 10 * sqrtf(noise) + 1.5 and counts[cell] > noise:
                self.active[active_count], self.sums[cell] = cell, total
                active_count += 1
        self.components[0].skip = 0x7FFFFFFF
        for i in range(active_count):
            cell = self.active[i]
            if self.labels[cell]:
                continue
            if label == MAX_CLUSTERS:
                self.shed_event_count += counts[cell]
                continue
            label += 1
            component = self.flood_fill(cell, label)
            component.stride = (component.events - 1) // MAX_POINTS + 1
            component.skip, component.next_point = 0, self.point_count
            self.point_count += (component.events - 1) // component.stride + 1
            noise = max(overall, self.noise_floor[cell] * <float>0.001)
            expected = noise * (component.cells + 8)
            clusters[self.cluster_count] = Cluster(
                index, component.next_point, self.point_count, component.events,
                (component.events - expected) / sqrtf(expected + 1), noise / (1 << 2 * CELL_SHIFT))
            self.cluster_count += 1
        return label

    cdef Component* flood_fill(self, int32_t cell, int32_t label) noexcept nogil:
        cdef Component* component = &self.components[label]
        cdef int32_t stack_size = 1, radius, dx, dy, other
        self.stack[0], self.labels[cell], component.events, component.cells = cell, label, 0, 0
        while stack_size:
            stack_size -= 1
            cell = self.stack[stack_size]
            component.events, component.cells = component.events + self.counts[cell], component.cells + 1
            radius = 2 if self.sums[cell] < SPARSE else 1
            for dy in range(-radius, radius + 1):
                for dx in range(-radius, radius + 1):
                    other = cell + dy * self.columns + dx
                    if self.sums[other] and not self.labels[other]:
                        self.stack[stack_size], self.labels[other] = other, label
                        stack_size += 1
        return component
