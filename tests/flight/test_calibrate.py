import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from mothlab.cli import main
from mothtrap.errors import InputError
from mothtrap.events.calibration import read_calibration, write_calibration
from mothtrap.kernels.events import Sensor, make_events
from mothtrap.simulation.event_camera import EventCamera, compute_calibration
from mothtrap.simulation.flights import merge_events
from mothtrap.simulation.raw_files import write_raw

SENSOR = Sensor(480, 360)
LEFT = EventCamera(sensor=SENSOR, focal_px=600, noise_hz=0.2)
RIGHT = EventCamera(sensor=SENSOR, focal_px=610, turn_rad=(0.01, 0.1, 0.02), shift_mm=np.array([-60.0, 1, 4]), seed=1)
SQUARE_MM, TEXELS = 25, 40
BOARD = np.pad(np.kron(np.indices((5, 6)).sum(0) % 2, np.ones((TEXELS, TEXELS))), TEXELS, constant_values=1).astype(
    "f4"
)


def project_board(camera, turn, centre_mm, background):
    half = np.array(BOARD.shape[::-1]) / 2
    texels = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half
    corners_mm = np.column_stack([texels * SQUARE_MM / TEXELS, np.zeros(4)]) @ cv2.Rodrigues(turn)[0].T + centre_mm
    warp = cv2.getPerspectiveTransform((texels + half - 0.5).astype("f4"), camera.project(corners_mm)[0].astype("f4"))
    return cv2.warpPerspective(BOARD, warp, SENSOR, borderValue=background) > 0.5


def render_board(camera, is_blinking, pose_count, tilt):
    rng, parts = np.random.default_rng(3), []
    for pose in range(pose_count):
        turn, centre = rng.uniform(-tilt, tilt, 3), np.array([10, 0, 480]) + rng.uniform(-40, 40, 3)
        if is_blinking:
            lit = project_board(camera, turn, centre, 0)
            frames = [lit & (step % 2 == 1) for step in range(4)]
        else:
            frames = [
                project_board(camera, turn, centre + np.array([2, 0.7, 0]) * (step - 29), 1) for step in range(30)
            ]
        for step in range(1, len(frames)):
            y, x = np.nonzero(frames[step] != frames[step - 1])
            t_us = 600_000 * pose + 190_000 * step // len(frames)
            parts.append(make_events(x, y, frames[step][y, x], np.full(len(x), t_us)))
    return merge_events([*parts, camera.generate_noise(0.6 * pose_count, rng)])


def run_calibrate(directory, is_blinking=True, pose_count=9, tilt=0.5, corners="5x4"):
    for name, camera in (("left.raw", LEFT), ("right.raw", RIGHT)):
        write_raw(directory / name, render_board(camera, is_blinking, pose_count, tilt), SENSOR)
    files = [directory / "left.raw", directory / "right.raw", "--out", directory / "stereo.yaml"]
    return CliRunner().invoke(main, ["calibrate", *map(str, files), "--corners", corners, "--square-mm", "25"])


@pytest.mark.parametrize("is_blinking", [True, False])
def test_calibrate_recovers_rig_from_blinking_or_moving_board(tmp_path, is_blinking):
    result = run_calibrate(tmp_path, is_blinking)
    assert result.exit_code == 0, result.output
    actual, expected = read_calibration(tmp_path / "stereo.yaml"), compute_calibration(LEFT, RIGHT)
    assert np.linalg.norm(actual.translation_mm) == pytest.approx(np.linalg.norm(expected.translation_mm), rel=0.02)
    assert actual.left.matrix[0, 0] == pytest.approx(600, rel=0.02)
    assert actual.rotation == pytest.approx(expected.rotation, abs=0.02)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"pose_count": 2}, "only 2 poses"),
        ({"tilt": 0.001, "pose_count": 10}, "Tilt"),
        ({"corners": "4x4", "pose_count": 1}, "one way"),
    ],
)
def test_calibrate_writes_nothing_from_inadequate_poses(tmp_path, change, expected_message):
    result = run_calibrate(tmp_path, **change)
    assert result.exit_code == 1
    assert expected_message in result.output
    assert not (tmp_path / "stereo.yaml").exists()


@pytest.mark.parametrize("name", ["stereo.yaml", "stereo.xml", "stereo.json"])
def test_calibration_round_trips_with_bom_and_crlf(tmp_path, name):
    path, expected = tmp_path / name, compute_calibration(LEFT, RIGHT)
    write_calibration(path, expected)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    actual = read_calibration(path)
    assert actual.sensor == SENSOR
    assert actual.rotation == pytest.approx(expected.rotation)
    assert actual.right.matrix == pytest.approx(expected.right.matrix)
    assert actual.translation_mm == pytest.approx(expected.translation_mm)


MINIMAL_YAML = """%YAML:1.0
---
K1: [600, 0, 240, 0, 600, 180, 0, 0, 1]
D1: [0, 0, 0, 0]
K2: [600, 0, 240, 0, 600, 180, 0, 0, 1]
D2: [0, 0, 0, 0]
R: [1, 0, 0, 0, 1, 0, 0, 0, 1]
T: [-50, 0, 0]
width: 480
height: 360
"""


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("-50", "-0.05", "millimetres"),
        ("K2", "K3", "K2 is missing"),
        ("R: [1", "R: [2", "not a rotation"),
        ("[-50, 0, 0]", "[0, 0, 50]", "side by side"),
        ("[-50, 0, 0]", "[-50, 0]", "T must have 3"),
        ("480", "0", "width and height"),
        (MINIMAL_YAML, "", "stereo calibration"),
        ("D1: [", "D1 [[", "cannot parse"),
    ],
)
def test_invalid_calibration_error_names_cause(tmp_path, old, new, expected_message):
    path = tmp_path / "stereo.yaml"
    path.write_text(MINIMAL_YAML)
    assert read_calibration(path).translation_mm.tolist() == [-50, 0, 0]
    path.write_text(MINIMAL_YAML.replace(old, new))
    with pytest.raises(InputError, match=expected_message):
        read_calibration(path)
