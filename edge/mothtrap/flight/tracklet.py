"""The data of one track. Its events are reduced to measurements about every second, which bounds its memory."""

from bisect import bisect_left
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from mothtrap.events.segment import Segment
from mothtrap.flight.image_path import select_fully_visible, select_isolated
from mothtrap.flight.wingbeat import Wingbeat
from mothtrap.kernels.clusters import BATCH_US, SLICE_US, SLICES_PER_BATCH, Rows
from mothtrap.kernels.events import Sensor, join_events
from mothtrap.kernels.paths import compute_size_px
from mothtrap.kernels.signals import Array
from mothtrap.kernels.tracker import TrackChunk, concatenate_chunks

if TYPE_CHECKING:
    from mothtrap.flight.stereo import StereoRig

MAX_SAMPLES = 30_000_000 // SLICE_US
SEGMENT_COUNT = 3

_MAX_BUFFERED_CHUNKS = 16
_RETAINED_CHUNKS = 5  # so that the last window is long enough for a slow wingbeat
_MIN_WHOLE_SAMPLES = 0.8 * SLICES_PER_BATCH


class Tracklet:
    """The samples of one object, its recent events, and the measurements of its earlier events."""

    def __init__(
        self, sensor: Sensor, rig: "StereoRig | None", measure_wingbeat: Callable[[TrackChunk], Wingbeat]
    ) -> None:
        self.event_count = self.sample_count = self.buffered_point_count = self.start_us = self.end_us = 0
        self.segments: list[Segment] = []
        self.extents: list[Array] = []
        self.disparities: list[Array] = []
        self.occluded_ends: list[tuple[float, float, float]] = []
        """The times and positions to which the path is extrapolated behind other insects."""
        self._sensor, self._rig, self._measure_wingbeat = sensor, rig, measure_wingbeat
        self._samples: list[Rows] = []
        self._isolated_samples: Rows | None = None
        self._size_px: float | None = None
        self._chunks: list[TrackChunk] = []
        self._wingbeats: list[Wingbeat] = []
        self._buffered_wingbeat: Wingbeat | None = None

    @property
    def samples(self) -> Rows:
        """All samples, in time order."""
        if len(self._samples) > 1:
            self._samples = [join_events(self._samples)]
        return self._samples[0]

    @property
    def isolated_samples(self) -> Rows:
        """The samples in which the track overlapped no other."""
        if self._isolated_samples is None:
            self._isolated_samples = select_isolated(self.samples)
        return self._isolated_samples

    @property
    def size_px(self) -> float:
        """The RMS distance of the events from their centroid."""
        self._size_px = self._size_px or compute_size_px(self.samples)
        return self._size_px

    @property
    def is_truncated(self) -> bool:
        """Whether the track has over `MAX_SAMPLES`. Then only `end_us` and the counts are still updated."""
        return self.sample_count > MAX_SAMPLES

    def merge_buffer(self) -> TrackChunk:
        """Return the samples whose events are still buffered, with those events."""
        return concatenate_chunks(self._chunks)

    def estimate_wingbeat(self) -> Wingbeat:
        """Return the evidence-weighted median over the track's windows. The buffer counts if it is the only one."""
        if not self._wingbeats and self._chunks:
            self._buffered_wingbeat = self._buffered_wingbeat or self._measure_wingbeat(self.merge_buffer())
            return self._buffered_wingbeat
        found = sorted(wingbeat for wingbeat in self._wingbeats if wingbeat.hz)
        if len(found) < 2:
            return max(found or self._wingbeats, key=lambda wingbeat: wingbeat.evidence, default=Wingbeat())
        evidence = np.cumsum([wingbeat.evidence for wingbeat in found])
        return found[int(evidence.searchsorted(evidence[-1] / 2))]

    def append_chunk(self, chunk: TrackChunk, disparities: Array | None) -> None:
        """Add one batch of the track."""
        if not self._samples:
            self.start_us = int(chunk.samples["t"][0])
        self.event_count += sum(chunk.samples["events"].tolist())
        self.end_us = int(chunk.samples["t"][-1])
        self.sample_count += len(chunk.samples)
        if self.is_truncated:
            return
        self._samples.append(chunk.samples)
        self._chunks.append(chunk)
        self._isolated_samples = self._size_px = self._buffered_wingbeat = None
        self.buffered_point_count += len(chunk.points)
        if disparities is not None:
            self.disparities.append(disparities)
        if len(self._chunks) >= _MAX_BUFFERED_CHUNKS:
            self.reduce_events(_RETAINED_CHUNKS)

    def prepend_tracklet(self, earlier: "Tracklet", split_us: int) -> None:
        """Replace this tracklet's data before `split_us` by that of `earlier`."""
        self._chunks = _slice_chunks(earlier._chunks, stop_us=split_us) + _slice_chunks(self._chunks, start_us=split_us)
        head, tail = earlier.samples, self.samples
        self._samples = [
            head[: head["t"].searchsorted(split_us)],
            tail[tail["t"].searchsorted(split_us) : 0 if earlier.is_truncated else None],
        ]
        self.disparities = [rows[rows[:, 0] < split_us / 1000] for rows in earlier.disparities] + [
            rows[rows[:, 0] >= split_us / 1000] for rows in self.disparities
        ]
        self.start_us = int(self.samples["t"][0])
        self._isolated_samples = self._size_px = self._buffered_wingbeat = None
        self.buffered_point_count = sum(len(chunk.points) for chunk in self._chunks)
        self.event_count += earlier.event_count
        self.sample_count += earlier.sample_count
        self.segments += earlier.segments
        self.extents += earlier.extents
        self._wingbeats += earlier._wingbeats
        if self.is_truncated or len(self._chunks) >= _MAX_BUFFERED_CHUNKS:
            self.reduce_events()

    def reduce_events(self, retained_count: int = 0) -> None:
        """Measure the buffered events and release them, except for the last `retained_count` chunks."""
        if (count := len(self._chunks) - retained_count) <= 0:
            return
        chunk, self._chunks = concatenate_chunks(self._chunks[:count]), self._chunks[count:]
        self.buffered_point_count -= len(chunk.points)
        self._wingbeats.append(wingbeat := self._buffered_wingbeat or self._measure_wingbeat(chunk))
        self._buffered_wingbeat = None
        visible = select_fully_visible(chunk.samples, self._sensor)
        best = sorted(self.segments + self._cut_segments(chunk, visible), key=lambda segment: segment.rank)
        self.segments = [segment._replace(events=join_events([segment.events])) for segment in best[:SEGMENT_COUNT]]
        if self._rig and len(visible):
            from mothtrap.flight.body_length import measure_extents

            self.extents.append(measure_extents(visible, chunk.points, self._rig, wingbeat.hz))

    def _cut_segments(self, chunk: TrackChunk, visible: Rows) -> list[Segment]:
        t, starts, stops, counts = (chunk.samples[field].tolist() for field in ("t", "start", "stop", "events"))
        visible_t, segments = visible["t"].tolist(), []
        for start_us in range((visible_t or t)[0], t[-1] + 1, BATCH_US):
            first, stop = bisect_left(t, start_us), bisect_left(t, start_us + BATCH_US)
            visible_count = bisect_left(visible_t, start_us + BATCH_US) - bisect_left(visible_t, start_us)
            if stop > first:
                points, depth_m = chunk.points[starts[first] : stops[stop - 1]], self._estimate_depth_m(start_us)
                segments.append(Segment(points, sum(counts[first:stop]), depth_m, visible_count >= _MIN_WHOLE_SAMPLES))
        return segments

    def _estimate_depth_m(self, start_us: int) -> float | None:
        if not self._rig or not self.disparities:
            return None
        self.disparities = [np.concatenate(self.disparities)]
        t_ms, disparity_px = self.disparities[0].T
        selected = disparity_px[(t_ms >= start_us / 1000) & (t_ms < (start_us + BATCH_US) / 1000)]
        return float(np.median(self._rig.compute_depth_mm(selected))) / 1000 if len(selected) >= 3 else None


def _slice_chunks(chunks: list[TrackChunk], start_us: float = -np.inf, stop_us: float = np.inf) -> list[TrackChunk]:
    parts = []
    for samples, points in chunks:
        first, stop = np.searchsorted(samples["t"], [start_us, stop_us])
        if stop - first == len(samples):
            parts.append(TrackChunk(samples, points))
        elif stop > first:
            selected = points[samples["start"][first] : samples["stop"][stop - 1]]
            parts.append(concatenate_chunks([TrackChunk(samples[first:stop], selected)]))
    return parts
