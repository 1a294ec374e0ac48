"""Open an output directory for writing, without losing what a damaged database held."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from mothtrap.batch.csv_export import back_up_orphaned_tables
from mothtrap.config.uplink import StorageSettings
from mothtrap.errors import MothtrapError
from mothtrap.io.file_lock import LockTimeoutError, acquire_lock
from mothtrap.store import Store


@contextmanager
def open_output_directory(directory: Path, settings: StorageSettings, warn: Callable[[str], None]) -> Iterator[Store]:
    """Create and lock `directory`, and yield its store. Raises MothtrapError if another process holds the lock.

    A damaged database is salvaged, and CSV files that list lost records are backed up. Both are reported to `warn`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_lock(directory, timeout_s=0))
        except LockTimeoutError:
            message = f"Another `mothtrap process`, `reclassify` or `run` is writing to {directory}."
            raise MothtrapError(message) from None
        store = stack.enter_context(Store(directory, settings))
        for path in list(store.quarantined_paths):
            from mothtrap.batch.restore import restore_database

            record_count = restore_database(store, path)
            warn(f"The database was damaged, and is kept as {path}. {record_count} records were recovered.")
        protect_tables(store, warn)
        yield store


def protect_tables(store: Store, warn: Callable[[str], None]) -> None:
    """Back up the CSV files and call `warn`, if they list records that `store` lacks."""
    if backup := store.read(partial(back_up_orphaned_tables, directory=store.directory)):
        warn(
            "The CSV files list records that trap.db lacks: it was damaged, emptied or replaced. They are kept in "
            f"{backup}. Process the missing input again to restore those records."
        )
