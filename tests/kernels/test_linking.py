import numpy as np
import pytest

from mothtrap.kernels.events import Sensor
from mothtrap.kernels.features import MOTION_FEATURES, describe_track
from mothtrap.kernels.harmonics import GRID_HZ, find_fundamental, find_strongest_line
from mothtrap.kernels.linking import LINK_FEATURES, compute_link_features, estimate_endpoint
from mothtrap.kernels.signals import Curve
from mothtrap.kernels.tracker import SAMPLE

SENSOR = Sensor(1280, 720)


def create_samples(start_ms, count, velocity, noise_px=0.0, rng=None):
    samples = np.zeros(count, SAMPLE)
    t_ms = start_ms + 5 * np.arange(count)
    samples["t"], samples["events"], samples["xx"], samples["yy"] = 1000 * t_ms, 100, 12, 3
    noise = rng.normal(0, noise_px, (2, count)) if rng else np.zeros((2, count))
    samples["x"], samples["y"] = 100 + np.outer(velocity, t_ms) + noise
    return samples


@pytest.mark.parametrize("at_end", [False, True])
def test_endpoint_has_position_and_forward_velocity(at_end):
    samples = create_samples(0, 40, [1.5, 0.5])
    end, expected = estimate_endpoint(samples, at_end, SENSOR), samples[-1 if at_end else 0]
    assert (end.t_us, end.x, end.y) == pytest.approx((expected["t"], expected["x"], expected["y"]), abs=0.01)
    assert (end.vx, end.vy, end.size_px, end.events_per_slice) == pytest.approx((1.5, 0.5, 4, 100), abs=0.01)
    assert (end.covariance > 0) == at_end


def test_mahalanobis_distance_matches_matrix_form():
    rng = np.random.default_rng(0)
    end = estimate_endpoint(create_samples(0, 30, [1, 0.5], 2, rng), True, SENSOR)
    start = estimate_endpoint(create_samples(245, 30, [1.1, 0.4], 2, rng), False, SENSOR)
    dt, process_noise = 100, 0.0014 + 0.0003 * (end.vx**2 + end.vy**2)
    transition = np.array([[1, dt], [0, 1]])
    first, second = (np.array([e[6:8], e[7:9]]) for e in (end, start))
    total = transition @ first @ transition.T + process_noise * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    error = np.reshape(start[2:6], (2, 2)) - transition @ np.reshape(end[2:6], (2, 2))
    features = dict(zip(LINK_FEATURES, compute_link_features([end], [start])[0, 0], strict=True))
    expected = np.trace(error.T @ np.linalg.solve(total + second, error))
    assert np.expm1(features["log_mahalanobis2"]) == pytest.approx(expected, rel=1e-3)


def test_motion_features_of_straight_track_with_gap():
    samples = np.delete(create_samples(0, 50, [2, 0]), range(10, 20))
    path = Curve(np.column_stack([samples["x"], samples["y"]]).astype(float), np.tile([2.0, 0], (40, 1)))
    features = dict(zip(MOTION_FEATURES, describe_track(samples, path, SENSOR), strict=True))
    expected = {"visible_fraction": 0.8, "log_size": np.log(4), "log_speed": np.log(2), "elongation": 9 / 16}
    expected |= {"log_extent": np.log(491), "net_displacement": 1, "descent": 0, "edge_fraction": 0}
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("other_hz", "expected_hz"), [([], 300), ([150], 150), ([100, 200], 100), ([100], 300)])
def test_fundamental_needs_supporting_lines(other_hz, expected_hz):
    lines = np.zeros((2, len(GRID_HZ)))
    for hz, strength in [(300, 100), *((hz, 30) for hz in other_hz)]:
        lines += strength * np.exp(-((np.log(GRID_HZ / hz) / 0.02) ** 2))
    index, _ = find_strongest_line(lines, 0.2, 800)
    assert GRID_HZ[index] == pytest.approx(300, rel=0.01)
    assert find_fundamental(lines, 0.2, 300, 100, 5) == (expected_hz, False)
    assert find_strongest_line(lines / 20, 0.2, 800)[0] is None
