import numpy as np
from numpy.typing import NDArray

class Evt2:
    trigger_count: int
    reserved_count: int
    out_of_bounds_count: int
    def __init__(self, width: int, height: int, masked: bool = False, mask_first: bool = False) -> None: ...
    def count_events(self, words: NDArray[np.uint32]) -> int: ...
    def decode(self, words: NDArray[np.uint32], out: NDArray[np.uint64]) -> int: ...
