"""A preallocated file that is released when the disk fills, so that records still commit."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 16_000_000


class DiskReserve:
    """The file `reserve.bin` in `directory`."""

    def __init__(self, directory: Path, get_free_bytes: Callable[[], float]) -> None:
        self._path = directory / "reserve.bin"
        self._get_free_bytes = get_free_bytes

    @property
    def size_bytes(self) -> int:
        """The space that can still be released."""
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def allocate(self) -> None:
        """Restore the reserve to `RESERVE_BYTES`, if that leaves as much again free."""
        if self.size_bytes < RESERVE_BYTES and self._get_free_bytes() >= 2 * RESERVE_BYTES:
            with suppress(OSError), self._path.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def release(self, requested_bytes: float) -> int:
        """Shrink the file by up to `requested_bytes`. Return the number of bytes released."""
        size_bytes = self.size_bytes
        released_bytes = min(size_bytes, int(requested_bytes))
        try:
            os.truncate(self._path, size_bytes - released_bytes)
        except OSError:
            return 0
        return released_bytes
