"""Splits an event stream into batches of 100 ms of sensor time, and repairs its timestamps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mothtrap.errors import InputError
from mothtrap.kernels.clusters import BATCH_US
from mothtrap.kernels.events import EVENT, Events, join_events, make_events
from mothtrap.kernels.timestamps import count_continuous, measure_time_step

_MAX_DISORDER_US = 20_000  # a larger step is a gap, a stray timestamp or a clock jump
_LOOKAHEAD = 33  # events; their median time tells a run of up to 16 strays from a gap or a jump
_MAX_FAULTS, _EVENTS_PER_FAULT = 300, 1000
_MIN_COARSE_STEP_US = 200


class UnsortedEventsError(InputError):
    """Too many timestamps are out of order for the events to be tracked."""


class Batch(NamedTuple):
    """The events from `start_us`, a multiple of `BATCH_US`, until the next multiple."""

    start_us: int
    events: Events
    time_step_us: int = 1
    """The resolution of the original timestamps if it is coarse, and otherwise 1."""


class Batcher:
    """Buffers events until their batch is complete.

    Events with stray timestamps are dropped. A batch over `max_events_per_s` is subsampled uniformly. Coarse timestamps
    are dithered across their step, so that no slice is empty and the step leaves no spectral line.
    """

    def __init__(self, max_events_per_s: int) -> None:
        self.event_count = self.shed_event_count = self.stray_event_count = self.clock_jump_count = 0
        self.max_time_step_us = self._time_step_us = 1
        self.start_us: int | None = None
        self.max_event_count = max_events_per_s * BATCH_US // 1_000_000
        self._parts: list[Events] = []
        self._received_count, self._stride = 0, 1
        self._previous_us: int | None = None
        self._undecided = make_events()

    def add_events(self, events: Events) -> Iterator[Batch]:
        """Yield the non-empty batches that `events` complete. Raise `UnsortedEventsError` if many are out of order."""
        if events.dtype != EVENT or not events.flags.c_contiguous:
            events = make_events(*(events[field] for field in "xypt"))
        self.event_count += len(events)
        yield from self._split_events(join_events([self._undecided, events]) if len(self._undecided) else events, False)

    def flush(self) -> Iterator[Batch]:
        """Yield the remaining events at the end of the stream."""
        yield from self._split_events(self._undecided, True)
        yield from self._close_batch()

    def _split_events(self, events: Events, is_final: bool) -> Iterator[Batch]:
        while len(events):
            t_us = int(events["t"][0])
            if self._previous_us is None or abs(t_us - self._previous_us) > _MAX_DISORDER_US:
                if len(events) < _LOOKAHEAD and not is_final:
                    break
                window = np.sort(events["t"][:_LOOKAHEAD])
                if self._check_stray(t_us, int(window[(len(window) - 1) // 2])):
                    events = events[1:]
                    continue
            if self.start_us is None or not -_MAX_DISORDER_US <= t_us - self.start_us < BATCH_US:
                yield from self._close_batch()
                self.start_us = t_us // BATCH_US * BATCH_US
            count = count_continuous(
                events, self.start_us - _MAX_DISORDER_US, self.start_us + BATCH_US, _MAX_DISORDER_US
            )
            self._buffer_events(events[:count])
            self._previous_us, events = int(events["t"][count - 1]), events[count:]
        self._undecided = events

    def _check_stray(self, t_us: int, following_us: int) -> bool:
        """Count a discontinuity at `t_us`. It is a stray if the stream, now at `following_us`, does not follow it."""
        is_stray = self._previous_us is None or following_us >= self._previous_us - _MAX_DISORDER_US
        if self._previous_us is not None and t_us < self._previous_us:
            self.clock_jump_count += not is_stray
        else:
            is_stray &= following_us < t_us - _MAX_DISORDER_US
        self.stray_event_count += is_stray
        fault_count = self.stray_event_count + self.clock_jump_count
        if fault_count > max(_MAX_FAULTS, self.event_count / _EVENTS_PER_FAULT):
            raise UnsortedEventsError(f"{fault_count} of the first {self.event_count:,} timestamps are out of order")
        return is_stray

    def _buffer_events(self, events: Events) -> None:
        previous_count, self._received_count = self._received_count, self._received_count + len(events)
        while self._received_count > self.max_event_count * self._stride:
            self._parts, self._stride = [_subsample(2, 0, join_events(self._parts))], 2 * self._stride
        self._parts.append(_subsample(self._stride, -previous_count % self._stride, events))

    def _close_batch(self) -> Iterator[Batch]:
        if self.start_us is None:
            return
        batch = Batch(self.start_us, self._parts[0] if len(self._parts) == 1 else join_events(self._parts))
        self.shed_event_count += self._received_count - len(batch.events)
        self.start_us, self._parts, self._received_count, self._stride = None, [], 0, 1
        if batch.events["t"][0] != batch.events["t"][-1]:  # a batch with one timestamp keeps the previous step
            self._time_step_us = measure_time_step(batch.events)
        if (step_us := self._time_step_us) >= _MIN_COARSE_STEP_US:
            self.max_time_step_us = max(self.max_time_step_us, step_us)
            batch = Batch(batch.start_us, _dither_times(batch, step_us), step_us)
        yield batch


def _subsample(stride: int, first: int, events: Events) -> Events:
    return events if stride == 1 else events.take(np.arange(first, len(events), stride))


def _dither_times(batch: Batch, step_us: int) -> Events:
    """Add a uniform random delay of up to one step, within the batch. The seed is the batch's event count."""
    t_us = batch.events["t"]
    fractions = np.random.default_rng(len(t_us)).random(len(t_us), np.float32)
    t_us = t_us + (fractions * np.minimum(batch.start_us + BATCH_US - 1 - t_us, step_us)).astype(np.int64)
    order = t_us.argsort(kind="stable")
    events: Events = batch.events.take(order)
    events["t"] = t_us[order]
    return events
