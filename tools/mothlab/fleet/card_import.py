"""Merge a trap's data directory, from its card, into a collector's database."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

import msgspec

from mothlab.fleet.database import find_database, open_for_reading
from mothlab.fleet.ingest import BatchWriter, get_data_directory
from mothtrap.errors import InputError
from mothtrap.io.atomic_write import write_atomically
from mothtrap.records.message_parser import ParsedMessage, find_record_error, parse_message
from mothtrap.records.mqtt_codec import RECORD_TYPES, Record, build_topic, is_trap_id
from mothtrap.records.review import Review
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.store.recovery import open_salvaged
from mothtrap.store.reviews import REVIEW_KINDS, ReviewKind, set_review
from mothtrap.store.schema import transaction

# Short transactions let a running collector continue meanwhile.
_ROWS_PER_COMMIT = 2000


@dataclass
class ImportResult:
    """The number of records read by kind, the number of crops copied, and what could not be read."""

    record_counts: Counter[str] = field(default_factory=Counter)
    crop_count: int = 0
    error_messages: list[str] = field(default_factory=list)


def import_card(connection: sqlite3.Connection, card_path: Path) -> ImportResult:
    """Merge the records, crops, reviews and statuses at `card_path`, which is not modified. This is idempotent.

    Corrupt databases, including those that the trap has quarantined, contribute their readable rows.

    Raises:
        InputError: There is no database at `card_path`, or nothing could be recovered from it.
    """
    path, result = find_database(card_path), ImportResult()
    if path.parent.resolve() == get_data_directory(connection).resolve():
        raise InputError(f"{card_path} is the collector's own directory. Give another one as --out.")
    for source_path in [*sorted(path.parent.glob("damaged-*.db")), path]:
        with _open_card(source_path) as (card, is_damaged):
            count_before = result.record_counts.total()
            _CardImporter(connection, card, path.parent, result).import_tables()
        if is_damaged:
            record_count = result.record_counts.total() - count_before
            result.error_messages.append(
                f"{source_path} is damaged: recovered {record_count} records; others may be lost."
            )
    if is_damaged and not result.record_counts.total():
        raise InputError(f"{path} is damaged or is not a database, and no record could be recovered from it.")
    return result


@contextmanager
def _open_card(path: Path) -> Iterator[tuple[sqlite3.Connection, bool]]:
    """Yield a readable copy of the database at `path`, and whether the original is damaged."""
    with ExitStack() as stack:
        is_intact = False
        try:
            card = stack.enter_context(open_for_reading(path, use_copy=True))
            with suppress(sqlite3.DatabaseError):
                has_whole_pages = path.stat().st_size % card.execute("PRAGMA page_size").fetchone()[0] == 0
                is_intact = has_whole_pages and card.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
        except InputError as error:
            if path.stat().st_size and not isinstance(error.__cause__, sqlite3.DatabaseError):
                raise
        yield (card, False) if is_intact else (stack.enter_context(open_salvaged(path))[0], True)


class _CardImporter:
    def __init__(
        self, connection: sqlite3.Connection, card: sqlite3.Connection, card_directory: Path, result: ImportResult
    ) -> None:
        self._connection, self._card, self._result = connection, card, result
        self._card_directory, self._directory = card_directory, get_data_directory(connection)

    def import_tables(self) -> None:
        with transaction(self._connection):
            self._connection.executemany(
                "INSERT INTO status VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET heard_s = excluded.heard_s, body = excluded.body WHERE excluded.heard_s > heard_s",
                self._card.execute("SELECT trap, kind, heard_s, body FROM status"),
            )
        self._import_messages()
        store_ids = dict(self._card.execute("SELECT trap, store_id FROM stores"))
        for kind in RECORD_TYPES:
            for rows in batched(
                self._card.execute(f"SELECT body, review FROM {kind}s"), _ROWS_PER_COMMIT, strict=False
            ):
                self._import_records(kind, rows, store_ids)

    def _import_messages(self) -> None:
        """The messages go through the same rules as those from a broker, which also fills the sequence gaps."""
        cursor = self._card.execute("SELECT trap, kind, payload FROM messages ORDER BY number")
        for rows in batched(cursor, _ROWS_PER_COMMIT, strict=False):
            with transaction(self._connection):
                writer = BatchWriter(self._connection, is_live=False)
                for trap, kind, payload in rows:
                    message = isinstance(payload, bytes) and parse_message(build_topic(trap, kind), payload)
                    if isinstance(message, ParsedMessage):
                        writer.add_message(message)
                writer.finish()

    def _import_records(self, kind: str, rows: Iterable[tuple[str, str | None]], store_ids: dict[str, str]) -> None:
        reviews = [(record, review) for body, review in rows if (record := self._decode_record(kind, body))]
        with transaction(self._connection):
            writer = BatchWriter(self._connection, is_live=False)
            for record, _ in reviews:
                writer.add_record(record, store_ids.get(record.trap))
            writer.finish()
        self._result.record_counts[kind] += len(reviews)
        if kind not in REVIEW_KINDS:
            return
        crop_keys = [(record.trap, record.id) for record, _ in reviews if self._copy_crop(kind, record)]
        with transaction(self._connection):
            self._connection.executemany(f"UPDATE {kind}s SET has_crop = 1 WHERE trap = ? AND id = ?", crop_keys)
            writer = BatchWriter(self._connection, is_live=False)
            for record, review in reviews:
                if review:
                    self._merge_review(kind, record, msgspec.json.decode(review, type=Review))
                    writer.note_change(record)
            writer.finish()

    def _decode_record(self, kind: str, body: str) -> Record | None:
        with suppress(msgspec.DecodeError):
            record = msgspec.json.decode(body, type=RECORD_TYPES[kind])
            if is_trap_id(record.trap) and not find_record_error(record):
                return record
        self._result.error_messages.append(f"A {kind} on the card cannot be read: {body[:80]!r}")
        return None

    def _copy_crop(self, kind: str, record: Record) -> bool:
        source = get_crop_path(self._card_directory, kind, record.trap, record.id)
        if not source.is_file(follow_symlinks=False):
            return False
        content, target = source.read_bytes(), get_crop_path(self._directory, kind, record.trap, record.id)
        if not target.exists() or (target.read_bytes() != content and not self._load_review(kind, record)):
            with write_atomically(target) as temp_path:
                temp_path.write_bytes(content)
            self._result.crop_count += 1
        return True

    def _merge_review(self, kind: ReviewKind, record: Record, review: Review) -> None:
        stored = self._load_review(kind, record)
        # A review that has been carried to another record must not come back as a second one.
        query = (
            f"SELECT 1 FROM {kind}s WHERE night IS ? AND trap = ? AND id != ? AND review = ? "
            f"AND (SELECT retracted FROM {kind}s WHERE trap = ?2 AND id = ?3)"
        )
        key = (record.night and record.night.isoformat(), record.trap, record.id, msgspec.json.encode(review).decode())
        if (stored is None or stored.time < review.time) and not self._connection.execute(query, key).fetchone():
            set_review(self._connection, kind, record.trap, record.id, review)

    def _load_review(self, kind: str, record: Record) -> Review | None:
        query = f"SELECT review FROM {kind}s WHERE trap = ? AND id = ?"
        (review,) = self._connection.execute(query, (record.trap, record.id)).fetchone()
        return msgspec.json.decode(review, type=Review) if review else None
