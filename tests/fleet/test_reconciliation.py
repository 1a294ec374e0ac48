"""Several databases under one trap id: new output directories, changed cards, backups and clones."""

import shutil
from datetime import timedelta

import msgspec
import pytest

from mothlab.fleet.collector import Collector
from mothlab.fleet.conflicts import list_conflicts
from mothlab.fleet.sequence_gaps import build_receipt, load_gaps_by_trap
from mothtrap.records.night import Night, TaxonCount
from mothtrap.records.status import Health
from mothtrap.store import Store
from mothtrap.uplink import Uplink, send_waiting
from tests.support.archives import run_process, write_night
from tests.support.collector import ingest_message, ingest_outbox, list_counted, review_visit
from tests.support.mosquitto import TIMEOUT_S, wait_until
from tests.support.records import NIGHT, get_dusk, make_flight, make_night, make_visit

ARCHIVE = {"lamp_min": None, "camera_min": None}


@pytest.fixture
def publish_run(database, tmp_path):
    """Put records in the store `name`, and deliver its new messages to the collector."""

    def publish(name, *records):
        with Store(tmp_path / name) as store:
            for record in records:
                store.put(record)
            ingest_outbox(database, store)

    return publish


def list_conflict_types(database):
    return [conflict_type for _, conflict_type, _ in list_conflicts(database)]


def load_night(database):
    ((body,),) = database.execute("SELECT body FROM nights WHERE NOT retracted")
    return msgspec.json.decode(body, type=Night)


def test_revision_1_of_new_directory_replaces_revision_2_and_repeat_does_not_undo_it(database):
    ingest_message(database, make_visit(revision=2, taxon="old"), 1, "first")
    ingest_message(database, make_visit(revision=1, taxon="new"), 1, "second")
    ingest_message(database, make_visit(revision=2, taxon="old"), 1, "first")
    assert list_counted(database) == {"v1": "new"}


@pytest.mark.parametrize("old_footage", [("a", "b"), ()], ids=["fingerprints", "version 1"])
def test_night_with_shared_footage_supersedes_visits_and_carries_review(database, publish_run, old_footage):
    box = (0.1, 0.1, 0.1, 0.1)
    publish_run("first", make_visit("a1", box=box), make_night(footage=old_footage, **ARCHIVE))
    review_visit(database, "a1", "Noctua comes")
    publish_run("second", make_visit("b1", box=box), make_night(footage=("b", "c"), **ARCHIVE))
    assert list_counted(database) == {"b1": "Noctua comes"}
    publish_run("first", make_night(footage=("a", "b"), model="newer", **ARCHIVE))
    assert list_counted(database) == {"a1": "Noctua comes"}
    assert list_conflict_types(database) == []


def test_footage_that_another_time_zone_moves_to_the_next_night_is_counted_once(database, publish_run):
    next_night = NIGHT + timedelta(1)
    publish_run("first", make_visit("a1"), make_night(footage=("a",), **ARCHIVE))
    publish_run("second", make_visit("b1", next_night), make_night(next_night, footage=("a",), **ARCHIVE))
    assert (list(list_counted(database)), load_night(database).night) == (["b1"], next_night)


def test_retracting_the_later_run_does_not_revive_the_earlier(database, publish_run):
    publish_run("first", make_visit("a1"), make_night(footage=("a",), **ARCHIVE))
    publish_run("second", make_visit("b1"), make_night(footage=("a",), **ARCHIVE))
    publish_run("second", make_visit("b1", state="retracted"), make_night(state="retracted", **ARCHIVE))
    assert list_counted(database) == list_counted(database, "night") == {}


def test_different_footage_of_the_same_hours_is_kept_and_reported(database, publish_run):
    publish_run("site-a", make_visit("a1"), make_night(footage=("a",), **ARCHIVE))
    publish_run("site-b", make_visit("b1"), make_night(footage=("b",), **ARCHIVE))
    assert (set(list_counted(database)), list_conflict_types(database)) == ({"a1", "b1"}, ["overlap"])


def test_nights_before_and_after_a_card_change_are_added(database, publish_run):
    middle, counts = get_dusk() + timedelta(hours=4), (TaxonCount("Noctua pronuba", "species", 1, 1),)
    effort = {"lamp_min": 200.0, "camera_min": 190.0, "counts": counts}
    ingest_message(database, Health(trap="meadow", time=get_dusk()))
    publish_run("old", make_visit("a1"), make_night(end=middle, **effort))
    publish_run("new", make_visit("b1"), make_night(start=middle + timedelta(minutes=5), **effort))
    night = load_night(database)
    assert (night.start, night.camera_min) == (get_dusk(), 380.0)
    assert night.counts == (TaxonCount("Noctua pronuba", "species", 2, 1),)
    assert (set(list_counted(database)), list_conflict_types(database)) == ({"a1", "b1"}, [])


