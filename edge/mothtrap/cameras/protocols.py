"""The interfaces of live frame cameras and event cameras."""

from contextlib import AbstractContextManager
from datetime import datetime
from typing import Literal, Protocol

from mothtrap.frames import Frame
from mothtrap.kernels.events import Events, Sensor

SyncRole = Literal["alone", "master", "slave"]


class Camera(Protocol):
    """A frame camera. It locks focus, exposure and white balance when opened, so the lamps must be on first.

    Faults raise `MothtrapError`, but any call may also hang in a driver: use it in a process that can be killed.
    """

    def capture(self, key: str, time: datetime) -> AbstractContextManager[Frame]:
        """Capture a new frame. `Frame.full` is valid only inside the `with` block."""

    def close(self) -> None:
        """Release the device."""


class LiveEventCamera(Protocol):
    """An event camera. Faults raise `MothtrapError`.

    The anti-flicker filter stays off, since its band includes wingbeats. So does the trail filter, which thins them.
    """

    sensor: Sensor
    lost_packets: int

    def read(self) -> Events:
        """Return the buffered events. Block for about 10 ms if there are none."""

    def close(self) -> None:
        """Release the device."""
