import numpy as np
from numpy.typing import NDArray

_Doubles = NDArray[np.float64]

def find_lines(
    power: NDArray[np.float32],
    step_hz: float,
    span_s: float,
    grid_hz: _Doubles,
    sums: _Doubles,
    evidence: _Doubles,
    excess: _Doubles,
) -> None: ...
