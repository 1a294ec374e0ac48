import numpy as np
from numpy.typing import NDArray

_Rows = NDArray[np.void]

def rectify_events(points: _Rows, grid: NDArray[np.float32], start_us: int, rectified: _Rows) -> None: ...

class Matcher:
    def match(
        self,
        left: _Rows,
        right: _Rows,
        spans: NDArray[np.intp],
        windows: NDArray[np.float32],
        max_disparity_px: float,
        results: NDArray[np.float64],
    ) -> None: ...
