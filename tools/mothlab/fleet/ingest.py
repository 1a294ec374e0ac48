"""Classify received messages, and store a batch of them in one transaction."""

import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from mothlab.fleet.conflicts import report_conflict
from mothlab.fleet.reconciliation import Reconciler
from mothlab.fleet.sequence_gaps import ReceivedSequences, load_received, save_received
from mothtrap.io.atomic_write import write_atomically
from mothtrap.records.flight import Flight
from mothtrap.records.message_parser import PAYLOAD_LIMIT_BYTES, ParsedMessage, Rejection, parse_message
from mothtrap.records.mqtt_codec import KINDS, STATUS_TYPES, Record, Status, get_store_root, is_trap_id
from mothtrap.records.status import Health
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.store.reviews import carry_flight_reviews, carry_reviews
from mothtrap.store.schema import save_record, transaction

_MAX_REJECTED_ROWS = 10_000
_REJECTED_PREFIX_BYTES = 4096
_MAX_VIEWS_PER_TRAP = 100
_IGNORED_KINDS = ("stored", "traps", "update", "result")
_JPEG_SIGNATURE = b"\xff\xd8\xff"


class RejectedMessage(NamedTuple):
    """An invalid message, with the start of its payload."""

    topic: str
    rejection: Rejection
    payload_prefix: bytes


class ClearedStatus(NamedTuple):
    """An empty payload, which removes a retained status."""

    trap: str
    kind: str


class ImageMessage(NamedTuple):
    """A visit's crop, or a view of the sheet if `visit_id` is None."""

    topic: str
    trap: str
    visit_id: str | None
    jpeg: bytes


type IncomingMessage = ParsedMessage | RejectedMessage | ClearedStatus | ImageMessage


def classify_message(topic: str, payload: bytes) -> IncomingMessage | None:
    """Parse a message. Return None for the topics that a collector does not store."""
    message = parse_message(topic, payload)
    if isinstance(message, ParsedMessage):
        return message
    match topic.split("/")[1:]:
        case [_, kind, *_] if kind in _IGNORED_KINDS:
            return None
        case [trap, kind] if kind in STATUS_TYPES and not payload:
            return ClearedStatus(trap, kind)
        case [trap, "image", "view" as name] | [trap, "image", "crop", name] if is_trap_id(trap):
            if payload.startswith(_JPEG_SIGNATURE) and len(payload) <= PAYLOAD_LIMIT_BYTES:
                return ImageMessage(topic, trap, None if topic.endswith("/image/view") else unquote(name), payload)
            message = Rejection("malformed", f"not a JPEG of up to {PAYLOAD_LIMIT_BYTES} bytes")
    return RejectedMessage(topic, message, payload[:_REJECTED_PREFIX_BYTES])


def store_batch(connection: sqlite3.Connection, messages: Sequence[IncomingMessage]) -> set[str]:
    """Commit `messages`. Return the traps that are due a receipt."""
    with transaction(connection):
        writer = BatchWriter(connection, is_live=True)
        for message in messages:
            writer.add_message(message)
        return writer.finish()


def count_rejected_messages(connection: sqlite3.Connection) -> dict[str, int]:
    """Return the number of rejected messages by reason."""
    return dict(connection.execute("SELECT reason, count FROM set_aside_counts ORDER BY reason"))


def get_data_directory(connection: sqlite3.Connection) -> Path:
    """Return the directory of the database file of `connection`."""
    return Path(connection.execute("PRAGMA database_list").fetchone()[2]).parent


