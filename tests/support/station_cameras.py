"""Stand-ins for Picamera2 0.3 on a Pi 4 and for OpenCV's V4L2 back end, with the quirks found in their source."""

import errno
import math
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace

import cv2
import numpy as np
import simplejpeg

LIBCAMERA = SimpleNamespace(
    ColorSpace=SimpleNamespace(Smpte170m=lambda: "limited range"),
    controls=SimpleNamespace(AfModeEnum=SimpleNamespace(Manual=0)),
)
_CONTROL_DELAY_FRAMES = 4
_UNOPENED = cv2.VideoCapture()


def create_picamera2_module(
    scene,
    *,
    has_lens=True,
    is_busy=False,
    sensor_px=(4608, 2592),
    cma_mb=512,
    cameras=("/base/soc/i2c0mux/i2c@1/imx708@1a",),
):
    """Return a fake `picamera2` module, whose `opened` attribute lists the cameras created."""

    class Picamera2(FakePicamera2):
        @staticmethod
        def global_camera_info():
            return [{"Id": path, "Model": path.rpartition("/")[2].partition("@")[0]} for path in cameras]

        def __init__(self, number):
            if is_busy:
                cause = RuntimeError("Failed to acquire camera: Device or resource busy")
                raise RuntimeError("Camera __init__ sequence did not complete.") from cause
            super().__init__(scene, has_lens)
            self.sensor_resolution, self._cma_mb = sensor_px, cma_mb
            self.number = number
            module.opened.append(self)

    module = SimpleNamespace(Picamera2=Picamera2, MappedArray=_mapped_array, opened=[])
    return module


class FakePicamera2:
    def __init__(self, scene, has_lens):
        self._scene = scene
        names = ["ExposureTime", "AnalogueGain", "AwbEnable", "ColourGains", "FrameDurationLimits"]
        self.camera_controls = dict.fromkeys(names + ["AfMode", "LensPosition"] * has_lens, (0, 15.0, 1))
        self.controls, self._pending_controls = {}, deque([{}] * _CONTROL_DELAY_FRAMES)
        self.hangs = self.is_closed = self._has_pending_job = False
        self.unreleased_count = 0
        self.mapped = []
        self._lens_position = 1.0

    def create_still_configuration(self, main, lores, colour_space="full range", buffer_count=1, queue=True):
        return {"main": main, "lores": lores, "colour": colour_space, "buffer_count": buffer_count, "queue": queue}

    def configure(self, config):
        if not config["lores"]["format"].startswith("YUV"):
            raise RuntimeError("lores stream must be YUV")
        if any(side % 2 for stream in ("main", "lores") for side in config[stream]["size"]):
            raise RuntimeError("width and height should be even")
        # Each buffer has an RGB main stream and a packed 10-bit raw stream.
        if config["buffer_count"] * math.prod(config["main"]["size"]) * (3 + 1.25) > self._cma_mb * 2**20:
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        self._config = config
        self.set_scene(self._scene)
        self._queued_buffers = self._buffers

    def set_scene(self, scene):
        main, lores = (cv2.resize(scene, self._config[name]["size"], interpolation=cv2.INTER_AREA) for name in _STREAMS)
        assert self._config["colour"] == "limited range"
        in_memory = {"BGR888": main, "RGB888": main[..., ::-1]}[self._config["main"]["format"]]
        yuv = cv2.cvtColor(_pad_width(lores, 64), cv2.COLOR_RGB2YUV_I420)
        self._buffers = {"main": _pad_width(in_memory, 32)[:, : main.shape[1]], "lores": yuv}

    def camera_configuration(self):
        return self._config

    def start(self):
        pass

    def set_controls(self, controls):
        if unknown := set(controls) - set(self.camera_controls):
            raise RuntimeError(f"Control {unknown} is not advertised by libcamera")
        self._pending_controls[-1] = self._pending_controls[-1] | controls

    def drop_frames(self, count, wait=None):
        for _ in range(count):
            self._advance_frame(wait)

    def autofocus_cycle(self, wait=None):
        self._advance_frame(wait)
        self._lens_position = 3.6
        return True

    def capture_metadata(self, wait=None):
        self._advance_frame(wait)
        metered = {"ExposureTime": 9000, "AnalogueGain": 1.5, "ColourGains": (2.0, 1.6)}
        return metered | {"LensPosition": self._lens_position} | self.controls

    @contextmanager
    def captured_request(self, wait=None, flush=None):
        self._advance_frame(wait)
        buffers = self._queued_buffers if self._config["queue"] and not flush else self._buffers
        request, self._queued_buffers = SimpleNamespace(camera=self, buffers=buffers, is_released=False), self._buffers
        self.unreleased_count += 1
        try:
            yield request
        finally:
            self.unreleased_count -= 1
            request.is_released = True

    def cancel_all_and_flush(self):
        self._has_pending_job = False

    def close(self):
        assert not self._has_pending_job, "close() would wait for ever behind the job that timed out"
        self.is_closed = True

    def _advance_frame(self, wait):
        if self.hangs or self.unreleased_count >= self._config["buffer_count"]:
            assert wait, "this would wait for ever"
            self._has_pending_job = True
            raise TimeoutError
        self.controls |= self._pending_controls.popleft()
        self._pending_controls.append({})


