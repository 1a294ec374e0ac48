"""An EVT3 encoder."""

from pathlib import Path

import numpy as np

from mothtrap.kernels.events import Events, Sensor


def create_raw_header(sensor: Sensor) -> bytes:
    """Return the header of an EVT3 RAW file."""
    return f"% evt 3.0\n% format EVT3;height={sensor.height};width={sensor.width}\n% end\n".encode()


def write_raw(path: Path, events: Events, sensor: Sensor) -> None:
    """Write time-ordered `events` to `path` as an EVT3 RAW file."""
    path.write_bytes(create_raw_header(sensor) + encode_evt3(events))


def encode_evt3(events: Events) -> bytes:
    """Encode time-ordered `events`, preserving their order. Runs along a row become vector words."""
    if not len(events):
        return b""
    x, y, p, t = (events[field].astype(np.int64) for field in "xypt")

    def find_changes(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.diff(values, prepend=-1) != 0)

    starts = np.flatnonzero(
        find_changes(t) | find_changes(y) | find_changes(p) | find_changes(x // 12) | (np.diff(x, prepend=-1) <= 0)
    )
    masks = np.add.reduceat(1 << x % 12, starts)
    is_vector = masks & (masks - 1) != 0
    x, y, p, t = x[starts], y[starts], p[starts], t[starts]
    position = np.where(is_vector, 0x3000 | x - x % 12, 0x2000 | x) | p << 11
    words = np.stack([0x6000 | t & 0xFFF, y, position, 0x4000 | masks], axis=1)
    is_sent = np.stack([find_changes(t), find_changes(y), np.ones_like(is_vector), is_vector], axis=1)
    # Emit every TIME_HIGH, also without events, so that a reader detects each wrap.
    highs = np.arange(t[0] >> 12, (t[-1] >> 12) + 1)
    words_before = np.append(0, np.cumsum(is_sent.sum(axis=1)))[np.searchsorted(t, highs << 12)]
    return np.insert(words[is_sent], words_before, 0x8000 | highs & 0xFFF).astype("<u2").tobytes()
