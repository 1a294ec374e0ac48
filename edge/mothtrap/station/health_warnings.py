"""Typed warnings. `health.warnings` publishes their messages."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple


class WarningType(Enum):
    """The cause of a warning. A new type is reported early; a changed message of a known type is not."""

    LOW_BATTERY = auto()
    CRITICAL_BATTERY = auto()
    BATTERY_MONITOR = auto()
    WAKE_BOARD = auto()
    HIGH_TEMPERATURE = auto()
    CRITICAL_TEMPERATURE = auto()
    UNTRUSTED_CLOCK = auto()
    SHEET_CAMERA = auto()
    EVENT_CAMERA = auto()
    IMAGE_QUALITY = auto()
    EMPTY_PHOTO = auto()
    CORRUPT_CHECKPOINT = auto()
    CLASSIFICATION_BACKLOG = auto()
    EVENT_DATA = auto()
    MODEL = auto()
    REMOTE_UPDATE = auto()
    DROPPED_CROPS = auto()
    DISK_FULL = auto()
    DAMAGED_DATABASE = auto()
    BROKER = auto()


class HealthWarning(NamedTuple):
    """One active warning."""

    type: WarningType
    message: str


def collect_warnings(messages: Mapping[WarningType, str | None]) -> list[HealthWarning]:
    """Return a warning for each type whose message is set."""
    return [HealthWarning(warning_type, message) for warning_type, message in messages.items() if message]
