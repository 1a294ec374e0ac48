import json
import sqlite3
import zlib
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mothlab.bench.fleet_outages import count_visits, populate_fleet, run_collector_process, run_outage_scenario
from mothlab.fleet import collector as collector_module
from mothlab.fleet.collector import Collector
from mothlab.fleet.database import open_for_reading, open_for_writing
from mothlab.fleet.ingest import count_rejected_messages
from mothlab.fleet.reviews import list_reviewed_crops
from mothlab.fleet.sequence_gaps import ReceivedSequences, load_gaps_by_trap
from mothtrap.records.mqtt_codec import encode_payload
from mothtrap.records.night import TaxonCount
from mothtrap.records.status import Availability, Deployment, Health
from mothtrap.store import Store
from mothtrap.store.schema import save_record
from mothtrap.uplink import Uplink, send_waiting
from tests.support.collector import ingest_message, list_visits, review_visit
from tests.support.mosquitto import TIMEOUT_S, Broker, Subscriber, wait_until
from tests.support.records import NIGHT, get_dusk, make_crop, make_flight, make_night, make_visit


@given(st.lists(st.tuples(st.integers(1, 30), st.booleans()), max_size=40))
def test_received_sequences_agree_with_set(steps):
    received, seen, newest = ReceivedSequences(), set(), 0
    for sequence, is_record in steps:
        if is_record:
            assert received.add_message(sequence, bytes([sequence])) == (sequence not in seen)
            seen.add(sequence)
        else:
            received.expect(sequence)
        newest = max(newest, sequence)
        missing = sorted(set(range(1, newest + 1)) - seen)
        assert [number for first, last in received.gaps for number in range(first, last + 1)] == missing
        assert received.stored == (missing[0] - 1 if missing else newest)
        assert received.checksum == sum(zlib.crc32(bytes([number])) for number in seen) % 2**32


def test_highest_revision_wins_in_any_order_and_review_is_kept(database):
    ingest_message(database, make_visit(revision=2, taxon="Noctua"), 2)
    ingest_message(database, make_visit(revision=1), 1)
    assert list_visits(database) == [("v1", 2, "Noctua")]
    review_visit(database, "v1", "Noctua comes")
    ingest_message(database, make_visit(revision=3), 3)
    assert list_visits(database) == [("v1", 3, "Noctua comes")]
    ingest_message(database, make_visit(revision=4, state="retracted"), 4)
    assert list_visits(database) == [("v1", 4, None)]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 1), st.sampled_from(["X", "Y", None]), st.booleans())))
def test_tallies_follow_every_revision_and_review(tmp_path_factory, steps):
    with open_for_writing(tmp_path_factory.getbasetemp() / "tallies.db") as database:
        database.execute("DELETE FROM visits")
        for revision, (visit_id, days, taxon, by_person) in enumerate(steps):
            if by_person:
                review_visit(database, visit_id, taxon)
            else:
                change = {"taxon": taxon} if taxon else {"state": "retracted"}
                save_record(database, make_visit(visit_id, NIGHT + timedelta(days), revision=revision, **change))
        counted = database.execute("SELECT night, name, count(*) FROM visits WHERE name IS NOT NULL GROUP BY 1, 2")
        assert set(counted) == set(database.execute("SELECT night, name, count FROM tallies WHERE count"))


