"""Recover the readable rows of a corrupt or truncated database."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from mothtrap.records.mqtt_codec import RECORD_TYPES
from mothtrap.records.review import Review
from mothtrap.store.reviews import REVIEW_KINDS, set_review
from mothtrap.store.schema import connect, save_record, transaction

_PLAIN_TABLES = ("messages", "stores", "status", "state", "sources")
_ROWS_PER_QUERY = 200
_MAX_UNREADABLE_QUERIES = 10
_MAX_PAGE_BYTES = 1 << 16


@contextmanager
def open_salvaged(path: Path) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Yield a temporary database of the current version with what can be read of `path`, which is not modified.

    A record whose row is lost is rebuilt from its message. The second value is the number of unreadable ranges of rows;
    it is 0 only if every table was read to its end.
    """
    with TemporaryDirectory() as directory, closing(connect(Path(directory, "salvaged.db"))) as target:
        with closing(_open_padded_copy(path, Path(directory, "damaged.db"))) as source, transaction(target):
            reader = _RowReader(source)
            _copy_tables(reader, target)
            _copy_records(reader, target)
        yield target, reader.error_count


def _open_padded_copy(path: Path, copy_path: Path) -> sqlite3.Connection:
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", f"{copy_path}{suffix}")
    with suppress(FileNotFoundError):  # SQLite ignores a partial last page
        os.truncate(copy_path, -(-copy_path.stat().st_size // _MAX_PAGE_BYTES) * _MAX_PAGE_BYTES)
    connection = sqlite3.connect(copy_path)
    connection.text_factory = lambda data: data.decode(errors="replace")
    with suppress(sqlite3.DatabaseError):
        # This disables the check that rejects a file shorter than its header states.
        connection.execute("PRAGMA writable_schema = ON")
    return connection


class _RowReader:
    """Reads tables by rowid, skipping the pages that are unreadable."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.error_count = 0

    def iter_rows(self, table: str) -> Iterator[dict[str, Any]]:
        next_id, failure_count = 0, 0
        while failure_count < _MAX_UNREADABLE_QUERIES:
            rows = self._fetch_rows(table, f"rowid >= {next_id} ORDER BY rowid LIMIT {_ROWS_PER_QUERY}")
            if rows == []:
                return
            if rows is None:
                self.error_count += failure_count == 0
                row_ids = range(next_id, next_id := next_id + _ROWS_PER_QUERY)
                rows = [row for row_id in row_ids for row in self._fetch_rows(table, f"rowid = {row_id}") or ()]
            else:
                next_id = rows[-1]["row_id"] + 1
            failure_count = 0 if rows else failure_count + 1
            yield from rows

    def _fetch_rows(self, table: str, condition: str) -> list[dict[str, Any]] | None:
        try:
            cursor = self._connection.execute(f"SELECT rowid AS row_id, * FROM {table} WHERE {condition}")
            columns = [description[0] for description in cursor.description]
            return [dict(zip(columns, row, strict=True)) for row in cursor]
        except sqlite3.DatabaseError as error:
            return [] if str(error) == "no such table: sources" else None  # version 1 has none


def _copy_tables(reader: _RowReader, target: sqlite3.Connection) -> None:
    for table in _PLAIN_TABLES:
        columns = [row[1] for row in target.execute(f"PRAGMA table_info({table})")]
        target.executemany(
            f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(columns))})",
            ([row.get(column) for column in columns] for row in reader.iter_rows(table)),
        )


def _copy_records(reader: _RowReader, target: sqlite3.Connection) -> None:
    for kind, record_type in RECORD_TYPES.items():
        for row in reader.iter_rows(f"{kind}s"):
            with suppress(msgspec.DecodeError, TypeError):
                record = msgspec.json.decode(row["body"], type=record_type)
                save_record(target, record)
                target.execute(
                    f"UPDATE {kind}s SET has_crop = ?, source = ?, keyframe = ? WHERE trap = ? AND id = ?",
                    (bool(row["has_crop"]), row.get("source"), row.get("keyframe"), record.trap, record.id),
                )
                if row["review"] and kind in REVIEW_KINDS:
                    set_review(target, kind, record.trap, record.id, msgspec.json.decode(row["review"], type=Review))
        for (payload,) in target.execute("SELECT payload FROM messages WHERE kind = ?", (kind,)):
            with suppress(msgspec.DecodeError, TypeError):
                save_record(target, msgspec.json.decode(payload, type=record_type))
