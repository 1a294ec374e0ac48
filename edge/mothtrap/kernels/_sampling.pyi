import numpy as np
from numpy.typing import NDArray

def sample_farthest(xyz: NDArray[np.float32], samples: NDArray[np.int32]) -> None: ...
