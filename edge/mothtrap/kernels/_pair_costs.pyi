from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def fill(
    tracks: NDArray[np.float32], detections: NDArray[np.float32], weights: Sequence[float], costs: NDArray[np.float64]
) -> None: ...
