"""A Raspberry Pi camera through Picamera2. The ISP scales the detection image; the main stream is read for crops."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache
from typing import Any

import cv2
import numpy as np

from mothtrap.config.station import CameraSettings
from mothtrap.errors import MothtrapError
from mothtrap.frames import DETECTION_WIDTH_PX, Frame, Image

_TIMEOUT_S = 10
_METERING_FRAMES = 30
_LOCKING_FRAMES = 20
_DEFAULT_DISTANCE_MM = 300
_MAX_FRAME_DURATION_S = 1.0
_NOISE_LEVELS = 5
# A buffer takes 4.25 bytes per pixel with its raw frame, and a Pi 4 has at most 512 MB of CMA memory.
_MAX_DOUBLE_BUFFERED_PX = 32_000_000


class PiCamera:
    """A `Camera` on the CSI port."""

    def __init__(self, settings: CameraSettings) -> None:
        try:
            import libcamera
            import picamera2
        except ImportError as error:
            raise MothtrapError(
                f'Picamera2 cannot be loaded ({error}). Run firmware/install.sh, or set camera.kind = "usb".'
            ) from error
        self._settings, self._libcamera, self._mapped_array = settings, libcamera, picamera2.MappedArray
        with ExitStack() as on_failure, self._translate_errors():
            camera_index = _find_camera_index(picamera2.Picamera2.global_camera_info(), settings.device)
            self._camera = picamera2.Picamera2(camera_index)
            on_failure.callback(self.close)
            self._configure()
            self._camera.start()
            self._lock_controls()
            on_failure.pop_all()

    @contextmanager
    def capture(self, key: str, time: datetime) -> Iterator[Frame]:
        """Capture a new frame. `Frame.full` is valid only inside the `with` block."""
        with ExitStack() as stack:
            with self._translate_errors():
                request = stack.enter_context(self._camera.captured_request(wait=_TIMEOUT_S))

            def map_stream(stream: str) -> Image:
                image: Image = stack.enter_context(self._mapped_array(request, stream, write=False)).array
                return image

            small = self._yuv_converter.convert(map_stream("lores"))
            yield Frame(key, time, small, *self._size_px, cache(lambda: map_stream("main")))

    def close(self) -> None:
        """Cancel pending requests and release the device."""
        self._camera.cancel_all_and_flush()
        self._camera.close()

    def _configure(self) -> None:
        requested, sensor = (self._settings.width_px, self._settings.height_px), self._camera.sensor_resolution
        main_size = _scale_to_even(requested, min(1.0, sensor[0] / requested[0], sensor[1] / requested[1]))
        lores_scale = DETECTION_WIDTH_PX / max(requested)
        self._camera.configure(
            self._camera.create_still_configuration(
                main={"size": main_size, "format": "BGR888"},  # which is R, G, B in memory
                lores={"size": _scale_to_even(requested, lores_scale), "format": "YUV420"},
                colour_space=self._libcamera.ColorSpace.Smpte170m(),  # the one that OpenCV's conversion assumes
                buffer_count=2 if math.prod(main_size) <= _MAX_DOUBLE_BUFFERED_PX else 1,
                queue=False,  # never return a frame captured before the call
            )
        )
        streams = self._camera.camera_configuration()
        self._size_px: tuple[int, int] = streams["main"]["size"]
        self._yuv_converter = YuvConverter(streams["lores"]["size"][0])

    def _lock_controls(self) -> None:
        camera, exposure_ms = self._camera, self._settings.exposure_ms
        if exposure_ms:
            camera.set_controls({"ExposureTime": round(exposure_ms * 1000)})
        camera.drop_frames(_METERING_FRAMES, wait=2 * _TIMEOUT_S)
        locked = self._find_focus() if "AfMode" in camera.camera_controls else {}
        metered = camera.capture_metadata(wait=_TIMEOUT_S)
        locked |= {"ExposureTime": metered["ExposureTime"], "AnalogueGain": metered["AnalogueGain"]}
        if "ColourGains" in camera.camera_controls:  # a monochrome sensor has none
            locked |= {"AwbEnable": False, "ColourGains": metered["ColourGains"]}
        camera.set_controls(locked)
        self._wait_for_controls(locked)
        # Each frame that the sensor makes costs power, even if it is not read.
        frame_us = round(max(min(self._settings.interval_s / 2, _MAX_FRAME_DURATION_S) * 1e6, metered["ExposureTime"]))
        camera.set_controls({"FrameDurationLimits": (frame_us, frame_us)})

    def _find_focus(self) -> dict[str, Any]:
        dioptres = 1000 / (self._settings.distance_mm or _DEFAULT_DISTANCE_MM)
        if self._settings.distance_mm is None and self._camera.autofocus_cycle(wait=2 * _TIMEOUT_S):
            dioptres = self._camera.capture_metadata(wait=_TIMEOUT_S)["LensPosition"]
        max_dioptres = self._camera.camera_controls["LensPosition"][1]
        return {"AfMode": self._libcamera.controls.AfModeEnum.Manual, "LensPosition": min(dioptres, max_dioptres)}

    def _wait_for_controls(self, locked: dict[str, Any]) -> None:
        """Wait until the metadata reports the `locked` controls, which apply several frames after they are set."""
        checked_names = [name for name in ("ExposureTime", "AnalogueGain", "LensPosition") if name in locked]
        for _ in range(_LOCKING_FRAMES):
            metadata = self._camera.capture_metadata(wait=_TIMEOUT_S)
            if all(math.isclose(metadata[name], locked[name], rel_tol=0.05) for name in checked_names):
                return

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise MothtrapError("The Pi camera delivers no frames. Check its cable and the power supply.") from None
        except (RuntimeError, OSError) as error:
            # Picamera2 passes on libcamera's errno only as text, and its constructor wraps that in a generic error.
            cause = str(error.__cause__ or error.__context__ or error)
            if os.strerror(errno.EBUSY) in cause:
                advice = "Another program is using it. Stop that, or the trap: sudo systemctl stop mothtrap"
            elif os.strerror(errno.ENOMEM) in cause:
                advice = (
                    f"Its {self._settings.width_px}x{self._settings.height_px} buffers do not fit in CMA memory "
                    "(grep Cma /proc/meminfo). Lower camera.width_px and camera.height_px."
                )
            else:
                advice = "Check its cable."
            raise MothtrapError(f"The Pi camera failed: {cause}. {advice}") from error


class YuvConverter:
    """Converts YUV420 buffers to RGB, and caches the last result."""

    def __init__(self, width_px: int) -> None:
        self._width_px = width_px
        self._cached: tuple[Image, Image] | None = None

    def convert(self, buffer: Image) -> Image:
        """Return `buffer` as RGB, or the cached image if `buffer` differs from its source only by noise."""
        if self._cached is None or cv2.norm(buffer, self._cached[0], cv2.NORM_INF) > _NOISE_LEVELS:
            # The rows keep their padding, which can only be cropped after conversion.
            padded = cv2.cvtColor(buffer, cv2.COLOR_YUV2RGB_I420)
            self._cached = buffer.copy(), np.ascontiguousarray(padded[:, : self._width_px], np.uint8)
        return self._cached[1]


def _find_camera_index(cameras: list[dict[str, Any]], device: str | None) -> int:
    for index, camera in enumerate(cameras):
        if device in (str(index), camera["Model"]) or (device is None and "/usb" not in camera["Id"]):
            return index
    models = ", ".join(camera["Model"] for camera in cameras) or "none"
    raise MothtrapError(
        f"Found no Pi camera{f' {device!r}' if device else ''} (cameras seen: {models}). Check its cable."
    )


def _scale_to_even(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return 2 * round(size[0] * scale / 2), 2 * round(size[1] * scale / 2)
