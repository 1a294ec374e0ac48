"""Stereo rectification, and the disparity of tracks."""

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.events.calibration import Calibration, Lens
from mothtrap.flight.image_path import get_positions_px
from mothtrap.kernels.clusters import SLICE_US, ClusterBatch, Rows
from mothtrap.kernels.disparity import GRID_STEP_PX, match_blocks, rectify_events
from mothtrap.kernels.events import Sensor
from mothtrap.kernels.paths import compute_size_px
from mothtrap.kernels.signals import Array
from mothtrap.kernels.tracker import TrackChunk

_WINDOW_SLICES = 2
_MIN_POINTS = 12
_MIN_SCORE = 0.3
_GRID_PADDING = 4  # extrapolated cells, for predicted positions outside the sensor


class StereoRig:
    """A rectified pair. Pixels are relative to the optical axis, and x points from the left camera to the right."""

    def __init__(self, calibration: Calibration, min_depth_m: float) -> None:
        baseline = -calibration.rotation.T @ calibration.translation_mm
        down = np.cross(np.array([0, 0, 1]) + calibration.rotation[2], baseline)
        rotation = np.array([axis / np.linalg.norm(axis) for axis in (baseline, down, np.cross(baseline, down))])
        self.focal_px = float(calibration.left.matrix[0, 0])
        self.baseline_mm = float(np.linalg.norm(baseline))
        self._max_disparity_px = min(self.focal_px * self.baseline_mm / (1000 * min_depth_m), 4000)
        self._left = self._build_grid(calibration.left, rotation, calibration.sensor)
        self._right = self._build_grid(calibration.right, rotation @ calibration.rotation.T, calibration.sensor)
        # OpenCV interpolates in floating point only for 1, 3 or 4 channels; for 2 it rounds to 1/32 of a cell.
        self._padded_left = np.pad(self._left, [(_GRID_PADDING,) * 2] * 2 + [(0, 1)], "reflect", reflect_type="odd")

    def _build_grid(self, lens: Lens, rotation: Array, sensor: Sensor) -> NDArray[np.float32]:
        xs, ys = (np.arange(0.0, side + GRID_STEP_PX, GRID_STEP_PX) for side in sensor)
        pixels = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 1, 2)
        target = pixels.copy()
        for _ in range(3):  # OpenCV's five iterations do not converge in the corners of a wide lens
            rays = cv2.convertPointsToHomogeneous(cv2.undistortPoints(target, lens.matrix, lens.distortion))
            error = pixels - cv2.projectPoints(rays, np.zeros(3), np.zeros(3), lens.matrix, lens.distortion)[0]
            target += error.clip(-20, 20)
        rotated = rays.reshape(len(ys), len(xs), 3) @ rotation.T
        return np.nan_to_num(self.focal_px * rotated[..., :2] / np.maximum(rotated[..., 2:], 0.05)).astype(np.float32)

    def rectify_points(self, points: Rows, start_us: int) -> Rows:
        """Rectify the left camera's `points`, with times in milliseconds after `start_us`."""
        return rectify_events(points, self._left, start_us)

    def rectify_positions(self, positions: Array) -> Array:
        """Rectify N x 2 sub-pixel positions of the left camera."""
        cells = (positions / GRID_STEP_PX + _GRID_PADDING).astype(np.float32)
        if not len(cells):
            return positions
        rectified = cv2.remap(self._padded_left, cells[None], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(rectified[0, :, :2], np.float64)

    def compute_depth_mm(self, disparity_px: Array) -> Array:
        """Convert disparities to depths."""
        return self.focal_px * self.baseline_mm / disparity_px

    def match_tracks(self, chunks: dict[int, TrackChunk], right: ClusterBatch) -> dict[int, Array]:
        """Return rows of (time in ms, disparity) for each track: one per 10 ms window with a match."""
        if not chunks:
            return {}
        right_events = rectify_events(right.points, self._right, right.start_us)
        starts = np.append(right.clusters["start"], len(right_events))
        slice_starts = starts[np.searchsorted(right.clusters["slice"], np.arange(21))]
        return {
            track: self._match_chunk(chunk, right_events, slice_starts, right.start_us)
            for track, chunk in chunks.items()
        }

    def _match_chunk(
        self, chunk: TrackChunk, right_events: Rows, slice_starts: NDArray[np.intp], start_us: int
    ) -> Array:
        samples = chunk.samples
        slices = (samples["t"] - start_us) // SLICE_US
        first = np.flatnonzero((slices[:-1] % _WINDOW_SLICES == 0) & (np.diff(slices) == 1))
        before, after = samples.take(first), samples.take(first + 1)
        counts = after["stop"] - before["start"]
        middle_ms = (slices[first] + 1) * SLICE_US / 1000
        middle = (get_positions_px(before) + get_positions_px(after)) / 2
        step = np.column_stack([after["vx"], after["vy"]])
        position, ahead = np.split(self.rectify_positions(np.concatenate([middle, middle + step])), 2)
        # Cells are large enough for the block to hold the insect, and for a sparse one's events to overlap.
        cell_px = np.maximum(compute_size_px(samples) * np.maximum(1 / 8, 2.5 / np.sqrt(counts)), 1.5)
        windows = np.column_stack(
            [position, middle_ms, ahead - position, cell_px, np.full(len(first), 2 * SLICE_US / 1000)]
        )
        spans = np.column_stack([before["start"], after["stop"], *(slice_starts[slices[first] + k] for k in (0, 2))])
        is_clean = (before["is_mixed"] + after["is_mixed"] == 0) & (counts >= _MIN_POINTS)
        left_events = self.rectify_points(chunk.points, start_us)
        disparity, score = match_blocks(
            left_events, right_events, spans[is_clean], windows[is_clean], self._max_disparity_px
        ).T
        matches = np.column_stack([middle_ms[is_clean] + start_us / 1000, disparity])
        return matches.compress((score > _MIN_SCORE) & (disparity > 1), axis=0)