def test_invalid_messages_are_counted_and_valid_ones_stored(database, broker, subscriber):
    good = json.loads(encode_payload(make_visit(revision=1), "s", 1))
    changes = [
        {"revision": 2**70},
        {"sequence": -1},
        {"id": ""},
        {"start": "2025-07-01T22:00:00"},
        {"night": "0001-01-01"},
    ]
    malformed = [b"", b"\xff", b"[1]", b'{"x":' + b"[" * 100_000, *(json.dumps(good | change) for change in changes)]
    messages = [
        *(("mothtrap/meadow/visit", payload) for payload in malformed),
        ("mothtrap/meadow/visit", json.dumps(good | {"padding": "x" * 300_000})),
        ("mothtrap/meadow/visit", json.dumps(good | {"schema": 2})),
        ("mothtrap/heath/visit", json.dumps(good)),
        ("mothtrap/meadow/night", encode_payload(make_night(counts=(TaxonCount("a", "genus", 2**63),)), "s", 2)),
        ("mothtrap/meadow/weather", "{}"),
        ("mothtrap/../visit", json.dumps(good | {"trap": ".."})),
        ("mothtrap/meadow/update/3", "not for the collector"),
        ("mothtrap/meadow/image/crop/v1", "not a JPEG"),
        ("mothtrap/meadow/image/crop/..%2Funknown", b"\xff\xd8\xff"),
        ("mothtrap/meadow/visit", json.dumps(good | {"taxon": "'); DROP TABLE visits; --", "added_later": 1})),
    ]
    collector = Collector(database, broker.settings)
    collector.run(lambda: collector.is_subscribed)
    for message in messages:
        subscriber.publish(*message)
    collector.run(lambda: list_visits(database))
    assert list_visits(database) == [("v1", 1, "'); DROP TABLE visits; --")]
    assert count_rejected_messages(database) == {
        "malformed": 11,
        "oversized": 1,
        "newer schema": 1,
        "wrong trap": 1,
        "foreign": 3,
    }


def test_message_is_not_acknowledged_if_commit_fails(database, broker, store, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("disk I/O error")

    first = Collector(database, broker.settings, receipts=False)
    first.run(lambda: first.is_subscribed)
    store.put(make_visit())
    send_waiting(store, broker.settings, TIMEOUT_S)
    with monkeypatch.context() as patch, pytest.raises(sqlite3.OperationalError):
        patch.setattr(collector_module, "store_batch", fail)
        first.run(lambda: False)
    turns = iter(range(4 * TIMEOUT_S))
    Collector(database, broker.settings).run(lambda: list_visits(database) or next(turns, None) is None)
    assert len(list_visits(database)) == 1


def test_receipts_recover_messages_published_before_collector_existed(store, broker, tmp_path):
    uplink = Uplink(store, replace(broker.settings, resend_after_s=0.1), "meadow")
    for number in range(5):
        store.put(make_visit(str(number)))
    uplink.set_status(Health(trap="meadow", time=get_dusk()))
    assert uplink.drain(TIMEOUT_S)
    with run_collector_process(broker, tmp_path / "fleet") as collector:
        wait_until(lambda: count_visits(tmp_path / "fleet") == 5, lambda: uplink.poll(0.05))
        collector.terminate()
        assert collector.stdout.read().endswith("holds 5 visits, 0 flights, 0 nights.\n")
    uplink.close()


def test_no_record_is_lost_or_duplicated_when_collector_and_broker_are_killed(store, tmp_path):
    populate_fleet(store, 40, 100)
    outcome = run_outage_scenario(store, tmp_path)
    assert (outcome.lost, outcome.doubled) == (0, 0)


def test_card_import_fills_gaps_copies_crops_and_keeps_reviews(database, store, mothlab, tmp_path):
    for record in (make_visit("1"), make_visit("2"), make_visit("3"), make_flight(), make_night()):
        store.put(record, make_crop() if record.id in "12" else None)
    store.put_status(Deployment(trap="meadow", latitude=56.0))
    store_id = store.outbox.get_store_id("meadow")
    ingest_message(database, make_visit("1", revision=1), 1, store_id)
    ingest_message(database, make_visit("3", revision=2, taxon="Noctua"), 6, store_id)
    review_visit(database, "1", "Noctua comes")
    assert load_gaps_by_trap(database) == {"meadow": [(2, 5)]}
    for copied in (2, 0):
        output = mothlab("collect", store.directory, "--out", tmp_path / "fleet")
        assert f"read 3 visits, 1 flights, 1 nights; copied {copied} crops" in output
        assert list_visits(database) == [("1", 1, "Noctua comes"), ("2", 1, "Noctua pronuba"), ("3", 2, "Noctua")]
    assert load_gaps_by_trap(database) == {}
    (crop,) = list_reviewed_crops(tmp_path / "fleet")
    assert (crop.taxon, crop.path.read_bytes()) == ("Noctua comes", store.crop_file(make_visit("1")).read_bytes())


def test_card_import_reads_quarantined_database(mothlab, tmp_path):
    with Store(tmp_path / "card") as store:
        store.put(make_visit("before"))
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'messages'"
        (page,) = store._write_buffer.connection.execute(query).fetchone()
    with (tmp_path / "card" / "trap.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xee" * 100)
    with Store(tmp_path / "card") as store:
        store.put(make_visit("after"))
    assert "holds 2 visits" in mothlab("collect", tmp_path / "card", "--out", tmp_path / "fleet")


def test_collect_prints_gaps_and_rejects_invalid_paths(database, store, mothlab, tmp_path):
    ingest_message(database, make_visit(revision=1), 4)
    assert "meadow: 3 messages missing (1-3)" in mothlab("collect", store.directory, "--out", tmp_path / "fleet")
    assert "There is no" in mothlab("collect", tmp_path, "--out", tmp_path / "fleet", fails=True)
    assert "own directory" in mothlab("collect", store.directory, "--out", store.directory, fails=True)
    (tmp_path / "notes.db").write_text("not a database, but long enough to have a header")
    assert "not a database" in mothlab("collect", store.directory, "--out", tmp_path / "notes.db", fails=True)


@pytest.mark.parametrize("removed_bytes", [1, 4096, 40_000])
def test_card_import_recovers_truncated_database_and_says_how_much(database, mothlab, tmp_path, removed_bytes):
    with Store(tmp_path / "card") as store, store.batch():
        for index in range(200):
            store.put(make_visit(str(index)))
    path = tmp_path / "card" / "trap.db"
    path.write_bytes(content := path.read_bytes()[:-removed_bytes])
    output = mothlab("collect", path.parent, "--out", tmp_path / "fleet")
    assert len(list_visits(database)) >= (150 if removed_bytes > 4096 else 190)
    assert f"is damaged: recovered {len(list_visits(database))} records" in output
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"", b"not a database" * 999], ids=["empty", "text"])
def test_card_import_fails_if_nothing_is_recoverable(mothlab, tmp_path, content):
    (tmp_path / "trap.db").write_bytes(content)
    assert "no record could be recovered" in mothlab("collect", tmp_path, "--out", tmp_path / "fleet", fails=True)


