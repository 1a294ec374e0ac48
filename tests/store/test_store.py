import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import simplejpeg

from mothtrap.config.uplink import StorageSettings
from mothtrap.errors import InputError, MothtrapError
from mothtrap.records.mqtt_codec import check_trap_id, make_trap_id
from mothtrap.records.night import TaxonCount
from mothtrap.store import Store
from mothtrap.store.disk_reserve import RESERVE_BYTES
from tests.support.records import NIGHT, make_crop, make_flight, make_night, make_visit, review_record


@pytest.fixture
def live_store(tmp_path):
    with Store(tmp_path, is_live=True) as store:
        yield store


def get_payloads(store):
    return [json.loads(message.payload) for message in store.outbox.get_pending()]


def fill_disk(store):
    """From now on SQLite itself reports a full disk whenever the file would grow."""
    store._write_buffer.connection.execute("PRAGMA max_page_count = 1")


def free_disk(store):
    store._write_buffer.connection.execute("PRAGMA max_page_count = 100000")


def test_only_changed_content_creates_revision_and_message(store):
    opened = make_visit(state="open")
    assert [store.put(opened), store.put(opened, make_crop()), store.put(make_visit())] == [1, 1, 2]
    assert store.visits() == [make_visit(revision=2)]
    assert [(payload["sequence"], payload["revision"], payload["state"]) for payload in get_payloads(store)] == [
        (1, 1, "open"),
        (2, 2, "closed"),
    ]


def test_store_id_and_sequence_are_per_trap(store):
    for number, trap in enumerate(["a", "b", "a"]):
        store.put(make_visit(str(number), trap=trap))
    first, second = store.outbox.get_store_id("a"), store.outbox.get_store_id("b")
    assert first != second
    assert [(payload["store_id"], payload["sequence"]) for payload in get_payloads(store)] == [
        (first, 1),
        (second, 1),
        (first, 2),
    ]


def test_failed_batch_rolls_back_records_messages_and_state(store):
    with pytest.raises(KeyError), store.batch():
        store.put(make_visit())
        store.set_state("frame", 7)
        raise KeyError
    store.put(make_visit("v2"))
    assert ([visit.id for visit in store.visits()], store.get_state("frame", int)) == (["v2"], None)
    assert [payload["sequence"] for payload in get_payloads(store)] == [1]


def test_sigkill_keeps_only_committed_transactions(tmp_path):
    script = """if True:
        import os, sys
        from mothtrap.store import Store
        from tests.support.records import make_visit
        store = Store(sys.argv[1])
        store.put(make_visit("kept"))
        with store.batch():
            store.put(make_visit("half done"))
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2]).returncode == -9
    with Store(tmp_path) as store:
        assert [visit.id for visit in store.visits()] == [payload["id"] for payload in get_payloads(store)] == ["kept"]


def test_counts_are_derived_from_open_and_closed_visits(store):
    store.put(make_visit("1", state="open"))
    store.put(make_visit("2"))
    store.put(make_visit("3", taxon="unknown", rank="unknown"))
    store.put(make_visit("4"))
    store.put(make_visit("4", state="retracted"))
    store.put(make_visit("5", trap="elsewhere"))
    store.put(make_flight())
    counts = store.get_counts("meadow", NIGHT)
    assert counts.counts == (TaxonCount("Noctua pronuba", "species", 2), TaxonCount("unknown", "unknown", 1))
    assert (counts.flights, counts.last_taxon) == (1, "Noctua pronuba")
    assert [visit.id for visit in store.get_open_visits()] == ["1"]


def test_crops_and_segments_round_trip(store):
    store.put(make_visit("../up"), np.full((900, 600, 3), (200, 30, 30), np.uint8))
    store.put(make_flight("f" * 300), np.arange(12).reshape(4, 3))
    file = store.crop_file(make_visit("../up"))
    image = simplejpeg.decode_jpeg(file.read_bytes())
    assert file.parent == store.directory / "crops" / "meadow"
    assert image.shape == (900, 600, 3)
    assert np.abs(image.mean(axis=(0, 1)) - (200, 30, 30)).max() < 3
    assert np.load(store.crop_file(make_flight("f" * 300))).tolist() == np.arange(12).reshape(4, 3).tolist()


def test_quota_evicts_oldest_crops_across_restarts(tmp_path):
    for numbers in (range(10), range(10, 20)):
        with Store(tmp_path, StorageSettings(crops_mb=0.05)) as store:
            for number in numbers:
                store.put(make_visit(str(number)), make_crop(number))
            kept = [int(visit.id) for visit in store.visits() if store.crop_file(visit)]
            assert len(store.visits()) == numbers.stop
    assert 3 <= len(kept) < 10
    assert kept == list(range(20 - len(kept), 20))
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.jpg")) <= 50_000


def test_low_disk_space_stores_records_without_crops(tmp_path):
    with Store(tmp_path, get_free_bytes=lambda: 1e6) as store:
        assert store.put(make_visit(), make_crop()) == 1
        assert (store.crop_file(make_visit()), store.dropped_crop_count) == (None, 1)


def test_full_disk_evicts_crops_then_buffers_writes(live_store):
    store = live_store
    store.put(make_visit("first"), make_crop())
    fill_disk(store)
    for number in range(40):
        with store.batch():
            store.put(make_visit(str(number)))
            store.set_state("last", number)
    assert store.buffered_write_count
    assert store.crop_file(make_visit("first")) is None
    free_disk(store)
    store.flush()
    assert (store.buffered_write_count, len(store.visits()), store.get_state("last", int)) == (0, 41, 39)
    assert [payload["sequence"] for payload in get_payloads(store)] == list(range(1, 42))


def test_other_io_error_evicts_no_crops(tmp_path):
    script = """if True:
        import resource, sys
        from mothtrap.store import Store
        from tests.support.records import make_crop, make_visit
        with Store(sys.argv[1]) as store:
            store.put(make_visit(), make_crop())
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, usual[1]))
            assert (store.put(make_visit("v2"), make_crop()), store.buffered_write_count) == (0, 1)
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], check=True)
    with Store(tmp_path) as store:
        assert [bool(store.crop_file(visit)) for visit in store.visits()] == [True, False]


