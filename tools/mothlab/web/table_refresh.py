"""Keep the CSV files of a `process` output directory in step with the reviews."""

import logging
import threading
from pathlib import Path

from mothlab.fleet.database import open_for_reading
from mothtrap.batch.csv_export import back_up_orphaned_tables, write_tables
from mothtrap.errors import MothtrapError
from mothtrap.io.file_lock import LockTimeoutError, acquire_lock

_DEBOUNCE_S = 2.0


class TableRefresher:
    """Rewrites the CSV files beside `database_path`, if it has any, once writes pause."""

    def __init__(self, database_path: Path) -> None:
        self._database_path = database_path
        self._timer: threading.Timer | None = None
        self._refresh_lock = threading.Lock()

    def schedule(self) -> None:
        """Refresh after `_DEBOUNCE_S` without another call. The interpreter waits for this before it exits."""
        if self._timer:
            self._timer.cancel()
        if self._database_path.with_name("visits.csv").exists():
            timer = self._timer = threading.Timer(_DEBOUNCE_S, self._refresh)
            timer.daemon = False
            timer.start()

    def _refresh(self) -> None:
        directory = self._database_path.parent
        try:
            with (
                self._refresh_lock,
                acquire_lock(directory, timeout_s=0),
                open_for_reading(self._database_path) as connection,
            ):
                back_up_orphaned_tables(connection, directory)
                write_tables(connection, directory)
        except LockTimeoutError:
            pass  # a running `process` writes the tables when it ends
        except (MothtrapError, OSError) as error:
            logging.getLogger(__name__).warning("Reviews are saved, but the CSV files were not updated: %s", error)
