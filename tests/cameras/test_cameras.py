import sys

import cv2
import numpy as np
import pytest

from mothtrap.cameras import usb as usb_camera
from mothtrap.cameras.factory import open_camera
from mothtrap.cameras.image_quality import measure_image_quality
from mothtrap.config.station import CameraSettings
from mothtrap.errors import MothtrapError
from mothtrap.frames import Box
from mothtrap.io.images import read_image
from mothtrap.io.resize import downscale_for_detection
from tests.support.station import NOON
from tests.support.station_cameras import LIBCAMERA, FakeWebcam, create_picamera2_module

SIZE = {"width_px": 1000, "height_px": 600}  # neither stream is a whole number of strides wide
MOTH_COLOUR, MOTH = (170, 70, 30), Box(800, 100, 100, 100)


def draw_sheet(with_moth=True):
    scene = np.full((600, 1000, 3), 200, np.uint8)
    scene[100:200, 800:900] = MOTH_COLOUR if with_moth else 200
    return scene


def shows_moth(frame):
    centre = frame.small[round(frame.small.shape[0] * 0.25), round(frame.small.shape[1] * 0.85)]
    return np.allclose(centre, MOTH_COLOUR, atol=20)


@pytest.fixture
def open_pi(monkeypatch):
    def open_pi(settings=None, **quirks):
        module = create_picamera2_module(draw_sheet(), **quirks)
        monkeypatch.setitem(sys.modules, "picamera2", module)
        monkeypatch.setitem(sys.modules, "libcamera", LIBCAMERA)
        return open_camera(CameraSettings(**SIZE | (settings or {}))), module.opened[0]

    return open_pi


@pytest.fixture
def open_usb(monkeypatch):
    def open_usb(settings=None, **quirks):
        webcam = FakeWebcam(draw_sheet(), **quirks)
        monkeypatch.setattr(cv2, "VideoCapture", lambda path, backend: webcam)
        return open_camera(CameraSettings(kind="usb", device="stand-in", **SIZE | (settings or {}))), webcam

    return open_usb


def test_pi_frames_are_unpadded_rgb_and_main_stream_is_mapped_lazily(open_pi):
    camera, pi = open_pi()
    with camera.capture("1", NOON) as frame:
        assert (frame.small.shape, frame.small.flags.c_contiguous) == ((288, 480, 3), True)
        assert shows_moth(frame)
        assert np.allclose(frame.small[:, -1], 200, atol=2)
        assert pi.mapped == ["lores"]
        assert (frame.crop(MOTH) == MOTH_COLOUR).all()


def test_pi_requests_are_released_after_exception_and_frames_are_fresh(open_pi):
    camera, pi = open_pi()
    for _ in range(3):
        with pytest.raises(ZeroDivisionError), camera.capture("1", NOON):
            _ = 1 / 0
    pi.set_scene(draw_sheet(with_moth=False))
    with camera.capture("2", NOON) as frame:
        assert not shows_moth(frame)


def test_pi_conversion_cache_ignores_noise_but_not_accumulated_drift(open_pi):
    camera, pi = open_pi()
    images = []
    for offset in range(0, 12, 2):
        pi.set_scene(draw_sheet() - offset)
        with camera.capture("1", NOON) as frame:
            images.append(frame.small)
    assert images[1] is images[0]
    assert np.allclose(images[-1][0, 0], 190, atol=6)


def test_pi_controls_are_locked_before_first_frame(open_pi):
    _, pi = open_pi({"distance_mm": 250})
    locked = {"ExposureTime": 9000, "AnalogueGain": 1.5, "AwbEnable": False, "ColourGains": (2.0, 1.6)}
    assert pi.controls.items() >= (locked | {"AfMode": 0, "LensPosition": 4.0}).items()


def test_pi_autofocus_runs_once_and_skips_fixed_lens(open_pi):
    for has_lens, position in ((True, 3.6), (False, None)):
        _, pi = open_pi({"exposure_ms": 10}, has_lens=has_lens)
        pi.drop_frames(5)
        assert (pi.controls.get("LensPosition"), pi.controls["ExposureTime"]) == (position, 10_000)


def test_pi_capture_timeout_raises_and_camera_closes(open_pi):
    camera, pi = open_pi()
    pi.hangs = True
    with pytest.raises(MothtrapError, match="Check its cable"), camera.capture("1", NOON):
        pass
    camera.close()
    assert pi.is_closed


