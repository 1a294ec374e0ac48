"""Clustering that adapts to the scene: a local noise map, and a map of clutter whose events are ignored."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mothtrap.kernels.clusters import CELL_PX, SLICE_US, SLICES_PER_BATCH, ClusterBatch, Clusterer, Rows
from mothtrap.kernels.events import Events, Sensor

_NOISE_WINDOW_BLOCKS = 9  # a block is 2 x 2 cells
_MAX_SLICES_PER_NOISE_MAP = 200
_CLUTTER_DECAY = 0.94  # per batch


class AdaptiveClusterer(Clusterer):
    """Maintains the clustering kernel's noise and clutter maps."""

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        self._slice_count, self._slices_per_map = 0, SLICES_PER_BATCH
        self._clutter: NDArray[np.float32] | None = None

    def find_clusters(self, events: Events, start_us: int) -> ClusterBatch:
        """Cluster one batch, then update the maps."""
        batch = super().find_clusters(events, start_us)
        self._slice_count += SLICES_PER_BATCH
        if self._slice_count >= self._slices_per_map:
            self._update_noise_map()
        if self._clutter is not None:
            is_inactive = 4 * self.kernel.peak_count < self._clutter
            self._set_clutter(np.where(is_inactive, self._clutter * _CLUTTER_DECAY, self._clutter))
        return batch

    def add_clutter(self, points: Rows) -> None:
        """Ignore event rates up to that of `points` in and next to their cells, until seconds after they stop."""
        rows, columns = self.kernel.clutter_limit.shape
        cell = points["y"].astype(np.intp) // CELL_PX * columns + points["x"] // CELL_PX
        keys, indices = np.unique(points["t"] // SLICE_US * rows * columns + cell, return_inverse=True)
        peak = np.zeros(rows * columns, np.float32)
        np.maximum.at(peak, keys % len(peak), np.bincount(indices, points["weight"]).astype(np.float32))
        padded = np.pad(peak.reshape(rows, columns), 1)
        dilated = np.max([padded[y : y + rows, x : x + columns] for y in range(3) for x in range(3)], axis=0)
        self._set_clutter(np.maximum(1.3 * dilated, 0 if self._clutter is None else self._clutter))

    @property
    def has_clutter(self) -> bool:
        """Whether any cell is marked as clutter."""
        return self._clutter is not None

    def compute_clutter_fraction(self, samples: Rows) -> float:
        """Return the fraction of `samples` that lie in clutter cells."""
        if self._clutter is None:
            return 0.0
        rows, columns = (
            (samples[axis] // CELL_PX).astype(np.intp).clip(0, side - 1)
            for axis, side in zip("yx", self._clutter.shape, strict=True)
        )
        return float(np.mean(self._clutter[rows, columns] >= 1))

    def _update_noise_map(self) -> None:
        """Dark regions are noisier. Activity counts as noise if it extends along a row or column of blocks."""
        occupancy = self.kernel.occupancy
        fraction = np.pad(occupancy, [(0, side % 2) for side in occupancy.shape], "edge") / self._slice_count
        blocks = (fraction[::2, ::2] + fraction[1::2, ::2] + fraction[::2, 1::2] + fraction[1::2, 1::2]) / 4
        centre = _NOISE_WINDOW_BLOCKS // 2
        windows = sliding_window_view(np.pad(blocks, centre, "symmetric"), (_NOISE_WINDOW_BLOCKS,) * 2)
        lines = np.sort([windows[..., centre], windows[..., centre, :]])
        noise = -np.log(1 - np.minimum(lines[..., _NOISE_WINDOW_BLOCKS // 3].max(axis=0), 0.9))
        self.kernel.local_noise[:] = 1000 * noise.repeat(2, 0).repeat(2, 1)[: occupancy.shape[0], : occupancy.shape[1]]
        occupancy[:] = self._slice_count = 0
        self._slices_per_map = min(2 * self._slices_per_map, _MAX_SLICES_PER_NOISE_MAP)

    def _set_clutter(self, events_per_slice: NDArray[np.float32]) -> None:
        self.kernel.clutter_limit[:] = events_per_slice
        self._clutter = events_per_slice if self.kernel.clutter_limit.any() else None
