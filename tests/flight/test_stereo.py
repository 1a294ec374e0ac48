import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from mothlab.datasets.point_insects import (
    PointInsect,
    create_straight_flight,
    generate_uniform_noise,
    render_point_insect,
)
from mothtrap.cli import main
from mothtrap.config.events import EventSettings
from mothtrap.events.calibration import Calibration, Lens, write_calibration
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.kernels.events import Sensor
from mothtrap.simulation.event_camera import EventCamera, compute_calibration, sample_right_camera
from mothtrap.simulation.flights import merge_events, record, sample_flier
from mothtrap.simulation.insects import sample_insect
from mothtrap.simulation.raw_files import create_raw_header, encode_evt3, write_raw

HD = Sensor(1280, 720)


def create_rig(right_at_mm=(60, 0, 0), turn=(0, 0, 0), k1=0.0):
    rotation = cv2.Rodrigues(np.array(turn, float))[0]
    left = Lens(np.array([[1500, 0, 630], [0, 1500, 370], [0, 0, 1.0]]), np.array([k1, 0.05, 0.001, 0, 0]))
    right = Lens(np.array([[1440, 0, 660], [0, 1445, 350], [0, 0, 1.0]]), np.array([k1 * 0.8, 0, 0, -0.001, 0]))
    return Calibration(HD, left, right, rotation, -rotation @ right_at_mm)


def render_stereo(insects, calibration):
    rng = np.random.default_rng(8)
    return [
        merge_events(
            [
                generate_uniform_noise(1.3, 60_000, rng),
                *(render_point_insect(one, rng, calibration, right) for one in insects),
            ]
        )
        for right in (False, True)
    ]


def find_stereo_flights(streams, calibration):
    pipeline = FlightPipeline(EventSettings(), HD, trap="t", stream="s", calibration=calibration)
    return sorted(pipeline.update(*streams) + pipeline.finish(), key=lambda tracked: tracked.flight.start_us)


RIGS = {
    "parallel": create_rig(),
    "turned in, with wide lenses": create_rig((150, 5, 10), (0.03, 0.17, 0.05), k1=-0.3),
    "one above the other": create_rig((0, 70, 0), (-0.05, 0, 0)),
    "right on the left": create_rig((-60, 0, 0)),
    "one upside down": create_rig(turn=(0, 0, np.pi)),
}


@pytest.mark.parametrize("name", RIGS)
@pytest.mark.parametrize(("depth_mm", "events_per_s"), [(450, 40_000), (1400, 7000)])
def test_speed_and_size_are_correct_for_each_rig(name, depth_mm, events_per_s):
    velocity = np.array([0.8, 0.2, 0.35]) * depth_mm / 1000
    insect = create_straight_flight([-0.12 * depth_mm, 0, depth_mm], velocity, 0.1, 0.45, events_per_s=events_per_s)
    (tracked,) = find_stereo_flights(render_stereo([insect], RIGS[name]), RIGS[name])
    assert tracked.flight.speed_m_s == pytest.approx(np.linalg.norm(velocity), rel=0.04)
    assert tracked.flight.size_mm == pytest.approx(14, rel=0.15)
    assert tracked.segments[0].depth_m == pytest.approx(depth_mm / 1000 + 0.05 * velocity[2], rel=0.03)


def test_insects_on_same_rows_get_separate_depths():
    near = create_straight_flight([-150, 0, 600], [0.5, 0, 0], 0.1, 0.5, wingbeat_hz=140)
    far = create_straight_flight([400, 0, 1300], [-1.2, 0, 0], 0.15, 0.5, wingbeat_hz=200)
    speeds = [
        tracked.flight.speed_m_s
        for tracked in find_stereo_flights(render_stereo([near, far], create_rig()), create_rig())
    ]
    assert speeds == pytest.approx([0.5, 1.2], rel=0.04)


def test_hovering_insect_has_near_zero_speed():
    (tracked,) = find_stereo_flights(
        render_stereo([create_straight_flight([0, 0, 1000], [0.005, 0, 0], 0, 1.2, wingbeat_hz=40)], create_rig()),
        create_rig(),
    )
    assert tracked.flight.speed_m_s < 0.03
    assert tracked.flight.size_mm == pytest.approx(14, rel=0.3)


@pytest.mark.parametrize("radius_mm", [60, 150])
@pytest.mark.parametrize("plane", [(0, 1), (0, 2)])
def test_looping_flight_has_correct_speed(radius_mm, plane):
    t_s = np.linspace(0, 1.2, 500)
    path_mm = np.tile([0.0, 0, 900], (500, 1))
    path_mm[:, plane] += radius_mm * np.column_stack([np.cos(800 / radius_mm * t_s), np.sin(800 / radius_mm * t_s)])
    (tracked,) = find_stereo_flights(
        render_stereo([PointInsect(t_s, path_mm, events_per_s=30_000)], create_rig()), create_rig()
    )
    assert tracked.flight.speed_m_s == pytest.approx(0.8, rel=0.07)


def test_insect_absent_from_right_camera_has_no_speed_or_size():
    left, _ = render_stereo([create_straight_flight([-200, 0, 1000], [1, 0, 0], 0.1, 0.4)], create_rig())
    (tracked,) = find_stereo_flights([left, render_stereo([], create_rig())[1]], create_rig())
    assert (tracked.flight.speed_m_s, tracked.flight.size_mm, round(tracked.flight.wingbeat_hz)) == (None, None, 120)


