import numpy as np
from numpy.typing import NDArray

_Rows = NDArray[np.void]
_Doubles = NDArray[np.float64]

def fit_lines(
    t: _Doubles, values: _Doubles, radius: float, at: _Doubles, fitted: _Doubles, slopes: _Doubles
) -> None: ...
def bin_patterns(
    points: _Rows,
    samples: _Rows,
    positions: _Doubles,
    velocities: _Doubles,
    spread: _Doubles,
    start_us: int,
    bin_us: int,
    bins: NDArray[np.float32],
) -> None: ...
