"""Buffer database writes so that they survive a full disk and a corrupt database."""

import logging
import sqlite3
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from mothtrap.errors import MothtrapError
from mothtrap.store.schema import connect

type WriteOperation = Callable[[sqlite3.Connection], Any]

_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TRANSIENT_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
# Only these trigger eviction: any other I/O error would delete every crop and still fail.
_DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN)
_EVICTION_BYTES = 2_000_000
_CHECKPOINT_PAGES = 100

log = logging.getLogger(__name__)


class WriteBuffer:
    """A database connection that keeps each write until it is committed, and replays it after a fault.

    `reclaim_space(byte_count)` is called when the disk is full, and returns the number of bytes freed.
    """

    def __init__(self, path: Path, reclaim_space: Callable[[float], int], *, read_only: bool) -> None:
        self._path = path
        self._reclaim_space = reclaim_space
        self._read_only = read_only
        self._pending: dict[Hashable, WriteOperation] = {}
        self._pending_before_batch: dict[Hashable, WriteOperation] | None = None
        self.quarantined_paths: list[Path] = []
        self._open_database()

    def __len__(self) -> int:
        return len(self._pending)

    def read[ResultT](self, operation: Callable[[sqlite3.Connection], ResultT]) -> ResultT:
        """Return the result of `operation`. Raises MothtrapError if the database cannot be read."""
        while True:
            try:
                return operation(self.connection)
            except sqlite3.DatabaseError as error:
                if _get_primary_code(error) not in _CORRUPTION_CODES or not self._recover_from(error):
                    raise MothtrapError(f"Cannot read {self._path}: {error}.") from error

    def fetch_rows(self, query: str, *parameters: Any) -> list[Any]:
        """Run a query and return all its rows."""
        return self.read(lambda connection: connection.execute(query, parameters).fetchall())

    def write(self, key: Hashable, operation: WriteOperation) -> Any:
        """Run `operation` and return its result, or None if it is buffered. It replaces a buffered write of `key`."""
        self._pending.pop(key, None)
        self._pending[key] = operation
        return self._apply_with_retry(operation)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Commit the writes of the block in one transaction, or discard them if it raises. Blocks may be nested."""
        if self._pending_before_batch is not None:
            yield
            return
        self._pending_before_batch = dict(self._pending)
        try:
            yield
        except BaseException:
            self.connection.rollback()
            self._pending = self._pending_before_batch
            raise
        finally:
            self._pending_before_batch = None
        self.flush()

    def flush(self) -> None:
        """Try to commit the buffered writes."""
        if self._pending:
            self._apply_with_retry(None)

    def close(self) -> None:
        """Flush and close the connection. Raises MothtrapError if writes remain buffered."""
        try:
            self.flush()
        finally:
            self.connection.close()
        if self._pending:
            raise MothtrapError(f"The disk is full or failing: {len(self)} changes were not saved in {self._path}.")

    def _apply_with_retry(self, latest: WriteOperation | None) -> Any:
        while True:
            try:
                return self._apply_pending(latest)
            except sqlite3.DatabaseError as error:
                self.connection.rollback()
                if self._recover_from(error):
                    continue
                if _get_primary_code(error) in _TRANSIENT_CODES:
                    return None
                raise MothtrapError(f"Cannot write to {self._path}: {error}.") from error

    def _apply_pending(self, latest: WriteOperation | None) -> Any:
        result = None
        if not self.connection.in_transaction:
            self.connection.execute("BEGIN IMMEDIATE")
            for operation in self._pending.values():
                result = operation(self.connection)
        elif latest:
            result = latest(self.connection)
        if self._pending_before_batch is None:
            self.connection.commit()
            self._pending.clear()
        return result

    def _recover_from(self, error: sqlite3.DatabaseError) -> bool:
        """Replace a corrupt database or free disk space. Return whether a retry can succeed."""
        if self._read_only:
            return False
        if _get_primary_code(error) in _CORRUPTION_CODES:
            self._quarantine_database(str(error))
            self._open_database()
            return True
        return getattr(error, "sqlite_errorcode", 0) in _DISK_FULL_CODES and self._reclaim_space(_EVICTION_BYTES) > 0

    def _open_database(self) -> None:
        try:
            self.connection = connect(self._path, read_only=self._read_only)
            if self._read_only:
                return
            self.connection.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")
            (check_result,) = self.connection.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            if not self._recover_from(error):
                raise MothtrapError(f"Cannot open {self._path}: {error}.") from error
            if _get_primary_code(error) not in _CORRUPTION_CODES:  # recovery from corruption opens a new database
                self._open_database()
            return
        if check_result != "ok":
            self._quarantine_database(check_result)
            self._open_database()

    def _quarantine_database(self, reason: str) -> None:
        if hasattr(self, "connection"):
            self.connection.close()
        candidates = (self._path.with_name(f"damaged-{number}.db") for number in count(1))
        target = next(path for path in candidates if not path.exists())
        # The write-ahead log moves first, so that a new database never replays it.
        for suffix in ("-wal", "-shm", ""):
            if Path(f"{self._path}{suffix}").exists():
                Path(f"{self._path}{suffix}").rename(f"{target}{suffix}")
        self.quarantined_paths.append(target)
        log.warning("%s is damaged (%s). Renamed it to %s and created a new database.", self._path, reason, target.name)


def _get_primary_code(error: sqlite3.DatabaseError) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