@pytest.mark.parametrize("group", ["honey bee", "wasp", "dragonfly", "butterfly"])
def test_speed_and_size_are_correct_at_each_camera_tilt(group):
    rng, left = np.random.default_rng(21), EventCamera(kept=0.4, distortion=(-0.15, 0.05, 0, 0, 0))
    right, errors = sample_right_camera(left, rng), []
    for tilt_deg in (0, 45, 90):
        insect = sample_insect(group, rng)
        flier = sample_flier(insect, left, rng, middle_s=0.2, max_duration_s=0.4, depth_m=(0.7, 1.4), tilt_deg=tilt_deg)
        (tracked,) = find_stereo_flights(
            [record([flier], camera, 0.4, rng) for camera in (left, right)], compute_calibration(left, right)
        )
        errors.append([tracked.flight.speed_m_s / insect.speed_m_s - 1, tracked.flight.size_mm / insect.body_mm - 1])
    assert (np.median(np.abs(errors), axis=0) < [0.02, 0.15]).all()


@pytest.fixture
def pair_directory(tmp_path, monkeypatch):
    """A pair whose files start on opposite sides of an EVT3 time wrap."""
    left, right = render_stereo([create_straight_flight([-200, 0, 1000], [1, 0, 0], 0.3, 0.4)], create_rig())
    left["t"] += 2**24 - 50_000
    right["t"] += 2**24 - 50_000
    (tmp_path / "left.raw").write_bytes(b"% date 2026-07-01 23:00:00\n" + create_raw_header(HD) + encode_evt3(left))
    write_raw(tmp_path / "right.raw", right[right["t"] > 2**24], HD)
    write_calibration(tmp_path / "stereo.yaml", create_rig())
    write_calibration(tmp_path / "vga.yaml", replace(create_rig(), sensor=Sensor(640, 480)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_process(arguments):
    return CliRunner().invoke(main, ["process", *arguments.split(), "--out", "out"])


def test_process_writes_csv_and_plot_idempotently(pair_directory):
    arguments = "left.raw --right right.raw --calibration stereo.yaml --timezone Europe/Berlin"
    assert run_process(arguments).exit_code == 0
    table = (pair_directory / "out/flights.csv").read_text()
    (row,) = csv.DictReader(table.splitlines())
    numbers = [float(row[name]) for name in ("wingbeat_hz", "speed_m_s", "size_mm")]
    assert numbers == pytest.approx([120, 1, 14], rel=0.15)
    assert int(row["start_us"]) == pytest.approx(2**24 + 250_000, abs=6000)
    assert (row["night"], row["start"][:19], row["start"][-6:]) == ("2026-07-01", "2026-07-01T23:00:00", "+02:00")
    image = cv2.imread(str(pair_directory / "out/flights-left.png"))
    assert image[370, 600].max() > 150 > image[100, 600].max()
    assert run_process(arguments).exit_code == 0
    assert (pair_directory / "out/flights.csv").read_text() == table


def test_csv_keeps_flights_of_earlier_recording(pair_directory):
    assert run_process("left.raw").exit_code == run_process("right.raw").exit_code == 0
    rows = csv.DictReader((pair_directory / "out/flights.csv").read_text().splitlines())
    assert [row["file"] for row in rows] == ["left.raw", "right.raw"]


def test_process_warns_of_swapped_cameras(pair_directory):
    result = run_process("right.raw --right left.raw --calibration stereo.yaml")
    assert "swapped" in result.output
    assert next(csv.DictReader((pair_directory / "out/flights.csv").read_text().splitlines()))["speed_m_s"] == ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("left.raw --right right.raw", "--calibration"),
        ("left.raw --right left.raw --calibration stereo.yaml", "left"),
        ("left.raw --right right.raw --calibration vga.yaml", "640x480"),
        ("left.raw --right stereo.yaml --calibration stereo.yaml", "stereo.yaml is not an event recording"),
    ],
)
def test_process_rejects_invalid_pair(pair_directory, arguments, cause):
    result = run_process(arguments)
    assert result.exit_code != 0
    assert cause in result.output


def test_process_rejects_unsorted_events(pair_directory):
    rows = np.random.default_rng(0).integers([1280, 720, 10**7, 2], size=(5000, 4))
    np.savetxt(pair_directory / "shuffled.csv", rows, "%d", ",", header="x,y,t,p", comments="")
    result = run_process("shuffled.csv")
    assert result.exit_code == 1
    assert "shuffled.csv is damaged, or must be sorted by time" in result.output


@pytest.mark.parametrize(
    ("sensor", "origin_us", "polarity", "tick_us"),
    [(Sensor(320, 320), 0, 1, 1), (Sensor(640, 480), 1_700_000_000_000_000, 0, 100), (HD, 2**34 - 300_000, None, 1000)],
)
def test_sensor_size_clock_origin_and_single_polarity_are_supported(sensor, origin_us, polarity, tick_us):
    rng, left = np.random.default_rng(4), EventCamera(sensor=sensor, focal_px=1.2 * sensor.width, kept=0.6)
    right, insect = sample_right_camera(left, rng), replace(sample_insect("bumble bee", rng), speed_m_s=0.8)
    flier = sample_flier(insect, left, rng, middle_s=0.3, max_duration_s=0.4, depth_m=(0.5, 0.7))
    streams = [record([flier], camera, 0.6, rng) for camera in (left, right)]
    for events in streams:
        events["t"] = events["t"] // tick_us * tick_us + origin_us
    pipeline = FlightPipeline(
        EventSettings(), sensor, trap="t", stream="s", calibration=compute_calibration(left, right)
    )
    (tracked,) = (
        pipeline.update(*(e if polarity is None else e[e["p"] == polarity] for e in streams)) + pipeline.finish()
    )
    assert (tracked.flight.wingbeat_hz, tracked.flight.speed_m_s) == pytest.approx((insect.wingbeat_hz, 0.8), rel=0.03)
    assert tracked.flight.size_mm == pytest.approx(insect.body_mm, rel=0.25)
