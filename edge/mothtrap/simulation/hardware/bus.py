"""A simulated I2C bus with injected transfer failures, so that the real drivers run against the device models."""

import errno
import random
from typing import override

from mothtrap.hardware.i2c import I2cBus
from mothtrap.hardware.witty_pi import WittyPi
from mothtrap.simulation.hardware.witty_pi import SimulatedWittyPi
from mothtrap.simulation.hardware.world import World


class SimulatedBus(I2cBus):
    """A bus with the wake board and the voltage monitor that the configuration names.

    Transfers fail at `WorldState.i2c_failure_rate`. Half of the failures raise `OSError`. The others are silent:
    a write is lost, or a read returns all ones. At a rate of 1 the bus is dead, and every transfer raises.
    """

    def __init__(self, world: World) -> None:
        self._world, self._board = world, SimulatedWittyPi(world)
        self._random = random.Random(f"{world.state.seed}i2c{world.state.time_s}")

    @override
    def read_byte_data(self, i2c_addr: int, register: int) -> int:
        return self._board.read_register(register) if self._start_transfer(self._has_board_at(i2c_addr)) else 0xFF

    @override
    def write_byte_data(self, i2c_addr: int, register: int, value: int) -> None:
        if self._start_transfer(self._has_board_at(i2c_addr)):
            self._board.write_register(register, value)

    @override
    def read_i2c_block_data(self, i2c_addr: int, register: int, length: int) -> list[int]:
        power, voltage_v = self._world.config.power, self._world.battery_v
        is_present = power.monitor.startswith("ina") and (i2c_addr, register) == (power.monitor_address, 2)
        word = round(voltage_v / 0.004) << 3 | 0b10 if power.monitor == "ina219" else round(voltage_v / 0.00125)
        return list(word.to_bytes(length, "big")) if self._start_transfer(is_present) else [0xFF] * length

    def _has_board_at(self, address: int) -> bool:
        return self._world.config.power.has_wake_board and address == WittyPi.ADDRESS

    def _start_transfer(self, is_device_present: bool) -> bool:
        """Return False for a silent failure, and raise `OSError` for a reported one."""
        state = self._world.state
        has_failed = self._random.random() < state.i2c_failure_rate
        state.i2c_transfer_count += 1
        state.i2c_failure_count += has_failed
        if not is_device_present or state.i2c_failure_rate == 1 or (has_failed and self._random.random() < 0.5):
            raise OSError(errno.EIO, "Input/output error")
        return not has_failed
