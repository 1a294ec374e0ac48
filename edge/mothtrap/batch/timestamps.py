"""Convert a camera's wall-clock times to UTC across a daylight saving transition, and check their plausibility."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]

_EPOCH = datetime.fromtimestamp(0, UTC).replace(tzinfo=None)
# Clocks that were never set start in 1970, 1980 or 2000.
_MIN_YEAR = 2003
_MAX_CLOCK_LEAD = timedelta(days=2)
_MAX_RESET_AGE = timedelta(minutes=15)


class UtcOffsets(NamedTuple):
    """The UTC offset of each timestamp, and a warning if they are uncertain."""

    seconds: Seconds
    warning: str | None = None


def is_plausible_time(clock: datetime) -> bool:
    """Return False for a time in the future, or so early that the camera's clock was not set."""
    return clock.year >= _MIN_YEAR and clock.date() <= (datetime.now(UTC) + _MAX_CLOCK_LEAD).date()


def is_factory_default_time(clock: datetime) -> bool:
    """Return whether `clock` is in the first minutes of a year, where a trail camera starts after losing power."""
    return clock - clock.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0) < _MAX_RESET_AGE


def to_wall_seconds(clock: datetime) -> float:
    """Return the seconds from 1970 to `clock`, ignoring its time zone."""
    return (clock.replace(tzinfo=None) - _EPOCH).total_seconds()


def to_local_time(utc_s: float, zone: tzinfo) -> datetime:
    """Return a Unix time with the fixed offset of `zone`. Arithmetic within one zone ignores its transitions."""
    time = datetime.fromtimestamp(utc_s, zone)
    return time.replace(tzinfo=timezone(time.utcoffset() or timedelta()), fold=0)


def resolve_utc_offsets(
    wall_s: Seconds, zone: tzinfo, counters: NDArray[np.int64], get_mtime: Callable[[int], float]
) -> UtcOffsets:
    """Return the offset of each of one night's wall-clock times, which are in ascending order.

    Files in a repeated hour are ordered by their `counters`, else by `get_mtime(index)`, else by the gaps.
    """
    initial_offset_s = _get_offset_s(wall_s[0], zone, 0)
    if initial_offset_s == _get_offset_s(wall_s[-1], zone, 1):
        return UtcOffsets(np.full(len(wall_s), initial_offset_s))
    first, second = (np.array([_get_offset_s(time_s, zone, fold) for time_s in wall_s]) for fold in (0, 1))
    if (first < second).any():
        message = "some times are in the hour that summer time skips, so the camera's clock is assumed not to follow it"
        return UtcOffsets(np.full(len(wall_s), initial_offset_s), message)
    repeated = np.flatnonzero(first > second)
    if not len(repeated):
        return UtcOffsets(first)
    later, warning = _find_second_pass(wall_s[repeated], counters[repeated]), None
    if later is None:
        later = _find_second_pass(wall_s[repeated], np.array([get_mtime(index) for index in repeated.tolist()]))
    if later is None:
        later, warning = _infer_second_pass_from_gaps(wall_s, repeated, first[repeated[0]] - second[repeated[0]])
    first[repeated[later]] = second[repeated[later]]
    return UtcOffsets(first, warning)


def _get_offset_s(wall_s: float, zone: tzinfo, fold: int) -> float:
    offset = (_EPOCH + timedelta(seconds=wall_s)).replace(tzinfo=zone, fold=fold).utcoffset()
    return offset.total_seconds() if offset else 0.0


def _find_second_pass(wall_s: Seconds, sort_keys: NDArray[np.int64] | Seconds) -> NDArray[np.intp] | None:
    """If, in the order of `sort_keys`, the clock steps back once and by most of its range, return the indices after."""
    order = np.argsort(sort_keys, kind="stable")
    steps = np.diff(wall_s[order])
    backward = np.flatnonzero(steps < 0)
    return order[backward[0] + 1 :] if len(backward) == 1 and -steps[backward[0]] > np.ptp(wall_s) / 2 else None


def _infer_second_pass_from_gaps(
    wall_s: Seconds, repeated: NDArray[np.intp], transition_s: float
) -> tuple[NDArray[np.intp], str | None]:
    """Choose the assignment that leaves the shortest gaps."""
    hour = wall_s[repeated]
    gap_before = hour[0] - wall_s[repeated[0] - 1] if repeated[0] else np.inf
    gap_after = wall_s[repeated[-1] + 1] - hour[-1] if repeated[-1] + 1 < len(wall_s) else np.inf
    wrap_gap = hour[0] + transition_s - hour[-1]
    gaps = np.diff(hour, prepend=hour[0])
    if 4 * wrap_gap < gaps.max() < min(gap_before, gap_after) + wrap_gap:
        return np.arange(gaps.argmax()), None
    warning = "summer time ended that night, and the times in the repeated hour may be wrong by an hour"
    return np.arange(len(hour) if gap_after < gap_before == np.inf else 0), warning
