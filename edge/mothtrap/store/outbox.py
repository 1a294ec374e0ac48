"""The ordered log of record messages. Those that the broker has not acknowledged are pending."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from mothtrap.records.mqtt_codec import KINDS, RECORD_TYPES, Record, add_to_checksum, encode_payload, fork_store_id
from mothtrap.store.write_buffer import WriteBuffer

_CHECKSUM_PAGE_SIZE = 1000


class OutboxMessage(NamedTuple):
    """An encoded record. `number` orders the messages of all traps in one database."""

    number: int
    trap: str
    kind: str
    payload: bytes


class Outbox:
    """The `messages` table. Its length is the number of pending messages."""

    def __init__(self, write_buffer: WriteBuffer) -> None:
        self._write_buffer = write_buffer
        self._store_ids: dict[tuple[int, str], str] = {}
        self._checksums: dict[tuple[str, int], tuple[int, int]] = {}
        self.admit_record: Callable[[Record, int], bool] | None = None
        """If set, a record gets a message only if this returns true for it and its payload size."""

    def __len__(self) -> int:
        return int(self._write_buffer.fetch_rows("SELECT count(*) FROM messages WHERE waiting")[0][0])

    def get_traps(self) -> list[str]:
        """Return the ids of the traps that have a store id."""
        return [trap for (trap,) in self._write_buffer.fetch_rows("SELECT trap FROM stores ORDER BY trap")]

    def get_store_id(self, trap: str) -> str:
        """Return the random id of the sequence of `trap` in this database, creating it if needed."""
        for (stored_id,) in self._write_buffer.fetch_rows("SELECT store_id FROM stores WHERE trap = ?", trap):
            return str(stored_id)
        self._write_buffer.write(("store", trap), lambda connection: self._insert_store_id(connection, trap))
        return self._generate_store_id(trap)

    def get_last_sequence(self, trap: str) -> int:
        """Return the highest sequence number of `trap`, or 0."""
        return self._write_buffer.fetch_rows("SELECT max(sequence) FROM messages WHERE trap = ?", trap)[0][0] or 0

    def get_last_sent_sequence(self, trap: str) -> int:
        """Return the highest acknowledged sequence number of `trap`, or 0."""
        query = "SELECT sequence FROM messages WHERE trap = ? AND NOT waiting ORDER BY sequence DESC LIMIT 1"
        return next((sequence for (sequence,) in self._write_buffer.fetch_rows(query, trap)), 0)

    def add_message(self, connection: sqlite3.Connection, record: Record) -> None:
        """Append the message of `record`, inside the transaction that saves it."""
        self._insert_store_id(connection, record.trap)
        store_id, sequence = connection.execute(
            "SELECT store_id, 1 + coalesce((SELECT max(sequence) FROM messages WHERE trap = :trap), 0) "
            "FROM stores WHERE trap = :trap",
            {"trap": record.trap},
        ).fetchone()
        payload = encode_payload(record, store_id, sequence)
        if self.admit_record is None or self.admit_record(record, len(payload)):
            connection.execute(
                "INSERT INTO messages (trap, sequence, kind, payload) VALUES (?, ?, ?, ?)",
                (record.trap, sequence, KINDS[type(record)], payload),
            )

    def get_pending(self, after: int = 0, limit: int = -1) -> list[OutboxMessage]:
        """Return up to `limit` pending messages whose number is greater than `after`, in order."""
        query = "SELECT number, trap, kind, payload FROM messages WHERE waiting AND number > ? ORDER BY number LIMIT ?"
        return [OutboxMessage(*row) for row in self._write_buffer.fetch_rows(query, after, limit)]

    def mark_sent(self, messages: Sequence[OutboxMessage]) -> None:
        """Record that the broker has acknowledged `messages`."""
        # The payload is matched too, since a database that replaced a corrupt one reuses the numbers.
        query = "UPDATE messages SET waiting = 0 WHERE number = ? AND payload = ?"
        rows = [(message.number, message.payload) for message in messages]
        self._write_buffer.write(("sent", messages[0].number), lambda connection: connection.executemany(query, rows))

    def requeue(self, trap: str, after: int, through: int) -> None:
        """Mark as pending the messages of `trap` with `after` < sequence <= `through`."""
        query = "UPDATE messages SET waiting = 1 WHERE trap = ? AND sequence > ? AND sequence <= ?"
        self._write_buffer.write(
            ("requeue", trap), lambda connection: connection.execute(query, (trap, after, through))
        )

    def compute_checksum(self, trap: str, after: int, through: int) -> int:
        """Return the checksum of the messages of `trap` with `after` < sequence <= `through`."""
        key = (self.get_store_id(trap), after)
        cached_through, checksum = self._checksums.get(key, (after, 0))
        if cached_through > through:
            cached_through, checksum = after, 0
        query = "SELECT payload FROM messages WHERE trap = ? AND sequence > ? AND sequence <= ?"
        for first in range(cached_through, through, _CHECKSUM_PAGE_SIZE):
            for (payload,) in self._write_buffer.fetch_rows(
                query, trap, first, min(first + _CHECKSUM_PAGE_SIZE, through)
            ):
                checksum = add_to_checksum(checksum, payload)
        self._checksums[key] = (max(through, after), checksum)
        return checksum

    def fork_sequence(self, trap: str) -> None:
        """Give `trap` a new store id, and replace its messages by one for the latest revision of each record."""
        store_id = fork_store_id(self.get_store_id(trap))

        def write(connection: sqlite3.Connection) -> None:
            connection.execute("UPDATE stores SET store_id = ? WHERE trap = ?", (store_id, trap))
            connection.execute("DELETE FROM messages WHERE trap = ?", (trap,))
            for kind, record_type in RECORD_TYPES.items():
                for (body,) in connection.execute(f"SELECT body FROM {kind}s WHERE trap = ? ORDER BY rowid", (trap,)):
                    self.add_message(connection, msgspec.json.decode(body, type=record_type))

        self._write_buffer.write(("fork", trap), write)

    def _insert_store_id(self, connection: sqlite3.Connection, trap: str) -> None:
        connection.execute("INSERT OR IGNORE INTO stores VALUES (?, ?)", (trap, self._generate_store_id(trap)))

    def _generate_store_id(self, trap: str) -> str:
        return self._store_ids.setdefault((len(self._write_buffer.quarantined_paths), trap), os.urandom(6).hex())
