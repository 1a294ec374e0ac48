import numpy as np
from numpy.typing import NDArray

def find_last_within(xyz: NDArray[np.float64], radius: float, last: NDArray[np.int64]) -> None: ...
