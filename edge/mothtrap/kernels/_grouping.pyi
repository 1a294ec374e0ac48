import numpy as np
from numpy.typing import NDArray

PADDING: int

def query_balls(
    axes: NDArray[np.float32],
    values: NDArray[np.int32],
    centres: NDArray[np.int32],
    radii: NDArray[np.float32],
    member_counts: NDArray[np.int32],
    squares: NDArray[np.float32],
    members: NDArray[np.int32],
    offsets: NDArray[np.float32],
    totals: NDArray[np.int32],
) -> None: ...
