import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields

from mothlab.datasets.event_cameras import sample_camera
from mothlab.datasets.event_clutter import render_lamp, render_leaf, render_plant, render_rain
from mothlab.datasets.point_insects import (
    PointInsect,
    create_straight_flight,
    generate_uniform_noise,
    render_point_insect,
    render_point_lamp,
    render_point_plants,
    render_point_rain,
    sample_point_insect,
)
from mothlab.evaluation.flight_tracking import score_flights
from mothlab.evaluation.tracking import TrackingScore
from mothtrap import read_events
from mothtrap.config.events import EventSettings
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.kernels.assignment import match
from mothtrap.kernels.events import Sensor, join_events, make_events
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import merge_events, record, render_flier, sample_flier
from mothtrap.simulation.insects import sample_insect
from mothtrap.simulation.meadow import random_swarm

HD = Sensor(1280, 720)
BEE = {"wingbeat_hz": 230, "body_mm": 13, "wing_mm": 10, "events_per_s": 20_000}


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def create_pipeline(classifier=None, **settings):
    return FlightPipeline(EventSettings(**settings), HD, trap="t", stream="s", classifier=classifier)


def find_flights(events, pipeline=None, chunk_count=1):
    pipeline = pipeline or create_pipeline()
    return [
        tracked for chunk in np.array_split(events, chunk_count) for tracked in pipeline.update(chunk)
    ] + pipeline.finish()


def find_point_flights(insects, rng, noise_per_s=60_000, extra_events=(), **settings):
    noise = generate_uniform_noise(max(insect.times_s[-1] for insect in insects) + 0.1, noise_per_s, rng)
    events = merge_events([noise, *extra_events, *(render_point_insect(insect, rng) for insect in insects)])
    return sorted(
        (tracked.flight for tracked in find_flights(events, create_pipeline(**settings))), key=lambda f: f.start_us
    )


def test_twenty_faint_insects_are_tracked():
    score = TrackingScore()
    for seed in range(4):
        rng = np.random.default_rng([11, seed])
        camera = replace(sample_camera(rng), kept=0.15)
        fliers = random_swarm(20, camera, rng, tilt_deg=30 * seed)
        score += score_flights(fliers, camera, find_flights(record(fliers, camera, 1.2, rng)))
    assert score.tdr >= 0.9
    assert score.far <= 0.08
    errors = [
        abs(tracked.flight.wingbeat_hz / truth.wingbeat_hz - 1)
        for truth, tracked in score.matches
        if tracked.flight.wingbeat_hz
    ]
    assert len(errors) > 65
    assert np.percentile(errors, 90) < 0.03


def test_twenty_point_insects_have_correct_wingbeats():
    found = false = 0
    for seed in range(3):
        rng = np.random.default_rng([13, seed])
        insects = [sample_point_insect(rng, rng.uniform(0.5, 0.7), 1.0) for _ in range(20)]
        flights = find_point_flights(insects, rng)
        errors = [[abs((one.wingbeat_hz or 0) / insect.wingbeat_hz - 1) for one in flights] for insect in insects]
        found += len(match(np.array(errors), 0.03)[0])
        false += max(len(flights) - 20, 0)
    assert found >= 48
    assert false <= 3


def test_score_counts_partial_duplicate_and_displaced_flights_as_false(rng):
    camera = EventCamera(kept=0.2)
    flier = sample_flier(sample_insect("wasp", rng), camera, rng, middle_s=0.3, max_duration_s=0.5)
    (whole,) = find_flights(record([flier], camera, 0.6, rng))
    half = whole._replace(flight=replace_fields(whole.flight, end_us=300_000))
    elsewhere = whole._replace(path=whole.path + np.array([0, 0, 200, 0]))
    for flights, rates in (([whole], (1, 0)), ([whole, whole], (1, 0.5)), ([half], (0, 1)), ([elsewhere], (0, 1))):
        score = TrackingScore()
        score += score_flights([flier], camera, flights)
        assert (score.tdr, score.far) == rates


