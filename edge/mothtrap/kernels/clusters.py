"""Event clustering, one 100 ms batch at a time. The dtypes mirror cext/event.pxd."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.kernels import _clusters
from mothtrap.kernels.events import Events, Sensor

SLICE_US = 5000
SLICES_PER_BATCH = 20
BATCH_US = SLICES_PER_BATCH * SLICE_US
CELL_PX = 16

POINT = np.dtype([("x", "u2"), ("y", "u2"), ("p", "i2"), ("weight", "u2"), ("t", "i8")])
"""An event that represents `weight` events: a cluster is subsampled to at most 512 points per slice."""
CLUSTER = np.dtype(
    [("slice", "i4"), ("start", "i4"), ("stop", "i4"), ("events", "i4"), ("z_score", "f4"), ("noise", "f4")]
)

type Rows = NDArray[np.void]

_MAX_CLUSTERS = SLICES_PER_BATCH * 256


class ClusterBatch(NamedTuple):
    """The clusters of one batch. Their `start` and `stop` index `points`."""

    start_us: int
    clusters: Rows
    points: Rows


class Clusterer:
    """Removes hot pixels and noise, and labels connected cells. `kernel` holds the counters and per-cell maps."""

    def __init__(self, sensor: Sensor) -> None:
        self.kernel = _clusters.Clusterer(*sensor)

    def find_clusters(self, events: Events, start_us: int) -> ClusterBatch:
        """Cluster the batch that begins at `start_us`. `events` must be approximately sorted by time."""
        points, clusters = np.empty(len(events) + 1, POINT), np.empty(_MAX_CLUSTERS, CLUSTER)
        scratch = np.empty(len(points), np.int32)
        point_count, cluster_count = self.kernel.find_clusters(events, start_us, points, clusters, scratch)
        return ClusterBatch(start_us, clusters[:cluster_count], points[:point_count])
