"""Validation of decoded event columns, and conversion of their timestamps to microseconds."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.kernels.events import MAX_SIDE_PX, Events, make_events

type TimeUnit = Literal["s", "ms", "us", "ns"]
type Column = NDArray[Any]

BLOCK_EVENT_COUNT = 1 << 16
MICROSECONDS_PER_UNIT: dict[TimeUnit, float] = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}

_MAX_TIMESTAMP_US = 2**53
_MIN_SAMPLE_COUNT = 200
# The median interval between a pixel's events is 107 us or more in real recordings, and 26 or less if read as ms.
_MIN_PIXEL_INTERVAL_US = 40
# A sensor's noise alone gives more events than a median gap of this length allows.
_MAX_EVENT_GAP_US = 20_000


class NotARecordingError(InputError):
    """The file is of another kind, as opposed to an event recording that cannot be read."""


def is_coordinate(values: Column) -> NDArray[np.bool_]:
    """Return which `values` are integer pixel coordinates."""
    return np.asarray((values >= 0) & (values < MAX_SIDE_PX) & (values % 1 == 0))


def is_polarity(values: Column) -> NDArray[np.bool_]:
    """Return which `values` are -1, 0 or 1."""
    return np.asarray((values == 1) | (values == 0) | (values == -1))


class ColumnConverter:
    """Converts consecutive blocks of a file's x, y, p and t columns to events.

    If `time_unit` is None, the first block must be plausible in the conventional unit: microseconds for integers,
    and seconds for fractions.
    """

    def __init__(self, path: Path, time_unit: TimeUnit | None) -> None:
        self.event_count = 0
        self._path = path
        self._time_unit = time_unit

    def convert(self, x: Column, y: Column, p: Column, t: Column) -> Events:
        """Return the next block as events. Raise `InputError` for an invalid value or an implausible time unit."""
        self._require(is_coordinate(x), "x", x, f"an integer from 0 to {MAX_SIDE_PX - 1}")
        self._require(is_coordinate(y), "y", y, f"an integer from 0 to {MAX_SIDE_PX - 1}")
        self._require(is_polarity(p), "p", p, "-1, 0 or 1")
        self._require(np.isfinite(t), "t", t, "a number")
        self._time_unit = self._time_unit or self._infer_time_unit(x, y, t)
        t_us = np.rint(t.astype(np.float64) * MICROSECONDS_PER_UNIT[self._time_unit])
        self._require(np.abs(t_us) < _MAX_TIMESTAMP_US, "t", t, f"a time in {self._time_unit}; set --time-unit")
        self.event_count += len(t)
        return make_events(x, y, p > 0, t_us)

    def _require(self, is_valid: NDArray[np.bool_], name: str, values: Column, expected: str) -> None:
        if not is_valid.all():
            index = is_valid.argmin()
            raise InputError(
                f"{self._path}: event {self.event_count + index + 1} has {name} {values[index]:g}, not {expected}"
            )

    def _infer_time_unit(self, x: Column, y: Column, t: Column) -> TimeUnit:
        if (t % 1).any():
            if np.array_equal(t.round(3), t):
                raise self._create_unit_error("have up to 3 decimals, which could be seconds or milliseconds")
            return "s"
        if len(t) < _MIN_SAMPLE_COUNT:
            return "us"
        gaps = np.diff(np.sort(t.astype(np.float64)))
        if np.median(gaps) >= (_MAX_EVENT_GAP_US if (t % 1000).any() else 1000) or t.max() >= _MAX_TIMESTAMP_US:
            raise self._create_unit_error("are too far apart for microseconds, and look like nanoseconds (ns)")
        pixels = x.astype(np.int64) * MAX_SIDE_PX + y.astype(np.int64)
        order = np.lexsort((t, pixels))
        intervals = np.diff(t[order])[np.diff(pixels[order]) == 0]
        intervals = intervals[intervals > 0]
        if len(intervals) >= _MIN_SAMPLE_COUNT and np.median(intervals) < _MIN_PIXEL_INTERVAL_US:
            raise self._create_unit_error("are too close together for microseconds, and look like milliseconds (ms)")
        return "us"

    def _create_unit_error(self, reason: str) -> InputError:
        return InputError(
            f"{self._path}: the timestamps {reason}. State the unit with --time-unit s|ms|us|ns, "
            "or in a CSV header such as x,y,t_ms,p."
        )