@pytest.mark.parametrize("wingbeat_hz", [5.2, 11, 24, 48, 100, 120, 200, 400, 790])
@pytest.mark.parametrize("roll", [0.3, 1.3])
def test_wingbeat_has_no_octave_errors_across_range(rng, wingbeat_hz, roll):
    size_mm, duration_s = 70 / wingbeat_hz**0.38, max(0.3, 6 / wingbeat_hz)
    traits = {"wingbeat_hz": wingbeat_hz, "body_mm": size_mm, "wing_mm": size_mm, "roll": roll, "events_per_s": 12_000}
    (flight,) = find_point_flights(
        [create_straight_flight([-300, 0, 1000], [0.5, 0.1, 0], 0.05, duration_s, **traits)], rng
    )
    assert flight.wingbeat_hz == pytest.approx(wingbeat_hz, rel=0.03)
    assert (flight.start_us, flight.end_us) == pytest.approx((50_000, 50_000 + 1e6 * duration_s), abs=15_000)
    assert (flight.speed_m_s, flight.size_mm, flight.group) == (None, None, "unknown")


def test_gliding_insect_has_no_wingbeat(rng):
    gliders = [
        create_straight_flight([-300, y, 1000], [1, 0, 0], 0.05, 0.5, wingbeat_hz=1e-6) for y in range(-180, 181, 60)
    ]
    assert [flight.wingbeat_hz for flight in find_point_flights(gliders, rng)] == [None] * 7


@pytest.mark.parametrize("second_velocity", [[-1, 0, 0], [0, -0.6, 0], [0.9, 0.3, 0], [0.5, 0, 0]])
def test_crossing_insects_keep_identities(rng, second_velocity):
    first = create_straight_flight([-300, 0, 1000], [1, 0, 0], 0.1, 0.7, wingbeat_hz=130)
    second = create_straight_flight(
        np.array([0, 0, 1000]) - 350 * np.array(second_velocity), second_velocity, 0.05, 0.6, wingbeat_hz=210
    )
    flights = find_point_flights([first, second], rng)
    found = [(flight.wingbeat_hz, flight.start_us / 1000, flight.end_us / 1000) for flight in flights]
    assert np.array(found) == pytest.approx(np.array([(210, 50, 650), (130, 100, 800)]), abs=11)


@pytest.mark.parametrize(("later_hz", "count"), [(155, 1), (220, 2)])
def test_turn_during_gap_is_linked_unless_wingbeat_changes(rng, later_hz, count):
    t_s = np.linspace(0, 0.8, 400)
    path_mm = np.column_stack([150 * np.cos(8 * t_s), 150 * np.sin(8 * t_s), 1000 + 0 * t_s])
    parts = [PointInsect(t_s[:150], path_mm[:150], 150), PointInsect(t_s[200:], path_mm[200:], later_hz)]
    assert len(find_point_flights(parts, rng)) == count


def test_sequential_similar_insects_are_not_linked(rng):
    bees = [replace(sample_point_insect(rng, rng.uniform(0.3, 3), 0.5), **BEE) for _ in range(40)]
    assert 38 <= len(find_point_flights(bees, rng)) <= 40


def test_zigzag_path_is_not_reported_as_wingbeat(rng):
    t_s = np.linspace(0, 0.7, 400)
    for zigzag_hz in (3, 3.5, 4):
        path_mm = np.column_stack([800 * t_s - 300, 30 * np.sin(2 * np.pi * zigzag_hz * t_s), 1000 + 0 * t_s])
        (flight,) = find_point_flights([PointInsect(t_s, path_mm, 550, body_mm=5, wing_mm=4)], rng)
        assert flight.wingbeat_hz == pytest.approx(550, rel=0.02)


@pytest.mark.parametrize(("pause_s", "move_mm", "count"), [(0.2, 0, 1), (2, 5, 1), (4, 0, 2), (1, 150, 2)])
def test_flight_is_linked_across_pause(rng, pause_s, move_mm, count):
    t_s = np.linspace(0, 0.4, 100)
    landing = PointInsect(t_s, np.column_stack([-1500 * (0.4 - t_s) ** 2, 0 * t_s, 1000 + 0 * t_s]))
    leaving = PointInsect(
        t_s + 0.4 + pause_s, np.column_stack([move_mm + 600 * t_s**2, -1000 * t_s**2, 1000 + 0 * t_s])
    )
    flights = find_point_flights([landing, leaving], rng, noise_per_s=20_000)
    assert len(flights) == count
    assert flights[-1].end_us - flights[0].start_us == pytest.approx(1e6 * (0.8 + pause_s), abs=15_000)


