"""Locate and open the database of a collector, a `process` output directory or a trap's card."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mothtrap.errors import InputError
from mothtrap.store.schema import DATABASE_NAME, connect


def get_database_path(source: Path) -> Path:
    """Return the database file for `source`, which is that file or its directory. It need not exist."""
    is_database_file = source.is_file() or (source.suffix == ".db" and not source.is_dir())
    return source if is_database_file else source / DATABASE_NAME


def has_database(source: Path) -> bool:
    """Return whether `source` is a `.db` file or a directory that contains the database."""
    return (source / DATABASE_NAME).is_file() or (source.is_file() and source.suffix == ".db")


def find_database(source: Path) -> Path:
    """Return the database file for `source`. Raise `InputError` if it does not exist."""
    path = get_database_path(source)
    if not path.is_file():
        raise InputError(
            f"There is no {path}. Pass a directory written by `mothtrap process`, a trap or `mothlab collect`."
        )
    return path


@contextmanager
def open_for_writing(path: Path) -> Iterator[sqlite3.Connection]:
    """Open or create the database file `path`. A corrupt file raises `InputError` and is not quarantined."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _translate_errors(path), closing(connect(path)) as connection:
        yield connection


@contextmanager
def open_for_reading(source: Path, *, use_copy: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a read-only snapshot of the database at `source`.

    A reader in WAL mode writes index files beside the database. With `use_copy`, or if the directory is read-only,
    a temporary copy is opened instead.
    """
    path = find_database(source)
    with _translate_errors(path), ExitStack() as stack:
        if use_copy or not os.access(path.parent, os.W_OK):
            temp_directory = Path(stack.enter_context(TemporaryDirectory()))
            for file in filter(Path.exists, (path, Path(f"{path}-wal"))):
                shutil.copyfile(file, temp_directory / file.name)
            path = temp_directory / path.name
        connection = stack.enter_context(closing(connect(path, read_only=True)))
        connection.execute("BEGIN")
        yield connection


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot use {path}: {error}.") from error
