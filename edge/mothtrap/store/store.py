"""A data directory: records and their revisions, the outbox, crops and saved state."""

import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec.structs import replace

from mothtrap.config.uplink import StorageSettings
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import KINDS, Record, Status, check_trap_id
from mothtrap.records.night import Night, TaxonCount
from mothtrap.records.status import Counts
from mothtrap.records.visit import UNKNOWN, Visit
from mothtrap.store.abundance import count_taxa
from mothtrap.store.crop_cache import (
    DESK_CROP_SIDE_PX,
    LIVE_CROP_SIDE_PX,
    CropCache,
    encode_crop,
    encode_segment,
    get_crop_path,
)
from mothtrap.store.disk_reserve import RESERVE_BYTES, DiskReserve
from mothtrap.store.keyframes import KeyframeLocation
from mothtrap.store.outbox import Outbox
from mothtrap.store.schema import DATABASE_NAME, save_record
from mothtrap.store.write_buffer import WriteBuffer, WriteOperation

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Store:
    """Manages `trap.db` and `crops/` in `directory`. Not thread-safe.

    Records with an untrusted clock are tagged with `boot_id`. `get_free_bytes` overrides the free disk space.
    `is_live` selects a trap's policy: small crops, a default crop quota and a preallocated disk reserve.
    """

    def __init__(
        self,
        directory: Path,
        settings: StorageSettings | None = None,
        *,
        boot_id: str = "",
        is_live: bool = False,
        read_only: bool = False,
        get_free_bytes: Callable[[], float] | None = None,
    ) -> None:
        self.directory = Path(directory)
        if not read_only:
            (self.directory / "crops").mkdir(parents=True, exist_ok=True)
        self._boot_id = boot_id
        self._crop_side_px = LIVE_CROP_SIDE_PX if is_live else DESK_CROP_SIDE_PX
        get_free_bytes = get_free_bytes or (lambda: shutil.disk_usage(self.directory).free)
        self._crop_cache = CropCache(
            self.directory, settings or StorageSettings(), get_free_bytes, self._is_reviewed, is_live=is_live
        )
        self._reserve = DiskReserve(self.directory, get_free_bytes) if is_live and not read_only else None
        self._write_buffer = WriteBuffer(self.directory / DATABASE_NAME, self._reclaim_space, read_only=read_only)
        self.flush()
        self.outbox = Outbox(self._write_buffer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database. Raises MothtrapError if a full disk left writes buffered."""
        self._write_buffer.close()

    @property
    def dropped_crop_count(self) -> int:
        """The number of crops evicted or not saved since the store was opened."""
        return self._crop_cache.dropped_count

    @property
    def buffered_write_count(self) -> int:
        """The number of writes buffered in memory because the disk is full. Each write and `flush` retries them."""
        return len(self._write_buffer)

    @property
    def quarantined_paths(self) -> list[Path]:
        """The corrupt databases that were renamed and replaced since the store was opened."""
        return self._write_buffer.quarantined_paths

    @property
    def is_reserve_released(self) -> bool:
        """Whether a live trap's disk reserve is partly used, or could not be allocated."""
        return self._reserve is not None and self._reserve.size_bytes < RESERVE_BYTES

    def flush(self) -> None:
        """Retry the buffered writes, and restore the disk reserve if there is space again."""
        self._write_buffer.flush()
        if self._reserve:
            self._reserve.allocate()

    def batch(self) -> AbstractContextManager[None]:
        """Commit all the block's changes together, or none if it raises."""
        return self._write_buffer.batch()

    def put(
        self,
        record: Record,
        crop: "NDArray[Any] | bytes | None" = None,
        *,
        keyframe: KeyframeLocation | None = None,
        source_id: str | None = None,
    ) -> int:
        """Commit `record` with its message, unless it is unchanged. Return its revision, or 0 while buffered.

        Args:
            record: The record. Its `revision` is ignored.
            crop: A visit's RGB image or a flight's point cloud, or its encoded file. It replaces the stored one,
                unless that has been reviewed.
            keyframe: The source frame of a visit.
            source_id: The input of `process` that the record was derived from.
        """
        kind = KINDS[type(record)]
        key = (check_trap_id(record.trap), record.id)
        # Validate now, so that a record that cannot be decoded is never stored.
        record = msgspec.json.decode(msgspec.json.encode(record), type=type(record))
        path = get_crop_path(self.directory, kind, *key) if kind != "night" else None
        if path and crop is not None and not (path.exists() and self._is_reviewed(kind, *key)):
            if not isinstance(crop, bytes):
                crop = encode_crop(crop, self._crop_side_px) if kind == "visit" else encode_segment(crop)
            self._crop_cache.save_file(path, crop)

        def write_record(connection: sqlite3.Connection) -> int:
            query = f"SELECT revision, body FROM {kind}s WHERE trap = ? AND id = ?"
            revision, body = connection.execute(query, key).fetchone() or (0, None)
            stored = body and msgspec.json.decode(body, type=type(record))
            # Encodings are compared, since equal instants with different UTC offsets compare equal.
            if msgspec.json.encode(stored) != msgspec.json.encode(replace(record, revision=revision)):
                revision += 1
                revised = replace(record, revision=revision)
                save_record(connection, revised, boot_id=self._boot_id)
                self.outbox.add_message(connection, revised)
            if path and path.exists():
                connection.execute(f"UPDATE {kind}s SET has_crop = 1 WHERE trap = ? AND id = ? AND NOT has_crop", key)
            if keyframe or source_id:
                connection.execute(
                    f"UPDATE {kind}s SET keyframe = coalesce(?, keyframe), source = coalesce(?, source) "
                    "WHERE trap = ? AND id = ?",
                    (keyframe and msgspec.json.encode(keyframe).decode(), source_id, *key),
                )
            return int(revision)

        return self._write_buffer.write((kind, *key), write_record) or 0

    def read[ResultT](self, operation: Callable[[sqlite3.Connection], ResultT]) -> ResultT:
        """Return `operation(connection)`, which must not write."""
        return self._write_buffer.read(operation)

    def write(self, operation: WriteOperation) -> None:
        """Run `operation(connection)` in a transaction. It is run again if a fault rolls that back."""
        self._write_buffer.write(operation, operation)

    def get[RecordT: Record](self, model_type: type[RecordT], trap: str, record_id: str) -> RecordT | None:
        """Return the record with this type, trap and id, or None."""
        return next(iter(self._select_records(model_type, trap=trap, id=record_id)), None)

    def visits(self, trap: str | None = None, night: date | None = None, *, retracted: bool = False) -> list[Visit]:
        """Return the visits, ordered by trap and start time. `retracted` includes the retracted ones."""
        return self._select_records(Visit, trap=trap, night=night, retracted=None if retracted else 0)

    def iter_visits(self) -> Iterator[Visit]:
        """Yield the result of `visits()` without holding it in memory."""
        for trap, visit_id in self._write_buffer.fetch_rows(
            "SELECT trap, id FROM visits ORDER BY trap, start_s, rowid"
        ):
            if (visit := self.get(Visit, trap, visit_id)) and visit.state != "retracted":
                yield visit

    def get_open_visits(self) -> list[Visit]:
        """Return the visits in state "open", ordered by start time."""
        query = "SELECT body FROM visits WHERE json_extract(body, '$.state') = 'open' ORDER BY start_s"
        return [msgspec.json.decode(body, type=Visit) for (body,) in self._write_buffer.fetch_rows(query)]

    def get_flights(self, trap: str | None = None, night: date | None = None) -> list[Flight]:
        """Return the flights that are not retracted, ordered by trap and start time."""
        return self._select_records(Flight, trap=trap, night=night, retracted=0)

    def get_nights(self, trap: str | None = None, night: date | None = None) -> list[Night]:
        """Return the night records that are not retracted, ordered by trap and start time."""
        return self._select_records(Night, trap=trap, night=night, retracted=0)

    def get_counts(self, trap: str, night: date) -> Counts:
        """Count the night's open and closed visits by the model's taxon, most frequent first."""
        where = "WHERE night = ? AND trap = ?"
        rows = self._write_buffer.fetch_rows(
            "SELECT json_extract(body, '$.taxon'), json_extract(body, '$.rank'), count(*), max(start_s) FROM visits "
            f"{where} AND NOT retracted GROUP BY 1, 2 ORDER BY 3 DESC, 1",
            night.isoformat(),
            trap,
        )
        identified = [(start_s, taxon) for taxon, _, _, start_s in rows if taxon != UNKNOWN]
        return Counts(
            trap=trap,
            night=night,
            counts=tuple(TaxonCount(*row[:3]) for row in rows),
            flights=self.count_flights(trap, night),
            last_taxon=max(identified)[1] if identified else None,
        )

    def count_taxa(self, trap: str, night: date, *, apply_reviews: bool = True) -> tuple[TaxonCount, ...]:
        """Return `abundance.count_taxa` for this database."""
        return self._write_buffer.read(
            lambda connection: count_taxa(connection, trap, night, apply_reviews=apply_reviews)
        )

    def count_flights(self, trap: str, night: date) -> int:
        """Return the number of the night's flights that are not retracted."""
        query = "SELECT count(*) FROM flights WHERE night = ? AND trap = ? AND NOT retracted"
        return int(self._write_buffer.fetch_rows(query, night.isoformat(), trap)[0][0])

    def crop_file(self, record: Visit | Flight) -> Path | None:
        """Return the path of the crop of `record`, or None if it has none."""
        path = get_crop_path(self.directory, KINDS[type(record)], record.trap, record.id)
        return path if path.exists() else None

    def put_status(self, status: Status) -> None:
        """Store `status` in place of the previous one of its kind. It does not enter the outbox."""
        row = (check_trap_id(status.trap), KINDS[type(status)], time.time(), msgspec.json.encode(status).decode())
        query = "INSERT OR REPLACE INTO status VALUES (?, ?, ?, ?)"
        self._write_buffer.write(("status", *row[:2]), lambda connection: connection.execute(query, row))

    def get_status[StatusT: Status](self, model_type: type[StatusT], trap: str) -> StatusT | None:
        """Return the latest status of `trap` with this type, or None."""
        rows = self._write_buffer.fetch_rows(
            "SELECT body FROM status WHERE trap = ? AND kind = ?", trap, KINDS[model_type]
        )
        return msgspec.json.decode(rows[0][0], type=model_type) if rows else None

    def set_state(self, key: str, value: object) -> None:
        """Store any value that msgspec can encode under `key`. None deletes the key."""
        query = "DELETE FROM state WHERE key = :key" if value is None else "REPLACE INTO state VALUES (:key, :value)"
        row = {"key": key, "value": msgspec.json.encode(value)}
        self._write_buffer.write(("state", key), lambda connection: connection.execute(query, row))

    def get_state[ValueT](self, key: str, model_type: type[ValueT]) -> ValueT | None:
        """Return the value of `key` decoded as `model_type`, or None."""
        rows = self._write_buffer.fetch_rows("SELECT value FROM state WHERE key = ?", key)
        return msgspec.json.decode(rows[0][0], type=model_type) if rows else None

    def _reclaim_space(self, requested_bytes: float) -> int:
        freed_bytes = self._crop_cache.evict_oldest(requested_bytes)
        return freed_bytes or (self._reserve.release(requested_bytes) if self._reserve else 0)

    def _is_reviewed(self, kind: str, trap: str, record_id: str) -> bool:
        query = f"SELECT 1 FROM {kind}s WHERE trap = ? AND id = ? AND review IS NOT NULL"
        if hasattr(self, "_write_buffer"):
            return bool(self._write_buffer.fetch_rows(query, trap, record_id))
        # The disk is too full to open the database normally. An immutable connection needs no space.
        uri = f"{(self.directory / DATABASE_NAME).resolve().as_uri()}?immutable=1"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                return connection.execute(query, (trap, record_id)).fetchone() is not None
        except sqlite3.DatabaseError:
            return False

    def _select_records[RecordT: Record](
        self, model_type: type[RecordT], **columns: str | int | date | None
    ) -> list[RecordT]:
        filters = {column: str(value) for column, value in columns.items() if value is not None}
        where = " AND ".join(f"{column} = ?" for column in filters) or "1"
        query = f"SELECT body FROM {KINDS[model_type]}s WHERE {where} ORDER BY trap, start_s, rowid"
        return [
            msgspec.json.decode(body, type=model_type)
            for (body,) in self._write_buffer.fetch_rows(query, *filters.values())
        ]
