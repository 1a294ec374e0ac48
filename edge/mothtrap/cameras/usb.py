"""A USB webcam through V4L2. Frames arrive as undecoded MJPEG, and are decoded in full only for crops."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import cv2

from mothtrap.cameras.image_quality import measure_sheet_brightness
from mothtrap.config.station import CameraSettings
from mothtrap.errors import MothtrapError
from mothtrap.frames import DETECTION_WIDTH_PX, Frame, Image
from mothtrap.io.images import ImageFile, UnreadableImageError
from mothtrap.io.resize import downscale_for_detection

DEVICES_BY_ID = Path("/dev/v4l/by-id")

_MJPEG = int.from_bytes(b"MJPG", "little")
_MIN_FRAME_RATE = 5
_METERING_FRAMES, _METERING_STEPS, _SETTLING_FRAMES = 25, 10, 3
_TARGET_BRIGHTNESS = 200
_READ_ATTEMPTS = 3
# V4L2 control values.
_MANUAL_EXPOSURE, _APERTURE_PRIORITY = 1, 3
_EXPOSURE_UNITS_PER_MS = 10
_MAX_EXPOSURE = 2000  # one frame


class UsbCamera:
    """A `Camera` on USB."""

    def __init__(self, settings: CameraSettings) -> None:
        self._device = _find_device_path(settings.device)
        self._video = cv2.VideoCapture(str(self._device), cv2.CAP_V4L2)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            if not self._video.isOpened():
                raise MothtrapError(f"{self._device} cannot be opened. Is it plugged in, and not in use?")
            self._set_format(settings.width_px, settings.height_px)
            self._lock_controls(settings.exposure_ms, settings.usb_focus)
            on_failure.pop_all()

    @contextmanager
    def capture(self, key: str, time: datetime) -> Iterator[Frame]:
        """Capture a new frame. The full image is decoded on first use."""
        self._grab_frame()  # the one buffer was filled just after the last capture
        image_file, small = self._read_frame()
        yield Frame(key, time, small, *image_file.size, cache(image_file.decode))

    def close(self) -> None:
        """Release the device."""
        self._video.release()

    def _set_format(self, width_px: int, height_px: int) -> None:
        required = {
            cv2.CAP_PROP_FOURCC: _MJPEG,
            cv2.CAP_PROP_FRAME_WIDTH: width_px,
            cv2.CAP_PROP_FRAME_HEIGHT: height_px,
        }
        optional = {cv2.CAP_PROP_FPS: _MIN_FRAME_RATE, cv2.CAP_PROP_BUFFERSIZE: 1, cv2.CAP_PROP_CONVERT_RGB: 0}
        for setting, value in (required | optional).items():
            self._video.set(setting, value)
        encoding, *size = (round(self._video.get(setting)) for setting in required)
        if encoding != _MJPEG:
            raise MothtrapError(f"{self._device} gives no MJPEG. Set camera.device to another path in {DEVICES_BY_ID}.")
        if size != [width_px, height_px]:
            raise MothtrapError(
                f"{self._device} gives {size[0]}x{size[1]}, not {width_px}x{height_px}. "
                "Use a USB 3 port and cable, or set camera.width_px and camera.height_px."
            )

    def _lock_controls(self, exposure_ms: float | None, focus: int | None) -> None:
        """Run autofocus and automatic white balance, then lock them. A webcam keeps its previous settings."""
        self._set_automatic(True)
        for _ in range(_METERING_FRAMES):
            self._grab_frame()
        self._set_automatic(False)
        # The driver accepts a focus value only while autofocus is off.
        if focus is not None and not self._video.set(cv2.CAP_PROP_FOCUS, focus):
            raise MothtrapError(f"{self._device} rejects camera.usb_focus={focus}. Remove it if the lens is fixed.")
        if exposure_ms:
            self._set_exposure(exposure_ms * _EXPOSURE_UNITS_PER_MS)
        else:
            self._meter_exposure()

    def _meter_exposure(self) -> None:
        """Search for the exposure, since many webcams discard their automatic value in manual mode."""
        exposure = self._video.get(cv2.CAP_PROP_EXPOSURE)
        for _ in range(_METERING_STEPS if exposure > 0 else 0):
            self._set_exposure(exposure)
            brightness = measure_sheet_brightness(self._read_frame()[1])
            if abs(brightness - _TARGET_BRIGHTNESS) < 25:
                return
            exposure = min(exposure * min((_TARGET_BRIGHTNESS / max(brightness, 1)) ** 2, 4), _MAX_EXPOSURE)

    def _set_exposure(self, exposure: float) -> None:
        self._video.set(cv2.CAP_PROP_EXPOSURE, max(round(exposure), 1))
        for _ in range(_SETTLING_FRAMES):
            self._grab_frame()

    def _set_automatic(self, automatic: bool) -> None:
        self._video.set(cv2.CAP_PROP_AUTO_EXPOSURE, _APERTURE_PRIORITY if automatic else _MANUAL_EXPOSURE)
        self._video.set(cv2.CAP_PROP_AUTO_WB, float(automatic))
        self._video.set(cv2.CAP_PROP_AUTOFOCUS, float(automatic))

    def _grab_frame(self) -> None:
        if not self._video.grab():
            raise MothtrapError(f"{self._device} delivers no frames. Is it still plugged in?")

    def _read_frame(self) -> tuple[ImageFile, Image]:
        """Read one frame, skipping truncated ones, which would be detected as motion."""
        for _ in range(_READ_ATTEMPTS):
            self._grab_frame()
            is_retrieved, jpeg = self._video.retrieve()
            if is_retrieved:
                with suppress(UnreadableImageError):
                    return decode_preview(self._device, jpeg.tobytes())
        raise MothtrapError(f"{self._device} delivers corrupt frames. Check its cable and the power supply.")


def decode_preview(device: Path, jpeg: bytes) -> tuple[ImageFile, Image]:
    """Decode `jpeg` at detection resolution only. Return the undecoded file and that image."""
    image_file = ImageFile(device, jpeg)
    return image_file, downscale_for_detection(image_file.decode(min_side_px=DETECTION_WIDTH_PX))


def _find_device_path(device: str | None) -> Path:
    """Resolve `device`. The default is found by id, since /dev/video numbers change on reconnection."""
    if device:
        return Path(f"/dev/video{device}" if device.isdigit() else device)
    if devices := sorted(DEVICES_BY_ID.glob("*-video-index0")):
        return devices[0]
    raise MothtrapError(f"Found no USB camera in {DEVICES_BY_ID}. Is it plugged in?")
