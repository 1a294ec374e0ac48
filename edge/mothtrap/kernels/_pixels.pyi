import numpy as np
from numpy.typing import NDArray

class PixelArray:
    def __init__(
        self, width: int, height: int, thresholds: NDArray[np.float32], refractory_us: float, blur_px: float
    ) -> None: ...
    def render(
        self, frames: NDArray[np.float32], first: int, step_us: float, out: NDArray[np.void]
    ) -> tuple[int, int]: ...
