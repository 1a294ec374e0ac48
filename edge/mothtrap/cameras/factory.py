"""Open the configured frame camera. Each back end is imported only when selected."""

from mothtrap.cameras.protocols import Camera
from mothtrap.config.station import CameraSettings


def open_camera(settings: CameraSettings) -> Camera:
    """Open the camera of `settings.kind`. Raise `MothtrapError` if that fails."""
    if settings.kind == "usb":
        from mothtrap.cameras.usb import UsbCamera

        return UsbCamera(settings)
    from mothtrap.cameras.picamera import PiCamera

    return PiCamera(settings)
