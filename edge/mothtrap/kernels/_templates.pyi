from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def match(
    rgb: NDArray[np.uint8],
    gains: Sequence[float],
    templates: NDArray[np.int16],
    offsets: NDArray[np.int32],
    radius: int,
    min_similarity: float,
) -> list[tuple[int, int, float, float, float]]: ...
