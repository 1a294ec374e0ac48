"""Open the database of a trap, a `process` output directory or a collector, and save records in it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from mothtrap.errors import InputError
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import RECORD_TYPES, Record
from mothtrap.records.night import Night, get_effort_min, get_reported_status, has_sheet_camera
from mothtrap.records.visit import Visit
from mothtrap.store.ddl import COUNTED_NAME, DATABASE_VERSION, create_derived_objects, create_tables
from mothtrap.store.migrations import migrate_from_v1

DATABASE_NAME = "trap.db"
SHEET_WATCHED = "watched"
_APPLICATION_ID = int.from_bytes(b"moth")

_COPIED_COLUMNS = (
    *("revision", "night", "start_s", "end_s", "retracted", "simulated"),
    *("confidence", "effort_min", "status", "expected_count", "body"),
)
_UPSERTS = {
    record_type: f"""
        INSERT INTO {kind}s (trap, id, name, doubtful_boot, {", ".join(_COPIED_COLUMNS)})
        VALUES (?, ?, ?, ?{", ?" * len(_COPIED_COLUMNS)})
        ON CONFLICT (trap, id) DO UPDATE SET
            {", ".join(f"{column} = excluded.{column}" for column in _COPIED_COLUMNS)},
            name = {COUNTED_NAME.format(kind=kind, model_name="excluded.name")},
            doubtful_boot = iif(excluded.doubtful_boot IS NULL, NULL, coalesce(doubtful_boot, excluded.doubtful_boot))
        WHERE ? OR excluded.revision + ? > revision"""
    for kind, record_type in RECORD_TYPES.items()
}


def connect(path: Path, *, read_only: bool = False) -> sqlite3.Connection:
    """Open or create the database at `path`, in autocommit mode.

    An earlier version is migrated: in place, or in a temporary copy if `read_only` is set.
    Raises InputError for a database of another program or of a newer version.
    """
    connection = _open_uri(f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}")
    try:
        if not read_only and _is_empty(connection):
            _initialise_database(connection)
        if _read_version(connection, path) < DATABASE_VERSION:
            if read_only:
                with closing(connection) as original:
                    connection = _open_uri("")
                    original.backup(connection)
            with transaction(connection):
                if _read_version(connection, path) == 1:  # another process may have migrated it
                    migrate_from_v1(connection)
            connection.execute(f"PRAGMA query_only = {read_only}")
        connection.execute("PRAGMA synchronous = FULL")
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock for the block; commit at its end, or roll back if it raises."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def save_record(
    connection: sqlite3.Connection, record: Record, *, boot_id: str = "", wins_tie: bool = False, force: bool = False
) -> None:
    """Insert `record`, or update a stored one of lower revision. Its review and crop are kept.

    `wins_tie` also updates one of equal revision, and `force` one of any revision.
    """
    type_columns: tuple[object, ...]
    if isinstance(record, Night):
        expected_count = sum(taxon.count for taxon in record.counts)
        type_columns = (None, get_effort_min(record), get_reported_status(record), expected_count)
    else:
        type_columns = (record.confidence, None, None, None)
    connection.execute(
        _UPSERTS[type(record)],
        (
            *(record.trap, record.id, get_counted_name(record), None if record.clock_trusted else boot_id),
            record.revision,
            record.night and record.night.isoformat(),
            record.start and record.start.timestamp(),
            record.end and record.end.timestamp(),
            record.state == "retracted",
            record.simulated,
            *type_columns,
            msgspec.json.encode(record).decode(),
            *(force, wins_tie),
        ),
    )


def get_counted_name(record: Record) -> str | None:
    """Return the `name` column of `record` without a review, or None if it does not count.

    A night counts only if the sheet camera gave usable images.
    """
    if record.state == "retracted":
        return None
    if isinstance(record, Visit):
        return record.taxon
    if isinstance(record, Flight):
        return record.group
    return SHEET_WATCHED if has_sheet_camera(record) and get_effort_min(record) != 0 else None


def _open_uri(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30, check_same_thread=False)


def _is_empty(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _initialise_database(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    with transaction(connection):
        if _is_empty(connection):  # another process may have initialised it
            create_tables(connection)
            create_derived_objects(connection)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


def _read_version(connection: sqlite3.Connection, path: Path) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path} is not a mothtrap database.")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > DATABASE_VERSION:
        raise InputError(f"{path} was written by a newer mothtrap (format {version}). Upgrade to open it.")
    return int(version)
