"""The part of a flight that is classified and stored."""

from math import inf
from typing import NamedTuple

from mothtrap.kernels.events import Events


class Segment(NamedTuple):
    """Up to 100 ms of a flight."""

    events: Events
    """With fields x, y, p, t and weight. Above 100,000 events a second, each row represents `weight` events."""
    event_count: int
    depth_m: float | None
    is_whole: bool
    """For nearly the full 100 ms, the insect is inside the image and overlaps no other track."""

    @property
    def rank(self) -> tuple[bool, float, int]:
        """The sort key: whole segments first, then the nearest, then the densest."""
        return not self.is_whole, self.depth_m or inf, -self.event_count