def test_flights_of_a_recording_are_replaced_and_others_kept(database, publish_run):
    publish_run("first", make_flight("a1", recording="r"), make_flight("other", recording="q"), make_flight("live"))
    publish_run("second", make_flight("b1", recording="r"))
    assert set(list_counted(database, "flight")) == {"b1", "other", "live"}


def test_processing_into_new_directory_without_first_frame_counts_once(database, mothlab, tmp_path):
    write_night(tmp_path / "cam")
    run_process(tmp_path / "cam", out=tmp_path / "first")
    min((tmp_path / "cam").glob("*.jpg")).unlink()
    run_process(tmp_path / "cam", out=tmp_path / "second")
    for name in ("first", "second", "first"):
        mothlab("collect", tmp_path / name, "--out", tmp_path / "fleet")
    with Store(tmp_path / "second", read_only=True) as store:
        assert set(list_counted(database)) == {visit.id for visit in store.visits()} != set()


def copy_card(tmp_path, name):
    with Store(tmp_path / "card") as store:
        store.put(make_visit("common"))
    return shutil.copytree(tmp_path / "card", tmp_path / name)


@pytest.mark.parametrize("restored_count", [1, 3, 5])
def test_restored_card_delivers_records_whose_numbers_the_receipt_covers(database, broker, tmp_path, restored_count):
    backup = copy_card(tmp_path, "backup")
    with Store(tmp_path / "card") as store:
        for index in range(3):
            store.put(make_visit(f"original{index}"))
        ingest_outbox(database, store)
    with Store(backup) as store:
        for index in range(restored_count):
            store.put(make_visit(f"restored{index}"))
        assert send_waiting(store, broker.settings, TIMEOUT_S).waiting == 0  # no collector is subscribed
        collector = Collector(database, broker.settings)
        collector.run(lambda: collector.is_subscribed)
        assert send_waiting(store, broker.settings, TIMEOUT_S).sent == 1 + restored_count
        collector.run(lambda: collector.message_count > restored_count)
        assert send_waiting(store, broker.settings, TIMEOUT_S).sent == 0
    assert len(list_counted(database)) == 4 + restored_count
    assert (list_conflict_types(database), load_gaps_by_trap(database)) == (["fork"], {})


def test_live_clone_forks_and_is_reported_while_original_keeps_its_store_id(database, broker, subscriber, tmp_path):
    clone_directory = copy_card(tmp_path, "clone")
    with Store(tmp_path / "card") as original, Store(clone_directory) as clone:
        store_id = original.outbox.get_store_id("meadow")
        original.put(make_visit("original"))
        ingest_outbox(database, original)
        receipt = msgspec.json.encode(build_receipt(database, "meadow", get_dusk()))
        subscriber.publish("mothtrap/meadow/stored", receipt, retain=True)
        clone.put(make_visit("clone"))
        uplink = Uplink(clone, broker.settings, "meadow")
        wait_until(lambda: clone.outbox.get_store_id("meadow") != store_id, lambda: uplink.poll(0.05))
        ingest_outbox(database, clone)
        uplink.close()
        send_waiting(original, broker.settings, TIMEOUT_S)
        assert original.outbox.get_store_id("meadow") == store_id
        original.put(make_visit("later"))
        ingest_outbox(database, original)
    assert set(list_counted(database)) == {"common", "original", "clone", "later"}
    assert list_conflict_types(database) == ["clone", "fork"]


def test_importing_two_clones_keeps_both_and_reports_it(mothlab, tmp_path):
    cards = [copy_card(tmp_path, "clone"), tmp_path / "card"]
    for card in cards:
        with Store(card) as store:
            store.put(make_visit(card.name))
    assert "cloned" not in mothlab("collect", cards[0], cards[0], "--out", tmp_path / "fleet")
    output = mothlab("collect", *cards, "--out", tmp_path / "fleet")
    assert ("holds 3 visits" in output, "cloned" in output) == (True, True)


def test_night_that_a_restored_card_cuts_off_does_not_replace_the_complete_one(database):
    ingest_message(database, make_night(revision=2), 1, "card")
    ingest_message(database, make_night(revision=3, state="cut_off", end=get_dusk()), 1, "card-fork")
    assert load_night(database).state == "closed"
