"""Incremental decoding of Prophesee's binary event streams."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.kernels._evt2 import Evt2
from mothtrap.kernels._evt3 import Evt3
from mothtrap.kernels.events import EVENT, MAX_SIDE_PX, Events, Sensor, make_events

type Encoding = Literal["EVT3", "EVT2", "EVT2.1", "EVT2.1 legacy", "DAT"]


class _DatDecoder:
    """Decodes pairs of 32-bit words: a timestamp that wraps after 71 minutes, then x, y and polarity."""

    trigger_count = reserved_count = 0

    def __init__(self, sensor: Sensor) -> None:
        self.out_of_bounds_count = 0
        self._sensor = sensor
        self._last_us = 0

    def count_events(self, words: NDArray[np.uint32]) -> int:
        return len(words) // 2

    def decode(self, words: NDArray[np.uint32], out: NDArray[np.uint64]) -> int:
        t, packed = words[::2].astype(np.int64), words[1::2]
        wrap_counts = np.cumsum(np.diff(t, prepend=self._last_us & 0xFFFFFFFF) <= -(2**31))
        t += (wrap_counts + (self._last_us >> 32)) << 32
        self._last_us = int(t[-1])
        x, y = packed & 0x3FFF, (packed >> 14) & 0x3FFF
        events = make_events(x, y, packed >> 28 != 0, t).compress((x < self._sensor.width) & (y < self._sensor.height))
        out[: 2 * len(events)] = events.view(np.uint64)
        self.out_of_bounds_count += len(t) - len(events)
        return len(events)


class StreamDecoder:
    """Decodes a byte stream, split at any offsets, into the events that lie within `sensor`."""

    def __init__(self, encoding: Encoding, sensor: Sensor) -> None:
        if not (0 < sensor.width <= MAX_SIDE_PX and 0 < sensor.height <= MAX_SIDE_PX):
            raise InputError(f"sensor size {sensor.width}x{sensor.height} is not within 1 to {MAX_SIDE_PX} pixels")
        self._kernel: Evt3 | Evt2 | _DatDecoder
        if encoding == "EVT3":
            self._kernel = Evt3(*sensor)
        elif encoding == "DAT":
            self._kernel = _DatDecoder(sensor)
        else:
            self._kernel = Evt2(*sensor, masked=encoding != "EVT2", mask_first=encoding == "EVT2.1")
        self._word_dtype = np.dtype("<u2" if encoding == "EVT3" else "<u4")
        self._record_bytes = {"EVT3": 2, "EVT2": 4}.get(encoding, 8)
        self._pending = b""

    def feed(self, data: bytes) -> Events:
        """Decode `data`, and buffer a trailing incomplete word for the next call."""
        data = self._pending + data
        byte_count = len(data) - len(data) % self._record_bytes
        self._pending = data[byte_count:]
        if not byte_count:
            return np.empty(0, EVENT)
        words = np.frombuffer(data, self._word_dtype, byte_count // self._word_dtype.itemsize)
        out = np.empty(2 * self._kernel.count_events(words), np.uint64)
        return out[: 2 * self._kernel.decode(words, out)].view(EVENT)

    @property
    def pending_byte_count(self) -> int:
        """The buffered bytes of an incomplete word."""
        return len(self._pending)

    @property
    def trigger_count(self) -> int:
        """The external trigger words skipped so far."""
        return self._kernel.trigger_count

    @property
    def reserved_word_count(self) -> int:
        """The words of a reserved type skipped so far."""
        return self._kernel.reserved_count

    @property
    def out_of_bounds_count(self) -> int:
        """The events dropped so far because they lie outside the sensor."""
        return self._kernel.out_of_bounds_count
