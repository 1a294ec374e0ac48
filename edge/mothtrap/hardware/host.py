"""The host computer: clocks, GPIO, I2C, systemd and power actions."""

import ctypes
import os
import select
import shutil
import socket
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, override

from mothtrap.config import Config
from mothtrap.errors import MothtrapError
from mothtrap.hardware.i2c import I2cBus

if TYPE_CHECKING:
    from gpiozero import Factory

    from mothtrap.cameras.protocols import Camera

type PowerAction = Literal["poweroff", "reboot"]

_MAX_WAIT_S = 2.0  # bounds the latency of a stop signal
_TIME_ERROR = 5  # adjtimex returns this while the kernel clock is not synchronised


def wait_for_readable(connections: Sequence[Connection], timeout_s: float | None) -> bool:
    """Return whether any connection is readable. Called per frame: `multiprocessing.connection.wait` is slower."""
    return bool(select.select(connections, [], [], timeout_s)[0])


class Host(Protocol):
    """What the station needs from its computer. Implemented by `RaspberryPi` and `SimulatedPi`."""

    boot_id: str
    can_switch_power: bool
    is_simulated: bool

    def get_monotonic_s(self) -> float:
        """Return the seconds since boot."""

    def get_system_time(self) -> datetime:
        """Return the system clock's time in UTC."""

    def set_system_time(self, now: datetime) -> None:
        """Step the system clock. This needs CAP_SYS_TIME, which the station itself does not have."""

    def has_network_time(self) -> bool:
        """Return whether the system clock is synchronised."""

    def wait(self, connections: Sequence[Connection], timeout_s: float) -> None:
        """Block until a connection is readable, for at most `timeout_s`."""

    def read_temperature_c(self) -> float | None:
        """Return the CPU temperature, or None without a sensor."""

    def get_free_bytes(self, directory: Path) -> float:
        """Return the free space on the file system of `directory`."""

    def get_pin_factory(self) -> "Factory":
        """Return the gpiozero pin factory."""

    def open_i2c_bus(self) -> I2cBus:
        """Open the I2C bus on the GPIO header."""

    def get_camera_factory(self, config: Config) -> Callable[[], "Camera"]:
        """Return a picklable function that opens the sheet camera in a worker process."""

    def notify_systemd(self, message: str) -> None:
        """Send an sd_notify message."""

    def request_power_action(self, action: PowerAction) -> None:
        """Start a power-off or a reboot."""


class RaspberryPi(Host):
    """The real host. It needs no privilege: it requests a power action by creating a file that systemd watches."""

    is_simulated = False

    def __init__(self) -> None:
        self.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._request_directory = os.environ.get("MOTHTRAP_POWER_REQUESTS")
        self.can_switch_power = self._request_directory is not None
        self._notify_socket = os.environ.get("NOTIFY_SOCKET")
        self._pin_factory: Factory | None = None

    @override
    def get_monotonic_s(self) -> float:
        return time.monotonic()

    @override
    def get_system_time(self) -> datetime:
        return datetime.now(UTC)

    @override
    def set_system_time(self, now: datetime) -> None:
        time.clock_settime(time.CLOCK_REALTIME, now.timestamp())

    @override
    def has_network_time(self) -> bool:
        timex = ctypes.create_string_buffer(512)  # modes = 0: read only
        return bool(0 <= ctypes.CDLL(None).adjtimex(timex) < _TIME_ERROR)

    @override
    def wait(self, connections: Sequence[Connection], timeout_s: float) -> None:
        wait_for_readable(connections, min(timeout_s, _MAX_WAIT_S))

    @override
    def read_temperature_c(self) -> float | None:
        try:
            return int(Path("/sys/class/thermal/thermal_zone0/temp").read_text()) / 1000
        except OSError:
            return None

    @override
    def get_free_bytes(self, directory: Path) -> float:
        return shutil.disk_usage(directory).free

    @override
    def get_pin_factory(self) -> "Factory":
        # lgpio is selected explicitly: by default gpiozero falls back to other drivers with only a warning.
        try:
            from gpiozero.pins.lgpio import LGPIOFactory

            self._pin_factory = self._pin_factory or LGPIOFactory()
        except Exception as error:  # lgpio's and gpiozero's errors share no base class
            raise MothtrapError(
                f"The GPIO pins cannot be used ({error}). On a Pi, run firmware/install.sh; elsewhere, "
                "remove the pins under [lamps] or try `mothtrap run --simulate`."
            ) from error
        return self._pin_factory

    @override
    def open_i2c_bus(self) -> I2cBus:
        from smbus2 import SMBus

        return SMBus(1)

    @override
    def get_camera_factory(self, config: Config) -> Callable[[], "Camera"]:
        from mothtrap.cameras.factory import open_camera

        return partial(open_camera, config.camera)

    @override
    def notify_systemd(self, message: str) -> None:
        if address := self._notify_socket:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)

    @override
    def request_power_action(self, action: PowerAction) -> None:
        if self._request_directory:
            Path(self._request_directory, action).touch()
