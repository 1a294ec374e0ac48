"""The input types of the sheet pipeline. All images are RGB."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]

# The nominal width of `Frame.small`: 0.7 mm per pixel on a sheet of 320 mm.
DETECTION_WIDTH_PX = 480


class Box(NamedTuple):
    """A rectangle in pixels, from the top left."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_corners(cls, left: float, top: float, right: float, bottom: float) -> Self:
        """Create a box from its edges, which must be whole numbers."""
        return cls(int(left), int(top), int(right - left), int(bottom - top))

    @property
    def corners(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom edges."""
        return self.x, self.y, self.x + self.width, self.y + self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and columns, for indexing an image."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def expand(self, margin_px: int, shape: Sequence[int]) -> "Box":
        """Return the box enlarged by `margin_px` on each side, and clipped to an image of `shape`."""
        left, top = max(self.x - margin_px, 0), max(self.y - margin_px, 0)
        right, bottom = min(self.x + self.width + margin_px, shape[1]), min(self.y + self.height + margin_px, shape[0])
        return Box(left, top, right - left, bottom - top)


@dataclass(frozen=True, slots=True)
class Frame:
    """One image of the sheet: a downscaled copy, and the full resolution on demand."""

    key: str
    """Unique within its stream, and never from a live wall clock: record ids derive from it."""
    time: datetime
    """Timezone-aware, and never earlier than the previous frame's."""
    small: Image
    """C-contiguous, showing the whole image, from 0.8 to 1.5 times `DETECTION_WIDTH_PX` along its longer side."""
    width_px: int
    height_px: int
    full: Callable[[], Image]
    """Returns the full image, downscaled by 2 or 4 if very large. It may be slow, and may return a camera buffer."""

    def crop(self, box: Box) -> Image:
        """Copy a box that lies inside `full()`."""
        return self.full()[box.slices].copy()
