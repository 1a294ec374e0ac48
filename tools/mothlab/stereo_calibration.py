"""Stereo calibration from two recordings of a blinking or moving chessboard.

Each pixel's last polarity forms a grey image of the board, in which OpenCV detects the corners.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mothtrap.batch.recording_replay import DEFAULT_SENSOR
from mothtrap.config.events import EventSettings
from mothtrap.errors import InputError
from mothtrap.events.batching import Batch
from mothtrap.events.calibration import Calibration, Lens
from mothtrap.events.recordings import Recording, open_recording
from mothtrap.events.synchroniser import StereoSynchroniser
from mothtrap.kernels.clusters import BATCH_US
from mothtrap.kernels.events import Events, Sensor

type Corners = NDArray[np.float32]

MIN_VIEWS = 6

_MAX_VIEWS = 40
_SEARCH_INTERVAL_US = 2 * BATCH_US
_MAX_EVENT_AGE_US = 4 * BATCH_US
_MIN_MOVE_PX = 15
_MAX_ERROR_PX = 1.5
_MAX_FOCAL_UNCERTAINTY = 0.02


class Board(NamedTuple):
    """A chessboard's inner corner counts and square size."""

    columns: int
    rows: int
    square_mm: float


class CalibrationResult(NamedTuple):
    """A calibration with its RMS reprojection error."""

    calibration: Calibration
    view_count: int
    error_px: float
    warnings: list[str]


class _PolarityImage:
    def __init__(self, sensor: Sensor) -> None:
        self._grey = np.zeros(sensor[::-1], np.uint8)
        self._time_us = np.full(sensor[::-1], np.iinfo(np.int64).min)

    def add_events(self, events: Events) -> None:
        events = events.compress((events["y"] < self._grey.shape[0]) & (events["x"] < self._grey.shape[1]))
        self._grey[events["y"], events["x"]] = 255 * events["p"]
        self._time_us[events["y"], events["x"]] = events["t"]

    def find_corners(self, board: Board, now_us: int) -> Corners | None:
        image = np.where(self._time_us > now_us - _MAX_EVENT_AGE_US, self._grey, np.uint8(128))
        image = cv2.GaussianBlur(cv2.medianBlur(image, 3), (0, 0), 1.2)
        flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK
        for candidate in (image, 255 - image):  # OpenCV expects dark squares on a lighter background
            is_found, corners = cv2.findChessboardCorners(candidate, board[:2], flags=flags)
            if is_found:
                radius = max(int(0.4 * np.linalg.norm(np.diff(corners.reshape(-1, 2), axis=0), axis=1).min()), 2)
                corners = cv2.cornerSubPix(
                    candidate, corners, (radius, radius), (-1, -1), (cv2.TERM_CRITERIA_COUNT, 30, 0)
                )
                return np.asarray(corners, np.float32).reshape(-1, 2)
        return None


def calibrate_stereo(left: Path, right: Path, board: Board) -> CalibrationResult:
    """Calibrate from the recordings `left` and `right`. Raise `InputError` if the poses or the fit are inadequate."""
    if board.columns == board.rows or min(board[:2]) < 3:
        raise InputError("the board needs at least 3 inner corners each way, and more one way than the other")
    recordings = open_recording(left), open_recording(right)
    if left.samefile(right):
        raise InputError(f"{left} is given as both the left and the right recording")
    sensor, other = (recording.sensor or DEFAULT_SENSOR for recording in recordings)
    if sensor != other:
        raise InputError(f"{left} and {right} are from sensors of different sizes")
    views = _find_views(*recordings, sensor, board)
    if len(views) < MIN_VIEWS:
        raise InputError(
            f"both cameras saw a board of {board.columns}x{board.rows} inner corners in only {len(views)} poses, and "
            f"{MIN_VIEWS} are needed. Count the corners where four squares meet, keep the whole board in both views, "
            "and record both cameras on one clock."
        )
    views = [views[index] for index in np.unique(np.linspace(0, len(views) - 1, _MAX_VIEWS).round().astype(int))]
    calibration, errors_px, focal_uncertainty = _solve_calibration(views, sensor, board)
    inliers = [view for view, error in zip(views, errors_px, strict=True) if error < max(2 * np.median(errors_px), 0.3)]
    if MIN_VIEWS <= len(inliers) < len(views):
        calibration, errors_px, focal_uncertainty = _solve_calibration(inliers, sensor, board)
    if (error_px := float(np.sqrt(np.mean(errors_px**2)))) > _MAX_ERROR_PX:
        raise InputError(
            f"the best calibration is off by {error_px:.1f} pixels. Use a flat board, move it more slowly, and check "
            "that the cameras share a clock and did not move."
        )
    if focal_uncertainty > _MAX_FOCAL_UNCERTAINTY:
        raise InputError("these poses do not fix the focal length. Tilt the board by 20 to 40 degrees, each way.")
    return CalibrationResult(calibration, len(errors_px), error_px, recordings[0].warnings + recordings[1].warnings)


