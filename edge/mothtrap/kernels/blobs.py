"""Finds the connected regions in which an image differs from a previous image and from the background."""

from collections.abc import Sequence

import numpy as np

from mothtrap.frames import Box, Image
from mothtrap.kernels._blobs import Finder

MAX_GAIN = 2.0
"""A larger gain would overflow the kernel's 16-bit products."""
_MAX_SIDE_PX = 16384


class BlobFinder:
    """Holds the kernel's buffers for RGB images of one size. Not thread-safe."""

    def __init__(self, height: int, width: int) -> None:
        if not 1 <= min(height, width) <= max(height, width) <= _MAX_SIDE_PX:
            raise ValueError(f"height={height} and width={width} must be from 1 to {_MAX_SIDE_PX}")
        self._shape = (height, width, 3)
        self._kernel = Finder(height, width)

    def find_blobs(
        self,
        image: Image,
        reference: Image,
        background: Image,
        gains: Sequence[float],
        threshold: int,
        min_area: int = 1,
    ) -> list[Box]:
        """Return the boxes of the regions in which `image` differs from both `reference` and `background`.

        Those two are multiplied by `gains`, and one channel must differ by over `threshold`. The mask is opened and
        closed by 3x3. Regions are 8-connected, and have at least `min_area` pixels.
        """
        images = [np.ascontiguousarray(array) for array in (image, reference, background)]
        if any(array.shape != self._shape for array in images):
            raise ValueError(f"expected images of shape {self._shape}, got {[array.shape for array in images]}")
        if not (min(gains) >= 0 and max(gains) <= MAX_GAIN and 0 <= threshold <= 255):
            raise ValueError(f"gains={gains} must be from 0 to {MAX_GAIN}, and threshold={threshold} from 0 to 255")
        boxes = self._kernel.find_blobs(images[0], images[1], images[2], gains, threshold, min_area)
        return list(map(Box._make, boxes))