def test_pi_camera_selection_skips_usb_devices(open_pi):
    assert open_pi(cameras=("/base/scb/pcie@7d500000/usb@0,0-1:1.0-046d:085e", "/base/i2c/imx708@1a"))[1].number == 1
    with pytest.raises(MothtrapError, match="Found no Pi camera"):
        open_pi(cameras=())


def test_pi_busy_camera_and_exhausted_buffer_memory_are_explained(open_pi):
    with pytest.raises(MothtrapError, match=r"resource busy\. Another program is using it"):
        open_pi(is_busy=True)
    with pytest.raises(MothtrapError, match="1000x600 buffers do not fit in CMA memory"):
        open_pi(cma_mb=2)


def test_pi_64_megapixel_frames_fit_in_cma_memory(open_pi):
    camera, _ = open_pi({"width_px": 9152, "height_px": 6944}, sensor_px=(9152, 6944))
    with camera.capture("1", NOON) as frame:
        assert frame.width_px == 9152


def test_usb_focus_is_set_after_autofocus_is_off(open_usb):
    assert open_usb({"usb_focus": 35})[1].settings[cv2.CAP_PROP_FOCUS] == 35


def test_usb_capture_discards_stale_buffer(open_usb):
    camera, webcam = open_usb()
    webcam.fill_buffers()
    webcam.scene = draw_sheet(with_moth=False)
    with camera.capture("1", NOON) as frame:
        assert not shows_moth(frame)


def test_usb_exposure_is_metered_and_locked(open_usb):
    camera, webcam = open_usb()
    with camera.capture("1", NOON) as frame:
        assert shows_moth(frame)
        assert np.allclose(frame.crop(MOTH)[50, 50], MOTH_COLOUR, atol=20)
    modes = (cv2.CAP_PROP_AUTO_EXPOSURE, cv2.CAP_PROP_AUTO_WB, cv2.CAP_PROP_AUTOFOCUS)
    assert [webcam.settings[mode] for mode in modes] == [1, 0, 0]
    assert open_usb({"exposure_ms": 8.33})[1].settings[cv2.CAP_PROP_EXPOSURE] == 83


def test_usb_truncated_frames_are_skipped_up_to_retry_limit(open_usb):
    camera, webcam = open_usb()
    webcam.truncated_frame_count = 2
    with camera.capture("1", NOON) as frame:
        assert frame.small[-1].min() > 170
    webcam.truncated_frame_count = 9
    with pytest.raises(MothtrapError, match="corrupt frames"), camera.capture("2", NOON):
        pass


def test_usb_errors_name_their_cause(open_usb, monkeypatch, tmp_path):
    with pytest.raises(MothtrapError, match=r"gives 640x480, not 1000x600\. Use a USB 3"):
        open_usb(max_size_px=(640, 480))
    with pytest.raises(MothtrapError, match="no MJPEG"):
        open_usb(has_mjpeg=False)
    camera, webcam = open_usb()
    webcam.is_plugged_in = False
    with pytest.raises(MothtrapError, match="still plugged in"), camera.capture("1", NOON):
        pass
    monkeypatch.setattr(usb_camera, "DEVICES_BY_ID", tmp_path)
    with pytest.raises(MothtrapError, match="Found no USB camera"):
        open_camera(CameraSettings(kind="usb"))


def test_image_quality_detects_dark_overexposed_and_blurred_images():
    small = downscale_for_detection(draw_sheet())
    assert measure_image_quality(small).error_message is None
    assert measure_image_quality(downscale_for_detection(draw_sheet(with_moth=False))) == (200, None)
    assert "dark" in measure_image_quality(small // 10).error_message
    assert "overexposed" in measure_image_quality(cv2.add(small, small)).error_message
    assert "clean the lens" in measure_image_quality(cv2.GaussianBlur(small, (0, 0), 3)).error_message


def test_real_frames_are_classified_as_blurred_only_after_gaussian_blur(real_data):
    for path in sorted((real_data / "frames" / "ami-singles").glob("*.jpg"))[:4]:
        small = downscale_for_detection(read_image(path))
        assert measure_image_quality(small).error_message is None
        assert measure_image_quality(cv2.GaussianBlur(small, (0, 0), 3)).is_blurred
