"""The data directory's lock and status.json, through which other commands find a running station."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from mothtrap.config import Config
from mothtrap.errors import MothtrapError
from mothtrap.io.file_lock import LockTimeoutError, acquire_lock
from mothtrap.records.status import Counts, Health

DEFAULT_DATA_DIRECTORY = Path("/var/lib/mothtrap")

_SERVICE_USER = "mothtrap"
_STATUS_FILE_NAME = "status.json"
_LOCK_TIMEOUT_S = 0.2  # `mothtrap status` holds the lock briefly


class StationStatus(Struct, frozen=True, kw_only=True):
    """The content of status.json."""

    activity: str
    until: datetime | None = None
    lamps_on: bool = False
    broker_connected: bool | None = None
    model: str | None = None
    counts: Counts | None = None
    health: Health


def get_data_directory(config: Config) -> Path:
    """Return `storage.folder`, or its default."""
    return config.storage.folder or DEFAULT_DATA_DIRECTORY


@contextmanager
def lock_data_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. Two stations would compete for the hardware and count everything twice.

    Raises:
        MothtrapError: If a station is running, or the current user must not write there.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except PermissionError:
        raise MothtrapError(
            f"No permission to create {directory}. Set storage.folder, or run firmware/install.sh."
        ) from None
    if os.geteuid() == 0 and _is_owned_by_service(directory):
        raise MothtrapError(
            f"The service could not write to files that root creates in {directory}. "
            "Use `sudo mothtrap-check`, or `sudo systemctl start mothtrap`."
        )
    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_lock(directory, timeout_s=_LOCK_TIMEOUT_S))
        except LockTimeoutError:
            raise MothtrapError(
                f"A trap is running in {directory}. Stop it first: sudo systemctl stop mothtrap"
            ) from None
        yield


def write_status(directory: Path, status: StationStatus) -> None:
    """Replace status.json. It is transient, so it is not synced, and a full disk only leaves it stale."""
    with suppress(OSError):
        temp_path = directory / f".{_STATUS_FILE_NAME}"
        temp_path.write_bytes(msgspec.json.encode(status))
        temp_path.replace(directory / _STATUS_FILE_NAME)


def read_status(directory: Path) -> StationStatus | None:
    """Return the content of status.json, or None if it is missing or corrupt."""
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode((directory / _STATUS_FILE_NAME).read_bytes(), type=StationStatus)
    return None


def _is_owned_by_service(directory: Path) -> bool:
    with suppress(KeyError):  # the owner has no passwd entry
        return directory.owner() == _SERVICE_USER
    return False
