"""The I2C bus interface that the drivers use, and retries of failed transfers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, override

MAX_ATTEMPTS = 6
_RETRY_DELAY_S = 0.02
_IDLE_BUS_BYTE = 0xFF


class I2cBus(Protocol):
    """The subset of `smbus2.SMBus` in use. A failed transfer raises `OSError`."""

    def read_byte_data(self, i2c_addr: int, register: int) -> int:
        """Read one register."""

    def write_byte_data(self, i2c_addr: int, register: int, value: int) -> None:
        """Write one register."""

    def read_i2c_block_data(self, i2c_addr: int, register: int, length: int) -> list[int]:
        """Read `length` bytes, starting at `register`."""


class RetryingBus(I2cBus):
    """Tries each transfer on `bus` up to `MAX_ATTEMPTS` times, and calls `sleep` with the delay between attempts.

    A read of all ones is also retried, since that is what a device that stops driving the bus returns.
    """

    def __init__(self, bus: I2cBus, sleep: Callable[[float], None]) -> None:
        self._bus, self._sleep = bus, sleep

    @override
    def read_byte_data(self, i2c_addr: int, register: int) -> int:
        return self._retry(lambda: self._bus.read_byte_data(i2c_addr, register), _IDLE_BUS_BYTE)

    @override
    def write_byte_data(self, i2c_addr: int, register: int, value: int) -> None:
        self._retry(lambda: self._bus.write_byte_data(i2c_addr, register, value), _IDLE_BUS_BYTE)

    @override
    def read_i2c_block_data(self, i2c_addr: int, register: int, length: int) -> list[int]:
        return self._retry(lambda: self._bus.read_i2c_block_data(i2c_addr, register, length), [_IDLE_BUS_BYTE] * length)

    def _retry[ResultT](self, transfer: Callable[[], ResultT], idle_result: object) -> ResultT:
        for _ in range(MAX_ATTEMPTS - 1):
            with suppress(OSError):
                if (result := transfer()) != idle_result:
                    return result
            self._sleep(_RETRY_DELAY_S)
        return transfer()
