"""Driver loading and error translation for the event camera back ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from mothtrap.errors import MothtrapError

READ_TIMEOUT_S = 0.01


def import_driver(module_name: str, install_hint: str) -> ModuleType:
    """Import `module_name`. Raise `MothtrapError` with `install_hint` if it is not installed."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise MothtrapError(f"The event camera's driver, {module_name}, is not installed. {install_hint}") from error


@contextmanager
def translate_driver_errors(serial: str | None, failure: str) -> Iterator[None]:
    """Re-raise a driver's exceptions as `MothtrapError`. `failure` is a predicate, such as "has stopped"."""
    try:
        yield
    except (RuntimeError, ValueError, OverflowError, OSError) as error:
        camera_name = f"The event camera {serial}" if serial else "The event camera"
        raise MothtrapError(
            f"{camera_name} {failure}: {error}. Check its USB 3 cable, its udev rules and the [events] table."
        ) from error
