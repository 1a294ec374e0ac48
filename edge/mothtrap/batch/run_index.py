"""The index of the inputs that an output directory has processed, by content."""

import json
import sqlite3
from collections import Counter
from datetime import date
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from mothtrap.batch.deduplication import MAX_CANDIDATES, MAX_SEQUENCES_PER_IMAGE
from mothtrap.batch.fingerprints import FILE_IDENTITY
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import KINDS
from mothtrap.records.visit import AwareTime, Visit
from mothtrap.store import Store

# The `source` of a salvaged visit whose own row of `sources` was lost.
SALVAGED_SOURCE_ID = "salvaged"


class SequenceSource(Struct, frozen=True, kw_only=True):
    """A processed sequence. It is committed with its visits."""

    id: str
    trap: str
    is_trap_given: bool
    """Whether the user named the trap."""
    camera: str
    night: date
    start: AwareTime
    end: AwareTime
    frame_count: int
    clock_trusted: bool
    is_video: bool = False
    is_dated: bool = True
    complete_directory_count: int = 0
    first_path: bytes = b""
    duration_s: float = 0.0
    """From the first frame to one interval after the last."""
    degraded_s: float = 0.0
    undersized_count: int = 0
    footage: tuple[str, ...] = ()
    is_from_v1: bool = False
    """Its file identities are the sampled checksums of database version 1, without times."""


class RecordingSource(Struct, frozen=True, kw_only=True):
    """A processed event recording. It is committed with its flights."""

    id: str
    trap: str
    suffix: str
    first_us: int
    start: AwareTime | None


class RunIndex:
    """The tables `sources` and `fingerprints` of `store`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get_source(self, source_id: str) -> SequenceSource | None:
        """Return the sequence with this id, or None."""
        return next(iter(self._select_sources("id = ?", source_id)), None)

    def list_night_sources(self, trap: str, night: date) -> list[SequenceSource]:
        """Return the sequences of one trap and night."""
        return self._select_sources("trap = ? AND night = ?", trap, night.isoformat())

    def list_previous_sources(self, trap: str, night: date) -> list[SequenceSource]:
        """Return the sequences of the trap's latest night before `night`."""
        condition = "trap = ?1 AND night = (SELECT max(night) FROM sources WHERE trap = ?1 AND night < ?2)"
        return self._select_sources(condition, trap, night.isoformat())

    def list_camera_sources(self, camera: str, night: date | None = None) -> list[SequenceSource]:
        """Return the sequences that were read from the camera path `camera`, in `night` or in all, latest first."""
        if night:
            return self._select_sources("camera = ? AND night = ?", camera, night.isoformat())
        return self._select_sources("camera = ? ORDER BY rowid DESC", camera)

    def list_traps(self) -> set[str]:
        """Return the ids of the traps that have a source."""
        return {trap for (trap,) in self._fetch_rows("SELECT DISTINCT trap FROM sources")}

    def find_candidates(self, fingerprints: NDArray[np.int64]) -> list[SequenceSource]:
        """Return the sequences that share the most of `fingerprints`."""
        rows = self._fetch_rows(
            "SELECT source FROM json_each(?1) AS given CROSS JOIN fingerprints ON fingerprint = given.value "
            "WHERE NOT EXISTS (SELECT 1 FROM fingerprints WHERE fingerprint = given.value LIMIT 1 OFFSET ?2)",
            json.dumps(np.unique(fingerprints).tolist()),
            MAX_SEQUENCES_PER_IMAGE,
        )
        best = Counter(rows).most_common(MAX_CANDIDATES)
        return [source for (source_id,), _ in best if (source := self.get_source(source_id))]

    def load_identities(self, source_id: str) -> NDArray[Any]:
        """Return the `FILE_IDENTITY` array of a sequence; empty if there is none."""
        rows = self._fetch_rows("SELECT files FROM sources WHERE id = ?", source_id)
        return np.frombuffer(rows[0][0] if rows else b"", FILE_IDENTITY)

    def load_checkpoints(self, source_id: str) -> bytes | None:
        """Return the tracker state at the end of a sequence."""
        return next(
            (data for (data,) in self._fetch_rows("SELECT checkpoints FROM sources WHERE id = ?", source_id)), None
        )

    def load_records[RecordT: (Visit, Flight)](self, record_type: type[RecordT], source_id: str) -> list[RecordT]:
        """Return the records of a source that are not retracted, or have a review."""
        query = f"SELECT body FROM {KINDS[record_type]}s WHERE source = ? AND (NOT retracted OR review IS NOT NULL)"
        return [msgspec.json.decode(body, type=record_type) for (body,) in self._fetch_rows(query, source_id)]

    def save_source(self, source: SequenceSource, identities: NDArray[Any], checkpoints: bytes | None) -> None:
        """Insert or replace a sequence."""
        self.delete_source(source.id)
        body = msgspec.json.encode(source).decode()
        row = (source.id, source.trap, source.night.isoformat(), source.camera, body, identities.tobytes(), checkpoints)
        keys = json.dumps(np.unique(identities["fingerprint"]).tolist())

        def insert_source(connection: sqlite3.Connection) -> None:
            connection.execute("INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            connection.execute(
                "INSERT OR IGNORE INTO fingerprints SELECT value, ? FROM json_each(?)", (source.id, keys)
            )

        self._store.write(insert_source)

    def delete_source(self, source_id: str) -> None:
        """Delete a sequence, if it exists. Its records remain."""
        keys = json.dumps(self.load_identities(source_id)["fingerprint"].tolist())

        def delete_rows(connection: sqlite3.Connection) -> None:
            query = "DELETE FROM fingerprints WHERE fingerprint IN (SELECT value FROM json_each(?)) AND source = ?"
            connection.execute(query, (keys, source_id))
            connection.execute("DELETE FROM sources WHERE id = ?", (source_id,))

        self._store.write(delete_rows)

    def list_recordings(self, fingerprint: str) -> list[RecordingSource]:
        """Return the recordings that begin with the events of `fingerprint`."""
        rows = self._fetch_rows("SELECT body FROM sources WHERE camera = ? AND night IS NULL", fingerprint)
        return [msgspec.json.decode(body, type=RecordingSource) for (body,) in rows]

    def save_recording(self, source: RecordingSource, fingerprint: str) -> None:
        """Insert or replace a recording."""
        row = (source.id, source.trap, fingerprint, msgspec.json.encode(source).decode())
        query = "REPLACE INTO sources VALUES (?, ?, NULL, ?, ?, x'', NULL)"
        self._store.write(lambda connection: connection.execute(query, row))

    def _select_sources(self, condition: str, *parameters: str) -> list[SequenceSource]:
        rows = self._fetch_rows(f"SELECT body FROM sources WHERE night IS NOT NULL AND {condition}", *parameters)
        return [msgspec.json.decode(body, type=SequenceSource) for (body,) in rows]

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        return self._store.read(lambda connection: connection.execute(query, parameters).fetchall())
