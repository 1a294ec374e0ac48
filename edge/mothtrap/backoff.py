"""Exponential backoff for retries."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class ExponentialBackoff:
    """A retry delay that doubles from `initial_delay_s` up to `max_delay_s`. The caller keeps the clock."""

    initial_delay_s: float
    max_delay_s: float
    _last_delay_s: float = field(default=0.0, init=False)

    def next_delay_s(self) -> float:
        """Record one failure, and return the delay before the next attempt."""
        self._last_delay_s = min(2 * self._last_delay_s or self.initial_delay_s, self.max_delay_s)
        return self._last_delay_s

    def reset(self) -> None:
        """Record a success, so that the next delay is `initial_delay_s`."""
        self._last_delay_s = 0.0
