"""Reductions over a track's samples. Each takes contiguous `SAMPLE` rows, which Cython validates."""

from mothtrap.kernels._paths import compare_paths, compute_size_px, find_max_speed, find_occluded_steps

__all__ = ["compare_paths", "compute_size_px", "find_max_speed", "find_occluded_steps"]