def test_paused_flight_without_wingbeat_is_reported(rng):
    t_s = np.linspace(0, 0.4, 100)
    path_mm = np.column_stack([1500 * t_s**2, 0 * t_s, 1000 + 0 * t_s])
    halves = [PointInsect(t_s, path_mm[::-1] * [-1, 1, 1], 1e-6), PointInsect(t_s + 2.4, path_mm, 1e-6)]
    (flight,) = find_point_flights(halves, rng)
    assert (flight.start_us, flight.end_us, flight.wingbeat_hz) == pytest.approx((0, 2_800_000, None), abs=15_000)


@pytest.mark.parametrize("wingbeat_hz", [1e-6, 150, 600])
def test_diving_insect_is_not_rain(rng, wingbeat_hz):
    assert (
        len(
            find_point_flights(
                [create_straight_flight([0, -220, 1000], [0.1, 1.5, 0], 0, 0.3, wingbeat_hz=wingbeat_hz)], rng
            )
        )
        == 1
    )


@pytest.mark.parametrize("turn", [0, 1])
def test_rain_is_rejected_in_any_direction(rng, turn):
    rain = render_rain(EventCamera(blur_px=1, threshold=0.15, sensor=Sensor(720, 720)), 1, 40, rng)
    x, y = (rain["x"], rain["y"])[:: 1 - 2 * turn]
    assert len(find_flights(merge_events([make_events(x, y, rain["p"], rain["t"])]))) <= 2 * turn


@pytest.mark.parametrize("is_leaving", [False, True])
def test_occluded_flight_is_extrapolated_to_image_edge(rng, is_leaving):
    large = create_straight_flight(
        [-400, 0, 1000], [0.002, 0, 0], 0, 1, wingbeat_hz=30, body_mm=70, wing_mm=50, events_per_s=3e5
    )
    small = create_straight_flight(
        [173 if is_leaving else -427, 0, 1000], [1 - 2 * is_leaving, 0, 0], 0.2, 0.6, wingbeat_hz=200
    )
    (flight,) = (flight for flight in find_point_flights([large, small], rng) if flight.wingbeat_hz > 100)
    assert (flight.start_us, flight.end_us) == pytest.approx((200_000, 800_000), abs=15_000)
    (alone,) = find_point_flights([PointInsect(small.times_s[30:-30], small.path_mm[30:-30])], rng)
    assert (alone.start_us, alone.end_us) == pytest.approx((290_000, 710_000), abs=15_000)


def test_fast_insects_with_coincident_endpoints_are_not_linked(rng):
    insects = [
        create_straight_flight([-300, 0, 1000], [1.5, 0, 0], 0, 0.2),
        create_straight_flight([0, 0, 1000], [1.5, 0, 0], 0.8, 0.2),
    ]
    assert len(find_point_flights(insects, rng)) == 2


def test_insect_with_invisible_body_is_one_flight():
    for seed in (7, 19, 40, 55):
        rng, camera = np.random.default_rng(seed), EventCamera(kept=0.01)
        insect = replace(sample_insect("dragonfly", rng), speed_m_s=0.3, body_contrast=0.01)
        flier = sample_flier(insect, camera, rng, middle_s=0.2, max_duration_s=0.4, depth_m=(0.4, 0.5), tilt_deg=90)
        assert len(find_flights(record([flier], camera, 0.4, rng))) == 1


@pytest.mark.parametrize("wingbeat_hz", [25, 100, 120, 170, 200])
def test_hovering_insect_is_not_clutter(rng, wingbeat_hz):
    (flight,) = find_point_flights(
        [create_straight_flight([0, 0, 1000], [0.002, 0, 0], 0, 2.5, wingbeat_hz=wingbeat_hz)], rng
    )
    assert flight.end_us - flight.start_us > 2_450_000


@pytest.mark.parametrize("noise_hz", [0.1, 3])
def test_noise_and_hot_pixels_give_no_flight(rng, noise_hz):
    pipeline = create_pipeline()
    assert (
        find_flights(merge_events([EventCamera(noise_hz=noise_hz, hot_pixels=200).generate_noise(1, rng)]), pipeline)
        == []
    )
    assert pipeline.statistics.hot_pixel_event_count > 50_000


def test_hot_pixel_on_path_does_not_affect_wingbeat(rng):
    t_us = np.arange(0, 600_000, 2000).repeat(20)
    hot = make_events(np.full(len(t_us), 640), 360, 1, t_us)
    (flight,) = find_point_flights(
        [create_straight_flight([-20, 0, 1000], [0.1, 0, 0], 0, 0.5, wingbeat_hz=70)], rng, extra_events=[hot]
    )
    assert flight.wingbeat_hz == pytest.approx(70, rel=0.02)


