"""A simulated host. Its time stops while a worker is busy, and jumps forward while the station waits."""

import shutil
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import override

from gpiozero import Factory
from gpiozero.pins.mock import MockFactory, MockPin

from mothtrap.cameras.protocols import Camera
from mothtrap.config import Config
from mothtrap.hardware.host import Host, PowerAction, wait_for_readable
from mothtrap.hardware.witty_pi import WittyPi
from mothtrap.simulation.hardware.bus import SimulatedBus
from mothtrap.simulation.hardware.camera import SimulatedCamera, is_hanging
from mothtrap.simulation.hardware.witty_pi import SimulatedWittyPi
from mothtrap.simulation.hardware.world import World, has_fault

_NETWORK_TIME_DELAY_S = 90
_REBOOT_DETECTION_S = 28  # the wake board's power-cut delay, and then its LED, which shares the SYS_UP pin


class SimulatedPi(Host):
    """One boot of the simulated host."""

    can_switch_power = is_simulated = True

    def __init__(self, world: World) -> None:
        self.world = world
        self.boot_id = f"boot-{world.state.boot_count}"
        self._pin_factory: Factory | None = None

    @override
    def get_monotonic_s(self) -> float:
        return self.world.state.time_s - self.world.state.boot_time_s

    @override
    def get_system_time(self) -> datetime:
        if self.has_network_time():
            self.world.state.system_clock_error_s = 0.0
        return self.world.time + timedelta(seconds=self.world.state.system_clock_error_s)

    @override
    def set_system_time(self, now: datetime) -> None:
        self.world.state.system_clock_error_s = (now - self.world.time).total_seconds()

    @override
    def has_network_time(self) -> bool:
        is_offline = has_fault(self.world.state, "no network time") or has_fault(self.world.state, "clock jump")
        return self.get_monotonic_s() >= _NETWORK_TIME_DELAY_S and not is_offline

    @override
    def wait(self, connections: Sequence[Connection], timeout_s: float) -> None:
        while connections and not is_hanging(self.world.directory):
            if wait_for_readable(connections, 0.05):
                return
        self.world.advance_time(timeout_s)
        self.world.save()

    @override
    def read_temperature_c(self) -> float | None:
        return 78.0 if has_fault(self.world.state, "heat") else 45.0

    @override
    def get_free_bytes(self, directory: Path) -> float:
        return 0.0 if has_fault(self.world.state, "disk full") else shutil.disk_usage(directory).free

    @override
    def get_pin_factory(self) -> Factory:
        host = self

        class WiredPin(MockPin):  # type: ignore[misc]  # gpiozero is untyped
            def _set_function(self, value: str) -> None:
                super()._set_function(value)
                host._set_pin(self.info.name, self.state if value == "output" else None)

            def _set_state(self, value: bool) -> None:
                super()._set_state(value)
                self.clear_states()
                host._set_pin(self.info.name, bool(value))

        self._pin_factory = self._pin_factory or MockFactory(pin_class=WiredPin)
        return self._pin_factory

    @override
    def open_i2c_bus(self) -> SimulatedBus:
        return SimulatedBus(self.world)

    @override
    def get_camera_factory(self, config: Config) -> Callable[[], Camera]:
        return partial(SimulatedCamera, config, self.world.directory)

    @override
    def notify_systemd(self, message: str) -> None:
        pass

    @override
    def request_power_action(self, action: PowerAction) -> None:
        if action == "poweroff":
            SimulatedWittyPi(self.world).sleep_until_woken()
        else:
            self.world.state.system_up_ignored_until_s = self.world.state.time_s + _REBOOT_DETECTION_S
            self.world.halt()
            self.world.boot(0)
        self.world.save()

    def _set_pin(self, pin_name: str, level: bool | None) -> None:
        state, pin = self.world.state, int(pin_name.removeprefix("GPIO"))
        if level is None:
            state.pins.pop(pin, None)
        else:
            state.pins[pin] = level
        state.is_system_up |= (
            pin == WittyPi.SYSTEM_UP_PIN and bool(level) and state.time_s >= state.system_up_ignored_until_s
        )
        self.world.save()
