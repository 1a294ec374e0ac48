# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The shape and motion statistics of a track."""

from libc.math cimport fabs, hypot, log, log1p, sqrt

from event cimport SLICE_US, Sample

cdef enum:
    MAX_COUNTED_GAP = 20  # in slices; the rest of a longer gap is a pause


def describe_track(const Sample[::1] samples, const double[:, ::1] positions, const double[:, ::1] velocities,
                   int width, int height):
    """Return the values of `MOTION_FEATURES` for isolated `samples` and their smoothed path."""
    cdef Py_ssize_t i, n = samples.shape[0]
    cdef const Sample* s
    cdef double speed, size2, log_events, log_size, ux, uy, edge_px, previous_log_events = 0, slices = 1
    cdef double sum_events = 0, sum_events2 = 0, sum_size = 0, sum_size2 = 0, sum_speed = 0, sum_speed2 = 0
    cdef double across = 0, elongation = 0, residual = 0, roughness = 0, turning = 0, neighbours = 0, at_edge = 0
    cdef double left = 1e9, right = -1e9, top = 1e9, bottom = -1e9, acceleration = 0
    for i in range(n):
        s = &samples[i]
        speed, size2 = hypot(velocities[i, 0], velocities[i, 1]) + 1e-6, max(s.xx + s.yy, 0) + 1
        ux, uy, log_events, log_size = velocities[i, 0] / speed, velocities[i, 1] / speed, log(s.events), log(size2) / 2
        sum_events, sum_events2 = sum_events + log_events, sum_events2 + log_events * log_events
        sum_size, sum_size2 = sum_size + log_size, sum_size2 + log_size * log_size
        sum_speed, sum_speed2 = sum_speed + speed, sum_speed2 + speed * speed
        across += (s.xx * uy * uy - 2 * s.xy * ux * uy + s.yy * ux * ux + 0.1) / size2
        elongation += sqrt((s.xx - s.yy) * (s.xx - s.yy) + 4 * s.xy * s.xy) / size2
        residual += ((s.x - positions[i, 0]) ** 2 + (s.y - positions[i, 1]) ** 2) / size2
        edge_px = min(s.x, s.y, width - s.x, height - s.y)
        at_edge += edge_px < 0 or edge_px * edge_px < 4 * size2
        neighbours += min(s.neighbour_count, 4)
        left, right = min(left, positions[i, 0]), max(right, positions[i, 0])
        top, bottom = min(top, positions[i, 1]), max(bottom, positions[i, 1])
        if i:
            slices += min((s.t - samples[i - 1].t) // SLICE_US, <long>MAX_COUNTED_GAP)
            roughness += fabs(log_events - previous_log_events)
            turning += fabs(ux * velocities[i - 1, 1] - uy * velocities[i - 1, 0])
            acceleration += hypot(velocities[i, 0] - velocities[i - 1, 0], velocities[i, 1] - velocities[i - 1, 1])
        previous_log_events = log_events
    cdef double dx = positions[n - 1, 0] - positions[0, 0], dy = positions[n - 1, 1] - positions[0, 1]
    cdef double extent = hypot(right - left, bottom - top), length = sum_speed / n * slices * SLICE_US / 1000
    speed, log_events, log_size = sum_speed / n, sum_events / n, sum_size / n
    return (
        log(n), n / slices, log_size, log_size - log(min(width, height)), log_events,
        sqrt(max(sum_events2 / n - log_events * log_events, 0)), sqrt(max(sum_size2 / n - log_size * log_size, 0)),
        log(roughness / n + 0.02), log(max(across / n, 0) + 0.002), elongation / n, log(residual / n + 0.002),
        log(speed + 0.01), sqrt(max(sum_speed2 / n - speed * speed, 0)) / (speed + 0.01),
        log(turning / (sum_speed + 0.01) + 0.001), log(acceleration / (sum_speed + 0.01) + 0.001),
        log1p(extent), log((extent + 1) / (length + 1)), hypot(dx, dy) / (extent + 1), dy / (hypot(dx, dy) + 1),
        at_edge / n, neighbours / n,
    )
