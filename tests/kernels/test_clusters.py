import numpy as np
import pytest
from scipy import ndimage

from mothtrap.kernels.clusters import Clusterer
from mothtrap.kernels.events import Sensor, make_events


@pytest.mark.parametrize("seed", range(5))
def test_clusters_match_connected_components_and_weights_sum_to_event_count(seed):
    rng = np.random.default_rng(seed)
    is_active = rng.random((20, 30)) < 0.2
    row, column = np.array(np.nonzero(is_active)).repeat(200, axis=1)
    x, y = 16 * column + np.arange(len(row)) % 200 % 16, 16 * row + np.arange(len(row)) % 200 // 16
    order = rng.permutation(len(x))
    _, clusters, points = Clusterer(Sensor(480, 320)).find_clusters(
        make_events(x[order], y[order], 1, np.full(len(x), 7000)), 0
    )
    labels, count = ndimage.label(is_active, np.ones((3, 3)))
    assert len(clusters) == count
    for cluster in clusters:
        own = points[cluster["start"] : cluster["stop"]]
        (label,) = np.unique(labels[own["y"] // 16, own["x"] // 16])
        assert (cluster["slice"], cluster["events"]) == (1, 200 * np.count_nonzero(labels == label))
        assert len(own) <= 512
        assert 0 <= own["weight"].sum() - cluster["events"] < own["weight"][0]