def _read_batches(left: Recording, right: Recording) -> Iterator[tuple[Batch, Events]]:
    synchroniser = StereoSynchroniser(2 * EventSettings().max_events_per_s, is_stereo=True)
    for chunks in synchroniser.interleave(left, right):
        yield from synchroniser.add_events(*chunks)
    yield from synchroniser.flush()


def _find_views(left: Recording, right: Recording, sensor: Sensor, board: Board) -> list[tuple[Corners, Corners]]:
    left_image, right_image = _PolarityImage(sensor), _PolarityImage(sensor)
    views: list[tuple[Corners, Corners]] = []
    for batch, right_events in _read_batches(left, right):
        left_image.add_events(batch.events)
        right_image.add_events(right_events)
        now_us = batch.start_us + BATCH_US
        if now_us % _SEARCH_INTERVAL_US or (corners := left_image.find_corners(board, now_us)) is None:
            continue
        if any(
            min(np.abs(order - previous).max() for order in (corners, corners[::-1])) < _MIN_MOVE_PX
            for previous, _ in views
        ):
            continue
        if (right_corners := right_image.find_corners(board, now_us)) is not None:
            # The corners may be listed from either end.
            is_same_order = (corners[-1] - corners[0]) @ (right_corners[-1] - right_corners[0]) > 0
            views.append((corners, right_corners if is_same_order else right_corners[::-1].copy()))
    return views


def _solve_calibration(
    views: list[tuple[Corners, Corners]], sensor: Sensor, board: Board
) -> tuple[Calibration, NDArray[np.float64], float]:
    """Return the calibration, each view's reprojection error, and the focal length's relative standard deviation."""
    grid = np.mgrid[: board.rows, : board.columns, :1].reshape(3, -1).T[:, [1, 0, 2]] * board.square_mm
    boards = [np.ascontiguousarray(grid, np.float32)] * len(views)
    lefts, rights = (list(side) for side in zip(*views, strict=True))
    lenses, focal_uncertainty = [], 0.0
    for corners in (lefts, rights):
        _, matrix, distortion, _, _, deviations, *_ = cv2.calibrateCameraExtended(
            boards, corners, sensor, np.eye(3), np.zeros(5), flags=cv2.CALIB_FIX_K3
        )
        focal_uncertainty = max(focal_uncertainty, np.nan_to_num(deviations.ravel()[0] / matrix[0, 0], nan=1))
        lenses += [matrix, distortion]
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_K3
    _, k1, d1, k2, d2, rotation, shift, *_, errors_px = cv2.stereoCalibrateExtended(
        boards,
        lefts,
        rights,
        lenses[0],
        lenses[1],
        lenses[2],
        lenses[3],
        sensor,
        np.eye(3),
        np.zeros((3, 1)),
        flags=flags,
    )
    k1, d1, k2, d2, rotation, shift = (np.asarray(found, float) for found in (k1, d1, k2, d2, rotation, shift))
    calibration = Calibration(sensor, Lens(k1, d1.ravel()), Lens(k2, d2.ravel()), rotation, shift.ravel())  # type: ignore[arg-type]
    return calibration, np.asarray(errors_px, np.float64).max(axis=1), focal_uncertainty