def test_version_1_card_imports_whole_and_without_conflict(database, mothlab, tmp_path, request):
    card = request.config.rootpath / "tests/fixtures/store-v1"
    for _ in range(2):
        assert mothlab("collect", card, "--out", tmp_path / "fleet").count("\n") == 2
    with open_for_reading(card, use_copy=True) as original:
        assert list_visits(database) == list_visits(original) != []


def test_health_history_keeps_each_report_once(database):
    for minutes in (0, 15, 15):
        ingest_message(database, Health(trap="meadow", time=get_dusk() + timedelta(minutes=minutes)))
    times = [time_s - get_dusk().timestamp() for (time_s,) in database.execute("SELECT time_s FROM health_history")]
    assert times == [0, 900]


def test_new_session_fetches_known_traps_by_name_and_writes_heartbeat(database, tmp_path):
    def read_value(query):
        return json.loads(database.execute(query).fetchone()[0])

    ingest_message(database, Availability(trap="meadow", state="online"))
    with Broker(tmp_path, has_wildcard_retained=False) as broker, Subscriber(broker.settings) as subscriber:
        payload = encode_payload(Availability(trap="meadow", state="asleep"), "s", 0)
        subscriber.publish("mothtrap/meadow/available", payload, retain=True)
        poll_counts = iter(range(4 * TIMEOUT_S))
        Collector(database, broker.settings).run(
            lambda: read_value("SELECT body FROM status")["state"] == "asleep" or next(poll_counts) < 0
        )
        assert subscriber.wait_for_payloads("traps") == [["meadow"]]
    assert not read_value("SELECT value FROM state WHERE key = 'collector_heartbeat'")["is_connected"]
