"""Convert and match the run index of database version 1, which held checksums of a sample of each sequence's files."""

import os
import sqlite3
import zlib
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from mothtrap.batch.fingerprints import FILE_IDENTITY
from mothtrap.batch.run_index import RunIndex, SequenceSource
from mothtrap.batch.sequences import FrameSequence
from mothtrap.batch.timestamps import to_local_time
from mothtrap.records.visit import AwareTime
from mothtrap.store import Store

_SAMPLED_BYTES = 1 << 15


class _Entry(Struct, kw_only=True):
    stream: str
    trap: str
    trap_was_given: bool
    night: date
    camera_checksum: int = msgspec.field(default=0, name="place")
    samples: list[tuple[int, int]] = []
    """The checksums of the name and the content of each sampled file."""
    complete_directory_count: int = msgspec.field(default=0, name="whole_folders")
    visit_ids: list[str] = []
    start: AwareTime | None = None
    end: AwareTime | None = None
    frames: int = 0
    clock_trusted: bool = True


class _Page(Struct):
    entries: list[_Entry]


def convert_v1_index(store: Store) -> bool:
    """Move the entries in the state keys `archive/*` to the run index. Return whether it has any such entries."""
    query = "SELECT key, value FROM state WHERE key GLOB 'archive/*'"
    with store.batch():
        for key, value in store.read(lambda connection: connection.execute(query).fetchall()):
            for entry in msgspec.json.decode(value, type=_Page).entries:
                _convert_entry(store, entry, is_dated=key != "archive/undated")
            store.set_state(key, None)
    query = "SELECT 1 FROM sources WHERE camera GLOB 'v1:*'"
    return store.read(lambda connection: connection.execute(query).fetchone()) is not None


def get_v1_camera_key(camera: str) -> str:
    """Return the `SequenceSource.camera` of a converted entry that was read from the camera path `camera`."""
    return f"v1:{zlib.crc32(os.fsencode(camera))}"


def match_v1_sources(index: RunIndex, sequence: FrameSequence) -> list[tuple[SequenceSource, float]]:
    """Return the converted entries that are the footage of `sequence`, each with the shift of its times in seconds."""
    checksums = np.array([_compute_checksum(file.path) for file in sequence])
    start = to_local_time(sequence.start_s, sequence.zone)
    matches = []
    for source in index.find_candidates(checksums):
        samples = np.unique(index.load_identities(source.id)["fingerprint"])
        expected_count = len(samples) * min(len(sequence) / source.frame_count, 1)
        if not source.is_from_v1 or 2 * np.isin(samples, checksums).sum() <= expected_count:
            continue
        if not source.is_dated:
            matches.append((source, (start - source.start).total_seconds()))
        elif abs(source.night - sequence.night) <= timedelta(days=1):
            zone_shift = source.start.replace(tzinfo=sequence.zone) - source.start
            matches.append((source, 0.0 if start == source.start else zone_shift.total_seconds()))
    return matches


def _convert_entry(store: Store, entry: _Entry, *, is_dated: bool) -> None:
    if not (entry.start and entry.end and entry.frames):
        return
    source = SequenceSource(
        id=f"{entry.night}/{entry.stream}",
        trap=entry.trap,
        is_trap_given=entry.trap_was_given,
        camera=f"v1:{entry.camera_checksum}",
        night=entry.night,
        start=entry.start,
        end=entry.end,
        frame_count=entry.frames,
        clock_trusted=entry.clock_trusted,
        is_dated=is_dated,
        complete_directory_count=entry.complete_directory_count,
        duration_s=(entry.end - entry.start).total_seconds(),
        is_from_v1=True,
    )
    identities = np.array([(checksum, 0, 0) for _, checksum in entry.samples], FILE_IDENTITY)
    RunIndex(store).save_source(source, identities, None)
    store.write(partial(_link_visits, [(source.id, entry.trap, visit_id) for visit_id in entry.visit_ids]))


def _link_visits(rows: list[tuple[str, str, str]], connection: sqlite3.Connection) -> None:
    connection.executemany("UPDATE visits SET source = ? WHERE trap = ? AND id = ?", rows)


def _compute_checksum(path: Path) -> int:
    with suppress(OSError), path.open("rb") as file:
        size_bytes = file.seek(0, os.SEEK_END)
        file.seek(max(size_bytes - _SAMPLED_BYTES, 0) // 2)
        return zlib.crc32(file.read(_SAMPLED_BYTES), size_bytes)
    return 0
