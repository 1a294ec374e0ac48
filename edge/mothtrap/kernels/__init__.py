"""One validating wrapper for each compiled kernel."""

from mothtrap.kernels.assignment import assign
from mothtrap.kernels.velocity import neighbourhood_velocity

__all__ = ["assign", "neighbourhood_velocity"]
