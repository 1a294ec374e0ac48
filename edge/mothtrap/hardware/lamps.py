"""GPIO outputs for the UV lamp, the light table and the ring light."""

from contextlib import ExitStack
from typing import Self

from gpiozero import OutputDevice

from mothtrap.config.station import LampSettings
from mothtrap.errors import MothtrapError
from mothtrap.hardware.host import Host


class Lamps:
    """All lamps, switched together. They are off after opening and after closing.

    A closed pin floats, so the wiring must hold its lamp off.
    """

    def __init__(self, settings: LampSettings, host: Host) -> None:
        self.is_on = False
        self._outputs: list[OutputDevice] = []
        with ExitStack() as stack:
            for name, lamp in settings.installed.items():
                factory = host.get_pin_factory()
                try:
                    output = OutputDevice(
                        lamp.pin, active_high=lamp.active_high, initial_value=False, pin_factory=factory
                    )
                except Exception as error:  # lgpio's and gpiozero's errors share no base class
                    raise MothtrapError(f"lamps.{name}: GPIO {lamp.pin} cannot be used: {error}") from error
                self._outputs.append(stack.enter_context(output))
            self._exit_stack = stack.pop_all()

    def set_state(self, is_on: bool) -> None:
        """Switch every lamp on or off."""
        for output in self._outputs:
            output.value = is_on
        self.is_on = is_on

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit_stack:
            self.set_state(False)
