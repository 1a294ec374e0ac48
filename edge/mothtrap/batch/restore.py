"""Restore the records, reviews and run index of a damaged database to its replacement."""

import sqlite3
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from mothtrap.batch.fingerprints import FILE_IDENTITY
from mothtrap.batch.run_index import SALVAGED_SOURCE_ID, RecordingSource, RunIndex, SequenceSource
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import RECORD_TYPES
from mothtrap.records.review import Review
from mothtrap.records.visit import Visit
from mothtrap.store import Store
from mothtrap.store.keyframes import KeyframeLocation
from mothtrap.store.recovery import open_salvaged
from mothtrap.store.reviews import REVIEW_KINDS, set_review


def restore_database(store: Store, damaged_path: Path) -> int:
    """Copy what can be read of `damaged_path` to `store`, in one transaction. Return the number of records."""
    with open_salvaged(damaged_path) as (salvaged, _), store.batch():
        for table in ("status", "state"):
            rows = salvaged.execute(f"SELECT * FROM {table}").fetchall()
            store.write(partial(_insert_rows, table=table, rows=rows))
        source_ids = _restore_sources(RunIndex(store), salvaged)
        record_count = 0
        for kind, record_type in RECORD_TYPES.items():
            for body, review, source_id, keyframe in salvaged.execute(
                f"SELECT body, review, source, keyframe FROM {kind}s"
            ):
                record = msgspec.json.decode(body, type=record_type)
                if source_id not in source_ids:
                    source_id = SALVAGED_SOURCE_ID if isinstance(record, Visit) else None
                location = msgspec.json.decode(keyframe, type=KeyframeLocation) if keyframe else None
                store.put(
                    record, keyframe=location, source_id=record.recording if isinstance(record, Flight) else source_id
                )
                record_count += 1
                if review and kind in REVIEW_KINDS:
                    decoded = msgspec.json.decode(review, type=Review)
                    store.write(partial(set_review, kind=kind, trap=record.trap, record_id=record.id, review=decoded))
        return record_count


def _restore_sources(index: RunIndex, salvaged: sqlite3.Connection) -> set[str]:
    source_ids = set()
    for source_id, night, camera, body, files, checkpoints in salvaged.execute(
        "SELECT id, night, camera, body, files, checkpoints FROM sources"
    ):
        with suppress(ValueError, TypeError):  # a row that was partly overwritten
            if night is None:
                index.save_recording(msgspec.json.decode(body, type=RecordingSource), camera)
            else:
                source = msgspec.json.decode(body, type=SequenceSource)
                index.save_source(source, np.frombuffer(files, FILE_IDENTITY), checkpoints)
            source_ids.add(source_id)
    return source_ids


def _insert_rows(connection: sqlite3.Connection, table: str, rows: list[tuple[object, ...]]) -> None:
    for row in rows:
        connection.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
