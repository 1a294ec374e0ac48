"""NumPy and SciPy implementations of the point-cloud kernels: the tests' reference and the benchmark's baseline."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from mothtrap.kernels.grouping import BallGroups
from mothtrap.kernels.points import Indices, PointCloud, Points


def sample_farthest_points(xyz: Points, count: int) -> Indices:
    """Reference for `kernels.sampling`."""
    x, y, z = xyz.T.copy()
    distances, samples = np.full(len(xyz), np.inf, np.float32), np.zeros(count, np.int32)
    for index in range(1, count):
        last = samples[index - 1]
        np.minimum(distances, (x - x[last]) ** 2 + (y - y[last]) ** 2 + (z - z[last]) ** 2, out=distances)
        distances[last] = -1
        samples[index] = distances.argmax()
    return samples


def compute_mean_spacing(xyz: Points, neighbour_count: int) -> Points:
    """Reference for `kernels.spacing`."""
    return np.asarray(cKDTree(xyz).query(xyz, neighbour_count)[0].reshape(len(xyz), -1).mean(axis=1), np.float32)


def query_balls(
    xyz: Points, centres: Indices, radii: Sequence[float], neighbour_counts: Sequence[int], values: ArrayLike = 0
) -> BallGroups:
    """Reference for `kernels.grouping`."""
    squares, weights = cdist(xyz[centres], xyz, "sqeuclidean"), np.full(len(xyz), values, np.float32)
    points, origins = np.column_stack([xyz, weights]), np.pad(xyz[centres], [(0, 0), (0, 1)])[:, None]
    members, offsets, counts, sums = [], [], [], []
    for radius, member_count in zip(radii, neighbour_counts, strict=True):
        is_inside = squares <= radius**2
        count, slots = np.count_nonzero(is_inside, axis=1)[:, None], np.arange(member_count)
        indices = count.cumsum()[:, None] - count + np.where(slots < count, slots, 0)
        members.append((np.flatnonzero(is_inside)[indices] % len(xyz)).astype(np.int32))
        offsets.append((points[members[-1]] - origins) / np.array([radius, radius, radius, 1], np.float32))
        counts.append(count)
        sums.append((is_inside @ weights)[:, None])
    return BallGroups(members, offsets, np.hstack(counts).astype(np.int32), np.hstack(sums).astype(np.int32))


def stabilise_cloud(cloud: PointCloud, degree: int, max_radius: float, half_depth: float) -> PointCloud:
    """Reference for `kernels.stabilisation`."""
    x, y, t = cloud.xyz.T.astype(np.float64, order="C")
    t = (2 * t - t.min() - t.max()) / max(np.ptp(t), 1e-9)
    powers, position = np.stack([np.ones_like(t), t, t * t, t * t * t][: degree + 1]), np.stack([x, y])
    path = np.linalg.solve(powers @ powers.T + 1e-6 * np.eye(degree + 1), powers @ position.T).T
    dx, dy = position - path @ powers
    distance = np.sqrt(dx * dx + dy * dy)
    spread = 1.13 * np.minimum(distance, 2.5 * distance.mean()).mean() + 1e-3
    velocity = (path[:, 1:] * np.arange(1, degree + 1)) @ powers[:-1]
    path_length = 2 * float(np.hypot(*velocity.mean(axis=1))) / spread
    vx, vy = velocity if path_length > 6 else velocity.mean(axis=1)
    scale = 1 / (np.sqrt(vx * vx + vy * vy) * spread + 1e-20)
    xyz = np.empty_like(cloud.xyz)
    xyz[:, 0], xyz[:, 1], xyz[:, 2] = (dx * vx + dy * vy) * scale, (dy * vx - dx * vy) * scale, half_depth * t
    polarity = cloud.polarity if xyz[:, 0] @ cloud.polarity >= 0 else -cloud.polarity
    return PointCloud(xyz, polarity, path_length).take(np.flatnonzero(distance < max_radius * spread))
