import os

import numpy as np
import pytest

from mothlab.datasets.point_insects import create_straight_flight, render_point_insect
from mothtrap.config.events import EventSettings
from mothtrap.events.calibration import Calibration, Lens
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.kernels.events import Sensor, make_events
from mothtrap.simulation.flights import merge_events

FUZZ_SEEDS = range(int(os.environ.get("MOTHTRAP_FUZZ_SEEDS", "12")) // 3)


def generate_random_events(rng, sensor):
    """Return up to 300 drifting clusters, some outside the sensor, with occasional timestamp jumps."""
    size, clumps = rng.integers(1, 12_000), rng.choice([1, 5, 300])
    t = np.sort(rng.integers(rng.choice([10, 20_000, 400_000]), size=size)) + rng.choice([0, -(10**6), 2**40])
    clump = rng.integers(clumps, size=size)
    moved = rng.normal(0, 1e-3, (clumps, 2))[clump] * (t - t[0])[:, None]
    x, y = (rng.random((clumps, 2))[clump] * sensor + moved + rng.normal(0, rng.choice([0, 3, 40]), (size, 2))).T
    t[rng.random(size) < rng.choice([0, 0.001])] += rng.choice([-15_000, 10**7])
    return make_events(x.astype(int) % 65536, y.astype(int) % 65536, rng.integers(-1, 3, size), t)


@pytest.mark.filterwarnings("error")
def test_random_events_give_valid_flights():
    flights = []
    for seed in FUZZ_SEEDS:
        rng = np.random.default_rng(seed)
        sensor = Sensor(*rng.choice([1, 17, 320, 641], 2).tolist()) if seed % 4 > 1 else Sensor(1280, 720)
        lens = Lens(np.diag([500.0, 500, 1]), np.zeros(5))
        calibration = Calibration(sensor, lens, lens, np.eye(3), np.array([-50.0, 0, 0])) if seed % 2 else None
        pipeline = FlightPipeline(EventSettings(), sensor, trap="t", stream="s", calibration=calibration)
        insect = create_straight_flight([-200, 0, 1000], [1, 0, 0], 1, 0.3, wingbeat_hz=rng.uniform(30, 600))
        streams = [merge_events([render_point_insect(insect, rng)]), generate_random_events(rng, sensor)]
        for left in streams:
            right = left.copy()
            right["x"] -= 10
            flights += [tracked.flight for tracked in pipeline.update(left, right)]
        flights += [tracked.flight for tracked in pipeline.finish()]
        assert pipeline.statistics.event_count == sum(map(len, streams))
    assert any(flight.speed_m_s for flight in flights)
    for flight in flights:
        assert flight.start_us < flight.end_us
        assert all(
            value is None or 0 <= value < 1e6 for value in (flight.wingbeat_hz, flight.speed_m_s, flight.size_mm)
        )
