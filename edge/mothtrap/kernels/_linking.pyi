from typing import Any

import numpy as np
from numpy.typing import NDArray

def estimate_endpoint(samples: NDArray[np.void], at_end: bool, width: int, height: int) -> tuple[Any, ...]: ...
def compute_link_features(ends: NDArray[np.void], starts: NDArray[np.void], out: NDArray[np.float32]) -> None: ...
