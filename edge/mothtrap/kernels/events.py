"""The memory layout of events, shared by the event kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

EVENT = np.dtype([("x", "u2"), ("y", "u2"), ("p", "i2"), ("t", "i8")], align=True)
"""The layout of the Metavision SDK: pixel, polarity (0 or 1) and sensor time in microseconds."""
MAX_SIDE_PX = 2048

Events = NDArray[np.void]


class Sensor(NamedTuple):
    """An event sensor's resolution in pixels."""

    width: int
    height: int


def make_events(x: ArrayLike = (), y: ArrayLike = (), p: ArrayLike = (), t: ArrayLike = ()) -> Events:
    """Build an `EVENT` array from its columns."""
    events = np.zeros(np.size(t), EVENT)
    events["x"], events["y"], events["p"], events["t"] = x, y, p, t
    return events


def join_events(parts: Sequence[Events]) -> Events:
    """Concatenate contiguous arrays of one dtype as bytes. `np.concatenate` copies field by field, which is slower."""
    if not parts:
        return np.empty(0, EVENT)
    return np.frombuffer(bytearray().join([part.data for part in parts]), parts[0].dtype)
