"""Detects, tracks and classifies insects, and publishes one record for each."""

from importlib import import_module
from typing import Any

__all__ = ["kernels", "read_events"]


def __getattr__(name: str) -> Any:
    # Import lazily, so that `mothtrap --help` does not load NumPy.
    if name == "kernels":
        return import_module("mothtrap.kernels")
    if name == "read_events":
        return import_module("mothtrap.events.recordings").read_events
    raise AttributeError(f"module 'mothtrap' has no attribute {name!r}")
