"""Removal of a flight's translation and heading from its point cloud."""

import numpy as np

from mothtrap.errors import InputError
from mothtrap.kernels import _stabilisation
from mothtrap.kernels.points import PointCloud, validate_points


def stabilise_cloud(cloud: PointCloud, degree: int, max_radius: float, half_depth: float) -> PointCloud:
    """Return `cloud` in the insect's frame of reference, with the heading along x and unit spread.

    The path is a polynomial of `degree` in time, the third axis, which is rescaled to [-`half_depth`, `half_depth`].
    Points beyond `max_radius` are dropped. Polarities are inverted if necessary so that the leading edge is positive.
    """
    points, polarity = validate_points(cloud.xyz), np.ascontiguousarray(cloud.polarity, np.int8)
    if polarity.shape != points.shape[:1] or degree not in (1, 2, 3):
        raise InputError(f"expected {len(points)} polarities and degree 1, 2 or 3, not {polarity.shape} and {degree}")
    xyz, signs, work = np.empty_like(points), np.empty_like(polarity), np.empty((4, len(points)), np.float32)
    count, path_length = _stabilisation.stabilise(points, polarity, degree, max_radius, half_depth, work, xyz, signs)
    return PointCloud(xyz[:count], signs[:count], path_length)
