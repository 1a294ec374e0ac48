import numpy as np
from numpy.typing import NDArray

def describe_track(
    samples: NDArray[np.void], positions: NDArray[np.float64], velocities: NDArray[np.float64], width: int, height: int
) -> tuple[float, ...]: ...
