import numpy as np
import pytest

from mothtrap.inference import point_clouds as clouds
from mothtrap.inference.point_clouds import CloudSettings, FlightMeasurements, build_cloud, build_network_inputs
from mothtrap.kernels.events import join_events, make_events
from tests.support.flight_files import generate_track_events

PAPER = CloudSettings(stabilise=False)


def generate_bee_events(events_per_s=30_000):
    return generate_track_events("bee", np.random.default_rng(0), events_per_s=events_per_s)


def test_outlier_removal_drops_only_isolated_event():
    events = generate_bee_events()
    kept = clouds.remove_outliers(clouds.convert_events(join_events([events, make_events([5], [5], [1], [50_000])])))
    assert len(kept.xyz) == len(events)
    assert kept.xyz[:, 0].min() > 5


@pytest.mark.parametrize(("events_per_s", "is_doubled"), [(30_000, True), (90_000, False), (900_000, False)])
def test_paper_cloud_has_4096_points_in_unit_sphere(events_per_s, is_doubled):
    xyz = build_cloud(generate_bee_events(events_per_s), PAPER, None).xyz
    assert xyz.shape == (4096, 3)
    assert (len(np.unique(xyz, axis=0)) < 4096) == is_doubled
    assert np.linalg.norm(xyz, axis=1).max() == pytest.approx(1)
    assert np.abs(xyz.mean(axis=0)).max() < 1e-4


def test_stabilised_cloud_is_invariant_to_position_time_heading_and_contrast():
    events = generate_bee_events()
    rotated = make_events(900 - events["y"], events["x"], 1 - events["p"], events["t"] + 2**40)
    first, second = (build_cloud(each, CloudSettings(), 220) for each in (events, rotated))
    np.testing.assert_allclose(first.xyz, second.xyz, atol=1e-3)
    np.testing.assert_array_equal(first.polarity, second.polarity)


def test_stabilisation_aligns_curved_path_with_x():
    events = generate_track_events("dragonfly", np.random.default_rng(0))
    events["y"] += (8 * (events["t"] / 50_000 - 1) ** 2).astype(np.uint16)
    along, across, _ = build_cloud(events, CloudSettings(), 30).xyz.std(axis=0)
    assert along > 1.2 * across
    assert np.hypot(along, across) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("settings", [CloudSettings(), PAPER])
@pytest.mark.parametrize("t", [np.zeros(200), np.arange(200) * 500, [0]])
def test_hot_pixel_gives_finite_inputs_of_expected_shapes(settings, t):
    inputs = build_network_inputs(
        build_cloud(make_events(7, 7, 1, t), settings, None), FlightMeasurements(900, 1e-3, 1e4), settings
    )
    assert all(np.isfinite(values).all() for values in inputs.values())
    assert {k: v.shape for k, v in inputs.items()} == {
        k: v.shape for k, v in clouds.build_blank_inputs(settings).items()
    }
