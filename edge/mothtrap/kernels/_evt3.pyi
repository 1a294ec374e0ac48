import numpy as np
from numpy.typing import NDArray

class Evt3:
    trigger_count: int
    reserved_count: int
    out_of_bounds_count: int
    def __init__(self, width: int, height: int) -> None: ...
    def count_events(self, words: NDArray[np.uint16]) -> int: ...
    def decode(self, words: NDArray[np.uint16], out: NDArray[np.uint64]) -> int: ...