def test_real_noise_gives_no_flight_and_masks_none(real_data, rng):
    noise = join_events(list(read_events(real_data / "events/hd_evt3_triggers.raw")))
    assert find_flights(noise) == []
    insect = create_straight_flight([-300, 0, 1000], [1, 0, 0], 14.5, 0.5, events_per_s=6000)
    (tracked,) = find_flights(merge_events([noise, render_point_insect(insect, rng)]))
    assert tracked.flight.wingbeat_hz == pytest.approx(120, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("clutter", ["plants", "rain", 100, 120])
def test_clutter_gives_no_flight_and_masks_none(clutter, seed):
    rng, camera = np.random.default_rng([12, seed]), EventCamera(kept=0.5)
    if clutter == "plants":
        parts = [render_plant(camera, 2, rng) for _ in range(2)]
    else:
        parts = [render_rain(camera, 2, 20, rng) if clutter == "rain" else render_lamp(camera, 2, clutter, rng)]
    flier = sample_flier(sample_insect("honey bee", rng), camera, rng, middle_s=1.4)
    score = TrackingScore()
    score += score_flights(
        [flier],
        camera,
        find_flights(merge_events([*parts, camera.generate_noise(2, rng), render_flier(flier, camera, rng)])),
    )
    assert (len(score.matches), score.false_tracks) == (1, [])


@pytest.mark.parametrize("clutter", [render_point_plants, render_point_rain, render_point_lamp])
def test_point_clutter_gives_no_flight(clutter):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        assert find_flights(merge_events([generate_uniform_noise(2, 50_000, rng), *clutter(2, rng)])) == []


@pytest.mark.parametrize("flicker_hz", [100, 120])
def test_lamp_at_second_harmonic_gives_no_flight(rng, flicker_hz):
    t_us = np.arange(3 * flicker_hz).repeat(300) * 5e5 / flicker_hz
    x, y, p = (rng.integers(*span, len(t_us)) for span in ((300, 340), (300, 340), (0, 2)))
    assert find_flights(merge_events([make_events(x, y, p, t_us + rng.normal(0, 500, len(t_us)))])) == []


def test_fluttering_leaf_among_plants_gives_no_flight(rng):
    leaf = create_straight_flight([0, -150, 1000], [0.002, 0, 0], 0, 2, wingbeat_hz=9)
    assert find_point_flights([leaf], rng, extra_events=[render_plant(EventCamera(), 2.1, rng)]) == []


@pytest.mark.parametrize("flicker_hz", [100, 120])
@pytest.mark.parametrize("width", [300, 1280])
def test_flickering_wall_gives_no_flight_and_masks_none(rng, flicker_hz, width):
    t_s = rng.uniform(0, 1.2, 1500 * width)
    wave = np.sin(2 * np.pi * flicker_hz * t_s)
    wall = make_events(rng.integers(width, size=len(t_s)), rng.integers(720, size=len(t_s)), wave > 0, t_s * 1e6)
    insect = create_straight_flight([-100, 0, 1000], [0.8, 0, 0], 0.5, 0.5, wingbeat_hz=45, events_per_s=40_000)
    (flight,) = find_point_flights([insect], rng, extra_events=[wall[rng.random(len(t_s)) < wave**2]])
    assert flight.wingbeat_hz == pytest.approx(45, rel=0.03)


def test_result_is_independent_of_chunk_boundaries(rng):
    camera = EventCamera(kept=0.1)
    events = record(random_swarm(5, camera, rng), camera, 1.2, rng)
    whole, cut = (
        [tracked.flight for tracked in find_flights(events, chunk_count=chunk_count)] for chunk_count in (1, 997)
    )
    assert whole == cut
    assert len({flight.id for flight in whole}) == 5


def test_classifier_receives_densest_complete_segments(rng):
    def classifier(flight, segments):
        assert [np.ptp(segment.events["t"]) // 10_000 for segment in segments] == [9, 9, 9]
        assert sorted(segment.events["t"].min() // 100_000 for segment in segments) == [21, 22, 23]
        return replace_fields(flight, group="moth")

    insect = create_straight_flight([-350, 0, 1000], [0.2, 0, 0], 0, 3.5)
    brighter = create_straight_flight([70, 0, 1000], [0.2, 0, 0], 2.1, 0.3)
    assert [flight.group for flight in find_point_flights([insect, brighter], rng, classifier=classifier)] == ["moth"]


def test_burst_is_shed_and_counted_in_bounded_memory(rng):
    pipeline, burst = create_pipeline(max_events_per_s=1_000_000), generate_uniform_noise(1e-6, 1e11, rng)
    tracemalloc.start()
    for _ in range(100):
        pipeline.update(burst.copy())
    pipeline.finish()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6
    assert 9_900_000 <= pipeline.statistics.shed_event_count < pipeline.statistics.event_count == 10_000_000
    assert "shed" in pipeline.statistics.format_warnings()[0]


def test_long_track_is_truncated_in_bounded_memory(rng):
    pipeline, traced_bytes = create_pipeline(), []
    second = merge_events(
        [render_point_insect(create_straight_flight([0, 0, 1000], [1e-4, 0, 0], 0, 1, wingbeat_hz=150), rng)]
    )
    tracemalloc.start()
    for _ in range(50):
        assert pipeline.update(second.copy()) == []
        second["t"] += 1_000_000
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert traced_bytes[-1] < traced_bytes[35] + 20_000
    (tracked,) = pipeline.finish()
    assert (tracked.flight.end_us, round(tracked.flight.wingbeat_hz)) == (50_000_000, 150)
    assert pipeline.statistics.truncated_track_count == 1


def test_clock_jump_loses_no_flight(rng):
    first = merge_events([render_point_insect(create_straight_flight([-300, 0, 1000], [1, 0, 0], 9, 0.4), rng)])
    second = merge_events([render_point_insect(create_straight_flight([-300, 0, 1000], [1, 0, 0], 1, 0.4), rng)])
    pipeline = create_pipeline()
    flights = find_flights(join_events([first, make_events([1], [1], [1], [2**50]), second]), pipeline)
    assert [tracked.flight.start_us for tracked in flights] == [9_000_000, 1_000_000]
    assert pipeline.statistics.clock_jump_count == 1


def test_lone_fluttering_leaf_gives_no_flight():
    for seed in range(8):
        assert find_flights(merge_events([render_leaf(EventCamera(), 1.5, np.random.default_rng([14, seed]))])) == []


@pytest.mark.parametrize(
    ("step_us", "wingbeat_hz", "expected_hz"),
    [(250, 600, 600), (1000, 190, 190), (1000, 600, None), (3000, 190, None), (10_000, 186, None)],
)
def test_wingbeat_is_true_or_empty_with_coarse_timestamps(rng, step_us, wingbeat_hz, expected_hz):
    insect = create_straight_flight([-300, 0, 1000], [1, 0, 0], 0, 0.5, wingbeat_hz=wingbeat_hz)
    events, pipeline = merge_events([render_point_insect(insect, rng)]), create_pipeline()
    events["t"] -= events["t"] % step_us
    (tracked,) = find_flights(events, pipeline)
    assert tracked.flight.wingbeat_hz == (expected_hz and pytest.approx(expected_hz, rel=0.02))
    assert any(f"{step_us:,} µs" in text for text in pipeline.statistics.format_warnings()) == (step_us > 250)


@pytest.mark.parametrize("flicker_hz", [100, 120, 310])
def test_scene_flicker_on_insect_is_not_its_wingbeat(rng, flicker_hz):
    insect = create_straight_flight([-300, 0, 1000], [1, 0, 0], 0.1, 0.5, wingbeat_hz=173, events_per_s=40_000)
    events = merge_events([render_point_insect(insect, rng), generate_uniform_noise(0.7, 100_000, rng)])
    wave = np.sin(2e-6 * np.pi * flicker_hz * events["t"])
    events["p"] = np.where(rng.random(len(events)) < 0.4, wave > 0, events["p"])
    (tracked,) = find_flights(events[rng.random(len(events)) < 0.6 + 0.4 * wave])
    assert tracked.flight.wingbeat_hz == pytest.approx(173, rel=0.02)


def test_two_small_insects_that_start_in_one_cluster_are_two_flights(rng):
    insects = [
        create_straight_flight([-200, y, 1000], [0.6, 0, 0], 0, 0.6, wingbeat_hz=hz, body_mm=4, wing_mm=3)
        for y, hz in ((0, 400), (18, 550))
    ]
    assert sorted(flight.wingbeat_hz for flight in find_point_flights(insects, rng)) == pytest.approx(
        [400, 550], rel=0.02
    )
