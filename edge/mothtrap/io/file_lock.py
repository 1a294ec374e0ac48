"""Advisory locks between processes. The kernel releases a lock when its process exits."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mothtrap.errors import MothtrapError

_POLL_INTERVAL_S = 0.02


class LockTimeoutError(MothtrapError):
    """Another process held the lock for the whole timeout."""


@contextmanager
def acquire_lock(path: Path, *, timeout_s: float | None = None) -> Iterator[None]:
    """Hold an exclusive lock for the duration of the `with` block.

    Args:
        path: An existing file or directory. The lock belongs to its inode, so do not replace it while it is locked.
        timeout_s: The maximum time to wait for another holder, or None to wait indefinitely.

    Raises:
        LockTimeoutError: If the lock was not free within `timeout_s`.
    """
    with _open_descriptor(path) as descriptor:
        if timeout_s is None:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        else:
            deadline_s = time.monotonic() + timeout_s
            while not _try_lock(descriptor, fcntl.LOCK_EX):
                if time.monotonic() >= deadline_s:
                    raise LockTimeoutError(f"{path} is locked by another process (timeout_s={timeout_s}).")
                time.sleep(_POLL_INTERVAL_S)
        yield


def is_locked(path: Path) -> bool:
    """Return whether `path` exists and is held by `acquire_lock`. The test briefly takes a shared lock."""
    with suppress(FileNotFoundError), _open_descriptor(path) as descriptor:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    return False


@contextmanager
def _open_descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, operation: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        return True
    return False
