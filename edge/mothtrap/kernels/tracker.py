"""Cluster tracking, one 100 ms batch at a time. The dtype mirrors cext/event.pxd."""

from typing import NamedTuple

import numpy as np

from mothtrap.kernels import _tracker
from mothtrap.kernels.clusters import POINT, SLICES_PER_BATCH, ClusterBatch, Rows
from mothtrap.kernels.events import Sensor, join_events

SAMPLE = np.dtype(
    [("track", "i8"), ("t", "i8")]
    + [(name, "f4") for name in ("x", "y", "vx", "vy", "xx", "xy", "yy")]
    + [(name, "i4") for name in ("events", "start", "stop", "is_mixed", "is_fragment", "neighbour_count")],
    align=True,
)
"""A track in one slice: centroid and covariance in pixels, velocity in pixels per millisecond, and its point range.

The low 16 bits of `track` are the tracklet index, which increases at each possible identity switch.
"""

_MAX_SAMPLES = SLICES_PER_BATCH * 128
_MIN_SAMPLES = 4


class TrackChunk(NamedTuple):
    """Consecutive samples of one track. Their `start` and `stop` index `points`."""

    samples: Rows
    points: Rows


def concatenate_chunks(chunks: list[TrackChunk]) -> TrackChunk:
    """Copy `chunks` into one chunk, and renumber the point ranges."""
    samples = join_events([chunk.samples for chunk in chunks])
    point_counts = samples["stop"] - samples["start"]
    samples["stop"] = point_counts.cumsum()
    samples["start"] = samples["stop"] - point_counts
    return TrackChunk(samples, join_events([chunk.points for chunk in chunks]))


class Tracker:
    """A multi-object Kalman tracker. `active_ids` holds the tracklets that continue into the next batch."""

    def __init__(self, sensor: Sensor) -> None:
        self.kernel = _tracker.Tracker(*sensor)
        self.active_ids: set[int] = set()
        self._samples = np.empty(_MAX_SAMPLES, SAMPLE)

    def update(self, batch: ClusterBatch) -> dict[int, TrackChunk]:
        """Return each tracklet's chunk of `batch` by ID, omitting tracklets of under four samples in total."""
        points = np.empty(len(batch.points), POINT)
        sample_count = self.kernel.update(batch.points, batch.clusters, batch.start_us, points, self._samples)
        previous_ids, self.active_ids = self.active_ids, set(self.kernel.active_ids)
        samples = self._samples.take(self._samples["track"][:sample_count].argsort(kind="stable"))
        return {
            tracklet_id: TrackChunk(samples[first:stop], point_bytes.view(POINT))
            for tracklet_id, first, stop, point_bytes in _tracker.gather_track_points(points, samples)
            if stop - first >= _MIN_SAMPLES or tracklet_id in previous_ids or tracklet_id in self.active_ids
        }