def test_close_raises_if_writes_are_buffered(tmp_path):
    with pytest.raises(MothtrapError, match="disk is full"), Store(tmp_path) as store:
        fill_disk(store)
        for number in range(40):
            store.put(make_visit(str(number)))


@pytest.mark.parametrize("offset", [0, 4096, 8192])
def test_corrupt_database_is_quarantined_unchanged(tmp_path, offset):
    with Store(tmp_path) as store:
        store.put(make_visit())
        old_id = store.outbox.get_store_id("meadow")
    content = bytearray((tmp_path / "trap.db").read_bytes())
    content[offset : offset + 200] = b"\xee" * 200
    (tmp_path / "trap.db").write_bytes(content)
    with Store(tmp_path) as store:
        assert [path.read_bytes() for path in store.quarantined_paths] == [content]
        assert store.put(make_visit("v2")) == 1
        assert store.outbox.get_store_id("meadow") != old_id


def test_corruption_during_write_replays_the_write(store):
    store.put(make_visit())
    store._write_buffer.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    store._write_buffer.connection.execute("PRAGMA shrink_memory")
    with (store.directory / "trap.db").open("r+b") as file:
        file.seek(4096)
        file.write(b"\xee" * 20_000)
    store.put(make_visit("v2"))
    assert (len(store.quarantined_paths), [visit.id for visit in store.visits()]) == (1, ["v2"])


@pytest.mark.parametrize(("change", "cause"), [("user_version = 3", "newer"), ("application_id = 1", "not a moth")])
def test_newer_or_foreign_database_is_rejected_unchanged(tmp_path, change, cause):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "trap.db")) as database:
        database.execute(f"PRAGMA {change}")
    with pytest.raises(InputError, match=cause):
        Store(tmp_path)
    assert not list(tmp_path.glob("damaged*"))


@pytest.mark.parametrize("name", ["", "..", "a/b", "a+", "#", "-", "my trap", "a\n", "x" * 64])
def test_unsafe_trap_id_is_rejected_and_can_be_sanitised(store, name):
    with pytest.raises(InputError, match="cannot be a trap's id"):
        store.put(make_visit(trap=name))
    assert check_trap_id(make_trap_id(name))


def test_a_night_of_100_visits_takes_under_3_mb(live_store):
    store = live_store
    for number in range(100):
        store.put(make_visit(f"{number:016}", state="open"), make_crop(number, 640))
        store.put(make_visit(f"{number:016}", state="open", confidence=0.95))
        store.put(make_visit(f"{number:016}"))
    store.put(make_night())
    assert sum(file.stat().st_size for file in store.directory.rglob("*") if file.is_file()) < RESERVE_BYTES + 3e6


def test_importing_the_store_and_the_uplink_loads_no_heavy_library():
    script = "import sys, mothtrap.store, mothtrap.uplink; print({'paho', 'numpy', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_full_disk_releases_the_reserve_and_keeps_reviewed_crops(live_store, monkeypatch):
    store, reserve = live_store, live_store.directory / "reserve.bin"
    assert reserve.stat().st_blocks * 512 >= RESERVE_BYTES
    store.put(make_visit("reviewed"), make_crop())
    review_record(store, make_visit("reviewed"), "Noctua comes")
    connection, truncate = store._write_buffer.connection, os.truncate

    def truncate_and_add_pages(path, size_bytes):
        (page_count,) = connection.execute("PRAGMA max_page_count").fetchone()
        connection.execute(f"PRAGMA max_page_count = {page_count + (path.stat().st_size - size_bytes) // 4096}")
        truncate(path, size_bytes)

    monkeypatch.setattr(os, "truncate", truncate_and_add_pages)
    fill_disk(store)
    assert [store.put(make_visit(str(number))) for number in range(40)] == [1] * 40
    assert (store.is_reserve_released, store.crop_file(make_visit("reviewed")) is not None) == (True, True)
    store.flush()
    assert not store.is_reserve_released


def test_desk_store_evicts_no_crop_when_the_disk_is_full(store):
    store.put(make_visit(), make_crop())
    fill_disk(store)
    for number in range(40):
        store.put(make_visit(str(number)))
    assert (store.buffered_write_count > 0, store.crop_file(make_visit()) is not None) == (True, True)
    free_disk(store)
