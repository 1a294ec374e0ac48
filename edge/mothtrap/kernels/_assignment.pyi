import numpy as np
from numpy.typing import ArrayLike, NDArray

def solve(cost: ArrayLike, max_cost: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]: ...
