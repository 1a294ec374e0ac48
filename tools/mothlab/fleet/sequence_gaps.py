"""Track which sequence numbers of a store have been received."""

import sqlite3
from bisect import bisect_right
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from mothtrap.records.mqtt_codec import Checksum, Receipt, add_to_checksum

SequenceRange = tuple[int, int]


@dataclass(slots=True)
class ReceivedSequences:
    """All numbers up to `newest`, except the inclusive ranges in `gaps`."""

    newest: int = 0
    gaps: list[SequenceRange] = field(default_factory=list)
    checksum: int = 0
    checksum_after: int = 0
    """Messages up to this number were received by version 1, and are not part of `checksum`."""

    @property
    def stored(self) -> int:
        """The highest number up to which none is missing."""
        return self.gaps[0][0] - 1 if self.gaps else self.newest

    def expect(self, sequence: int) -> None:
        """Record that the store has produced messages up to `sequence`."""
        if sequence > self.newest:
            joins_last_gap = self.gaps and self.gaps[-1][1] == self.newest
            self.gaps.append((self.gaps.pop()[0] if joins_last_gap else self.newest + 1, sequence))
            self.newest = sequence

    def add_message(self, sequence: int, payload: bytes) -> bool:
        """Mark `sequence` as received. Return whether it was new."""
        if sequence == self.newest + 1:
            self.newest = sequence
        else:
            self.expect(sequence)
            index = bisect_right(self.gaps, sequence, key=lambda gap: gap[0]) - 1
            if index < 0 or sequence > self.gaps[index][1]:
                return False
            first, last = self.gaps[index]
            self.gaps[index : index + 1] = [
                gap for gap in ((first, sequence - 1), (sequence + 1, last)) if gap[0] <= gap[1]
            ]
        if sequence > self.checksum_after:
            self.checksum = add_to_checksum(self.checksum, payload)
        return True


def load_received(connection: sqlite3.Connection, trap: str) -> dict[str, ReceivedSequences]:
    """Return the sequences of each store of `trap`, in the order in which the stores were first seen."""
    query = "SELECT store_id, newest, gaps, checksum, checksum_after FROM received WHERE trap = ? ORDER BY rowid"
    return {
        store_id: ReceivedSequences(newest, msgspec.json.decode(gaps, type=list[SequenceRange]), *checksum)
        for store_id, newest, gaps, *checksum in connection.execute(query, (trap,))
    }


def save_received(connection: sqlite3.Connection, trap: str, stores: dict[str, ReceivedSequences]) -> None:
    """Save the sequences of each store of `trap`."""
    connection.executemany(
        "INSERT INTO received (trap, store_id, stored, newest, gaps, checksum) VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO UPDATE SET stored = excluded.stored, newest = excluded.newest, gaps = excluded.gaps, "
        "checksum = excluded.checksum",
        [
            (
                trap,
                store_id,
                received.stored,
                received.newest,
                msgspec.json.encode(received.gaps).decode(),
                received.checksum,
            )
            for store_id, received in stores.items()
        ],
    )


def build_receipt(connection: sqlite3.Connection, trap: str, now: datetime) -> Receipt:
    """Return the receipt for all stores of `trap`, the newest first."""
    stores = load_received(connection, trap)
    *others, (store_id, sequence) = [(store_id, received.stored) for store_id, received in stores.items()] or [("", 0)]
    checksums = {
        store_id: Checksum(received.checksum_after, received.checksum)
        for store_id, received in stores.items()
        if not received.gaps
    }
    return Receipt(store_id=store_id, sequence=sequence, other_stores=dict(others), checksums=checksums, time=now)


def load_gaps_by_trap(connection: sqlite3.Connection) -> dict[str, list[SequenceRange]]:
    """Return the missing ranges of each trap that has any."""
    gaps_by_id: dict[str, list[SequenceRange]] = {}
    for trap, gaps in connection.execute("SELECT trap, gaps FROM received WHERE stored < newest ORDER BY trap"):
        gaps_by_id.setdefault(trap, []).extend(msgspec.json.decode(gaps, type=list[SequenceRange]))
    return gaps_by_id


def count_missing(gaps: list[SequenceRange]) -> int:
    """Return the number of messages in `gaps`."""
    return sum(last - first + 1 for first, last in gaps)


def format_gaps(gaps: list[SequenceRange], max_count: int = 4) -> str:
    """Format the first `max_count` ranges, such as "1-3, 7"."""
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in gaps[:max_count]]
    return ", ".join(ranges) + (", ..." if len(gaps) > max_count else "")
