from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def measure(
    image: NDArray[np.uint8],
    gains: Sequence[float],
    boxes: NDArray[np.int32],
    neighbours: NDArray[np.int32],
    appearances: NDArray[np.float32],
    templates: NDArray[np.int16],
) -> None: ...
