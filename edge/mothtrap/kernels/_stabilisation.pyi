import numpy as np
from numpy.typing import NDArray

def stabilise(
    xyz: NDArray[np.float32],
    polarity: NDArray[np.int8],
    degree: int,
    max_radius: float,
    half_depth: float,
    work: NDArray[np.float32],
    new_xyz: NDArray[np.float32],
    new_polarity: NDArray[np.int8],
) -> tuple[int, float]: ...