_STREAMS = ("main", "lores")


@contextmanager
def _mapped_array(request, stream, write=True):
    assert not request.is_released
    assert not write, "mapping for writing costs a cache flush"
    request.camera.mapped.append(stream)
    yield SimpleNamespace(array=request.buffers[stream])


def _pad_width(image, multiple):
    return np.pad(image, ((0, 0), (0, -image.shape[1] % multiple), (0, 0)))


class FakeWebcam:
    """A fake `cv2.VideoCapture`. Like many webcams, it resets its exposure when set to manual."""

    def __init__(self, scene, max_size_px=(3840, 2160), has_mjpeg=True):
        self.scene, self._max_size_px, self._has_mjpeg = scene, max_size_px, has_mjpeg
        self.settings = {cv2.CAP_PROP_BUFFERSIZE: 4, cv2.CAP_PROP_CONVERT_RGB: 1, cv2.CAP_PROP_FOURCC: 0}
        self.is_plugged_in, self.is_released, self.truncated_frame_count = True, False, 0
        self._queue = deque()

    def isOpened(self):  # noqa: N802 - the OpenCV method name
        return self.is_plugged_in

    def set(self, setting, value):
        _UNOPENED.set(setting, value)  # OpenCV is stricter about types than Python: a bool is no number
        limits = dict(zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), self._max_size_px, strict=True))
        is_automatic = self.settings.get(cv2.CAP_PROP_AUTO_EXPOSURE) != 1
        if (setting == cv2.CAP_PROP_FOURCC and not self._has_mjpeg) or (
            setting == cv2.CAP_PROP_EXPOSURE and is_automatic
        ):
            return False
        if setting == cv2.CAP_PROP_FOCUS and self.settings.get(cv2.CAP_PROP_AUTOFOCUS, 1):
            return False
        self.settings[setting] = min(value, limits.get(setting, value))
        if setting == cv2.CAP_PROP_AUTO_EXPOSURE:
            self.settings[cv2.CAP_PROP_EXPOSURE] = 20
        return True

    def get(self, setting):
        return float(self.settings.get(setting, -1))

    def grab(self):
        self._grabbed = self._queue.popleft() if self._queue else self._expose_frame()
        return self.is_plugged_in

    def retrieve(self):
        assert not self.settings[cv2.CAP_PROP_CONVERT_RGB], "OpenCV would decode each frame in full"
        jpeg = simplejpeg.encode_jpeg(self._grabbed, 90, colorsubsampling="422")
        if self.truncated_frame_count:
            self.truncated_frame_count, jpeg = self.truncated_frame_count - 1, jpeg[: len(jpeg) // 2] + b"\xff\xd9"
        return True, np.frombuffer(jpeg, np.uint8)[None]

    def fill_buffers(self):
        """Simulate a slow reader: the driver fills its buffers and drops later frames."""
        self._queue = deque([self._expose_frame()] * self.settings[cv2.CAP_PROP_BUFFERSIZE])

    def release(self):
        self.is_released = True

    def _expose_frame(self):
        return cv2.convertScaleAbs(self.scene, alpha=(self.settings[cv2.CAP_PROP_EXPOSURE] / 100) ** 0.45)
