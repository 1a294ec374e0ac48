import numpy as np
from numpy.typing import NDArray

_Doubles = NDArray[np.float64]

def find_strongest_line(lines: _Doubles, grid_hz: _Doubles, span_s: float, max_hz: float) -> tuple[int, float]: ...
def find_fundamental(
    lines: _Doubles, first_hz: float, span_s: float, hz: float, power: float, min_hz: float
) -> tuple[float, bool]: ...
