"""Aligns the event streams of a stereo pair that share a clock."""

from collections import deque
from collections.abc import Iterable, Iterator

from mothtrap.events.batching import Batch, Batcher
from mothtrap.kernels.events import Events, make_events

LEFT, RIGHT = 0, 1

_EVT3_PERIOD_US = 1 << 24
_MAX_START_OFFSET_US = 2_000_000
_NO_EVENTS = make_events()


class StereoSynchroniser:
    """Pairs each batch of the left camera with the right camera's events of the same interval.

    A left batch is buffered until the right stream has passed it, or until two full batches of events are buffered.
    Without `is_stereo`, batches pass through at once.
    """

    def __init__(self, max_events_per_s: int, is_stereo: bool) -> None:
        self.left, self.right = Batcher(max_events_per_s), Batcher(max_events_per_s)
        self.latest_us: list[int | None] = [None, None]
        """The last timestamp received from each camera."""
        self._capacity = max(2 * self.left.max_event_count, 500_000) if is_stereo else -1
        self._left_batches: deque[Batch] = deque()
        self._right_batches: dict[int, Events] = {}
        self._left_event_count = self._right_event_count = 0
        self._first_left_us: int | None = None
        self._right_offset_us: int | None = None

    def is_ahead(self, side: int, margin_us: int = 0) -> bool:
        """Return whether camera `side` leads the other by over `margin_us`, so that the other should be read next."""
        own_us, other_us = self.latest_us[side], self.latest_us[1 - side]
        return own_us is not None and (other_us is None or own_us > other_us + margin_us)

    def interleave(self, left: Iterable[Events], right: Iterable[Events]) -> Iterator[tuple[Events, Events]]:
        """Yield one chunk of the lagging recording at a time. Pass each pair to `add_events` before the next."""
        right_chunks = iter(right)
        for events in left:
            yield events, _NO_EVENTS
            while self.is_ahead(LEFT) and len(events := next(right_chunks, _NO_EVENTS)):
                yield _NO_EVENTS, events

    def add_events(self, left: Events, right: Events | None = None) -> Iterator[tuple[Batch, Events]]:
        """Yield each left batch that is now complete, with its right events."""
        if len(left):
            self.latest_us[LEFT] = int(left["t"][-1])
            if self._first_left_us is None:
                self._first_left_us = int(left["t"][0])
        right_batches: Iterable[Batch] = ()
        if right is not None and len(right):
            right = self._unwrap_right(right)
            self.latest_us[RIGHT], right_batches = int(right["t"][-1]), self.right.add_events(right)
        return self._pair_batches(self.left.add_events(left), right_batches, self._capacity)

    def flush(self) -> Iterator[tuple[Batch, Events]]:
        """Yield all buffered batches."""
        return self._pair_batches(self.left.flush(), self.right.flush(), -1)

    def _unwrap_right(self, events: Events) -> Events:
        """EVT3 counts wraps from the start of a file, and one may fall between the starts of the two files."""
        if self._right_offset_us is None:
            lead_us = 0 if self._first_left_us is None else self._first_left_us - int(events["t"][0])
            is_wrapped = abs(abs(lead_us) - _EVT3_PERIOD_US) < _MAX_START_OFFSET_US
            self._right_offset_us = is_wrapped * (_EVT3_PERIOD_US if lead_us > 0 else -_EVT3_PERIOD_US)
        if self._right_offset_us:
            events = events.copy()
            events["t"] += self._right_offset_us
        return events

    def _pair_batches(
        self, left_batches: Iterable[Batch], right_batches: Iterable[Batch], capacity: int
    ) -> Iterator[tuple[Batch, Events]]:
        for start_us, events, _ in right_batches:
            self._right_event_count += len(events) - len(self._right_batches.pop(start_us, ()))
            self._right_batches[start_us] = events
        for batch in left_batches:
            self._left_batches.append(batch)
            self._left_event_count += len(batch.events)
            yield from self._pop_ready(capacity)
        yield from self._pop_ready(capacity)
        while self._right_batches and self._right_event_count > capacity:
            self._pop_right(next(iter(self._right_batches)))

    def _pop_ready(self, capacity: int) -> Iterator[tuple[Batch, Events]]:
        while self._left_batches:
            start_us, right_us = self._left_batches[0].start_us, self.right.start_us
            is_pending = start_us not in self._right_batches and (right_us is None or right_us <= start_us)
            if is_pending and self._left_event_count <= capacity:
                return
            self._left_event_count -= len(self._left_batches[0].events)
            yield self._left_batches.popleft(), self._pop_right(start_us)

    def _pop_right(self, start_us: int) -> Events:
        """Remove and return the right batch at `start_us`, and discard the unmatched batches before it."""
        events = _NO_EVENTS
        while start_us in self._right_batches:
            events = self._right_batches.pop(next(iter(self._right_batches)))
            self._right_event_count -= len(events)
        return events
