import numpy as np
from numpy.typing import NDArray

_Rows = NDArray[np.void]

class Clusterer:
    dropped_event_count: int
    off_sensor_count: int
    shed_event_count: int
    clutter_limit: NDArray[np.int32]
    peak_count: NDArray[np.int32]
    occupancy: NDArray[np.int32]
    local_noise: NDArray[np.int32]
    background: NDArray[np.int32]
    noise_level: float
    def __init__(self, width: int, height: int) -> None: ...
    def find_clusters(
        self, events: _Rows, start_us: int, points: _Rows, clusters: _Rows, scratch: NDArray[np.int32]
    ) -> tuple[int, int]: ...
