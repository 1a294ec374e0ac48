"""Scans of an event stream's timestamps. Each takes a non-empty, contiguous event array."""

from mothtrap.kernels._timestamps import count_continuous, measure_time_step

__all__ = ["count_continuous", "measure_time_step"]
