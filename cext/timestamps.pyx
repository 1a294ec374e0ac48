# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Scans of an event stream's timestamps."""

from libc.stdint cimport INT64_MAX, int64_t

from event cimport Event

cdef enum:
    STEP_COUNT = 64


def count_continuous(const Event[::1] events, int64_t start_us, int64_t stop_us, int64_t max_step_us):
    """Count the leading events in [start_us, stop_us) that are within `max_step_us` of their predecessor."""
    cdef Py_ssize_t count = 0
    cdef int64_t previous_us = events[0].t
    with nogil:
        while (count < events.shape[0] and start_us <= events[count].t < stop_us
               and -max_step_us <= events[count].t - previous_us <= max_step_us):
            previous_us = events[count].t
            count += 1
    return count


def measure_time_step(const Event[::1] events):
    """Return the smallest of the first 64 positive time differences, or 1 unless most events share a timestamp."""
    cdef Py_ssize_t i = 1, step_count = 0
    cdef int64_t step_us = INT64_MAX
    with nogil:
        while i < events.shape[0] and step_count < STEP_COUNT:
            if events[i].t > events[i - 1].t:
                step_us, step_count = min(step_us, events[i].t - events[i - 1].t), step_count + 1
            i += 1
    return step_us if 0 < 2 * step_count < i - 1 else 1
