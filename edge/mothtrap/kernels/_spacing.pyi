import numpy as np
from numpy.typing import NDArray

PADDING: int

def measure_spacing(
    axes: NDArray[np.float32],
    neighbour_count: int,
    masks: NDArray[np.uint32],
    squares: NDArray[np.float32],
    means: NDArray[np.float32],
) -> None: ...