class BatchWriter:
    """Stores messages inside the caller's transaction. `is_live` is false for messages that are read from a card."""

    def __init__(self, connection: sqlite3.Connection, *, is_live: bool) -> None:
        self._connection, self._is_live, self._now_s = connection, is_live, time.time()
        self._directory = get_data_directory(connection)
        self._stores: dict[str, dict[str, ReceivedSequences]] = {}
        """By trap, in the order in which the stores were first seen."""
        self._reconcilers: dict[str, Reconciler] = {}
        self._changed_nights: set[tuple[str, date]] = set()
        self._changed_recordings: set[tuple[str, str]] = set()
        self._traps_due: set[str] = set()
        self._images: list[ImageMessage] = []
        self._rejected: list[RejectedMessage] = []

    def add_message(self, message: IncomingMessage) -> None:
        """Store one message. Call `finish` after the last."""
        if isinstance(message, ParsedMessage):
            if isinstance(message.content, Record):
                self._add_record_message(message, message.content)
            else:
                self._get_received(message.content.trap, message.envelope.store_id).expect(message.envelope.sequence)
                self._save_status(message.content)
        elif isinstance(message, ClearedStatus):
            self._connection.execute("DELETE FROM status WHERE trap = ? AND kind = ?", message)
        elif isinstance(message, ImageMessage):
            self._images.append(message)
        else:
            self._rejected.append(message)

    def add_record(self, record: Record, store_id: str | None, *, wins_tie: bool = False) -> None:
        """Store a record of the store `store_id`, or by its revision alone if the store is not known."""
        trap = record.trap
        if store_id:
            self._get_received(trap, store_id)
        if store_id and len(self._stores[trap]) > 1:
            if trap not in self._reconcilers:
                self._reconcilers[trap] = Reconciler(self._connection, trap, next(iter(self._stores[trap])))
            self._reconcilers[trap].add_copy(record, store_id, wins_tie=wins_tie)
        else:
            save_record(self._connection, record, wins_tie=wins_tie)
            self.note_change(record)

    def finish(self) -> set[str]:
        """Reconcile the stores, carry reviews, and return the traps with new records or with gaps."""
        for reconciler in self._reconcilers.values():
            for record in reconciler.update_records():
                self.note_change(record)
        for trap, night in sorted(self._changed_nights):
            carry_reviews(self._connection, self._directory, trap, night)
        for trap, recording in self._changed_recordings:
            carry_flight_reviews(self._connection, self._directory, trap, recording)
        for trap, stores in self._stores.items():
            save_received(self._connection, trap, stores)
        for image in self._images:
            self._save_image(image)
        self._save_rejected()
        return self._traps_due | {
            trap for trap, stores in self._stores.items() if any(received.gaps for received in stores.values())
        }

    def _add_record_message(self, message: ParsedMessage, record: Record) -> None:
        trap, store_id = record.trap, message.envelope.store_id
        is_new = self._get_received(trap, store_id).add_message(message.envelope.sequence, message.payload)
        if not is_new:
            query = f"SELECT 1 FROM {message.kind}s WHERE trap = ? AND id = ?"
            is_stored = self._connection.execute(query, (trap, record.id)).fetchone()
            if not is_stored and message.envelope.sequence and trap not in self._reconcilers:
                report_conflict(self._connection, trap, "fork")
        elif self._is_live and len(self._stores[trap]) > 1 and self._has_later_fork(trap, store_id):
            report_conflict(self._connection, trap, "clone")
        self.add_record(record, store_id, wins_tie=is_new)
        self._traps_due.add(trap)

    def _has_later_fork(self, trap: str, store_id: str) -> bool:
        """A restored card replaces its original. Only a clone leaves the original publishing."""
        forks = [other for other in self._stores[trap] if get_store_root(other) == get_store_root(store_id)]
        return forks[-1] != store_id

    def _get_received(self, trap: str, store_id: str) -> ReceivedSequences:
        if trap not in self._stores:
            self._stores[trap] = load_received(self._connection, trap)
        stores = self._stores[trap]
        if store_id not in stores:
            if get_store_root(store_id) in map(get_store_root, stores):
                report_conflict(self._connection, trap, "fork")
            stores[store_id] = ReceivedSequences()
        return stores[store_id]

    def note_change(self, record: Record) -> None:
        """Have `finish` carry the reviews of the night or recording of `record`."""
        if not isinstance(record, Flight):
            self._changed_nights.add((record.trap, record.night))
        elif record.recording:
            self._changed_recordings.add((record.trap, record.recording))

    def _save_status(self, status: Status) -> None:
        body = msgspec.json.encode(status).decode()
        # A retained message that is delivered again does not update the time at which the trap was last seen.
        self._connection.execute(
            "INSERT INTO status VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET heard_s = excluded.heard_s, body = excluded.body WHERE body != excluded.body",
            (status.trap, KINDS[type(status)], self._now_s, body),
        )
        if isinstance(status, Health):
            time_s = status.time.timestamp() if status.clock_trusted else self._now_s
            self._connection.execute("REPLACE INTO health_history VALUES (?, ?, ?)", (status.trap, time_s, body))

    def _save_image(self, image: ImageMessage) -> None:
        key = (image.trap, image.visit_id)
        if image.visit_id is None and load_received(self._connection, image.trap):
            path = self._directory / "views" / image.trap / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}.jpg"
            for old_path in sorted(path.parent.glob("*.jpg"))[: 1 - _MAX_VIEWS_PER_TRAP]:
                old_path.unlink()
        elif self._connection.execute("UPDATE visits SET has_crop = 1 WHERE trap = ? AND id = ?", key).rowcount:
            path = get_crop_path(self._directory, "visit", image.trap, str(image.visit_id))
            if path.exists():  # a review may refer to it
                return
        else:
            self._rejected.append(RejectedMessage(image.topic, Rejection("foreign", "unknown trap or visit"), b""))
            return
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(image.jpeg)

    def _save_rejected(self) -> None:
        if not self._rejected:
            return
        self._connection.executemany(
            "INSERT INTO set_aside (heard_s, topic, reason, detail, payload) VALUES (?, ?, ?, ?, ?)",
            [(self._now_s, topic[:300], *rejection, prefix) for topic, rejection, prefix in self._rejected],
        )
        self._connection.execute("DELETE FROM set_aside WHERE number <= last_insert_rowid() - ?", (_MAX_REJECTED_ROWS,))
        self._connection.executemany(
            "INSERT INTO set_aside_counts VALUES (?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count",
            Counter(message.rejection.reason for message in self._rejected).items(),
        )
