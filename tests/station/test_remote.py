"""The remote channel, from `mothlab deploy` through a broker with a Receive Maximum of 10 to the trap."""

import errno
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import msgspec
import numpy as np
import pytest
import simplejpeg

from mothlab.fleet import deploy, signing
from mothlab.fleet.collector import Collector
from mothtrap.inference.bundle import read_bundle
from mothtrap.station.remote import chunks, download, protocol, state
from mothtrap.station.remote.settings import apply_remote_settings
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.uplink.connection import open_connection
from tests.support.mosquitto import Broker
from tests.support.records import NIGHT, make_crop, make_night, make_visit
from tests.support.remote import SHIPPED, RemoteTrap, write_renamed_bundle
from tests.support.station import make_config
from tests.support.station_harness import StationHarness

REQUEST_TOPIC = protocol.build_request_topic("meadow")
JPEG = b"\xff\xd8\xff" + bytes(3000)


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker", receive_maximum=10) as broker:
        yield broker
        assert broker.violation_count == 0


@pytest.fixture
def key(tmp_path):
    return signing.create_key(tmp_path / "desk.key")


@pytest.fixture
def start_trap(tmp_path, broker, key):
    traps = []

    def start(**updates):
        updates["public_keys"] = [signing.format_public_key(key)]
        traps.append(RemoteTrap(tmp_path / "trap", broker={"url": broker.url}, updates=updates))
        return traps[-1]

    yield start
    traps[-1].stop()


@pytest.fixture
def send(mothlab, broker, key, tmp_path):
    options = ["--broker", broker.url, "--key", tmp_path / "desk.key", "--trap", "meadow"]
    return lambda *arguments, **expected: mothlab("deploy", *options, *arguments, **expected)


def sign_list(key, action, trap="meadow", serial=None, **fields):
    request = protocol.Request(trap=trap, serial=serial or time.time_ns() // 10**6, action=action, **fields)
    return msgspec.json.encode(signing.sign_request(request, key))


def list_images(subscriber):
    marker_count = len(subscriber.get_payloads("end"))
    subscriber.publish("test/end", "{}")
    subscriber.wait_for_payloads("end", marker_count + 1)
    return [message for message in subscriber.messages if "/image/" in message.topic]


def put_visits(trap, count):
    for index in range(count):
        trap.store.put(make_visit(f"v{index}", taxon="rare" if index == 3 else "common"), make_crop(index, 64))


def test_insertion_changes_few_chunks():
    content = np.random.default_rng(0).normal(size=1_000_000).astype(np.float16).tobytes()
    before, after = (
        list(chunks.split_content(each)) for each in (content, content[:500_001] + b"new" * 999 + content[500_001:])
    )
    assert b"".join(before) == content
    assert sum(map(len, set(after) - set(before))) < 0.1 * len(content)


def test_model_downloads_only_changed_chunks_resumes_and_installs_between_nights(start_trap, send, tmp_path):
    bundle = write_renamed_bundle(tmp_path / "bundle", "taught")
    (bundle / "card.md").write_bytes(np.random.default_rng(0).bytes(600_000).hex().encode())
    assert "never seen a trap meadow" in send(bundle)
    trap, cache = start_trap(), tmp_path / "trap/remote/chunks"
    trap.is_night_open = True
    trap.run_until(lambda: cache.exists() and len(list(cache.iterdir())) > 2)
    next(cache.iterdir()).write_bytes(b"truncated by a power cut")
    trap.restart()
    trap.run_until(lambda: trap.channel.is_busy)
    trap.run_until(lambda: not trap.channel.is_busy)
    assert trap.models.get_bundle_path("moths") == SHIPPED
    assert (
        sum(path.stat().st_size for path in cache.iterdir())
        < 1_200_000 + (bundle / "network.tflite").stat().st_size / 2
    )
    trap.is_night_open = False
    assert trap.wait_for_results() == [("done", f"installed {read_bundle(bundle).version}")]
    assert (trap.models.get_bundle_path("moths") / "card.md").read_bytes() == (bundle / "card.md").read_bytes()
    assert not cache.exists()


def test_second_deployment_uploads_only_changes_and_removes_obsolete_chunks(broker, key, tmp_path):
    prepared_requests = [
        deploy.prepare_model_request(write_renamed_bundle(tmp_path / name, name)) for name in ("first", "second")
    ]
    with open_connection(broker.settings, "test") as connection:
        byte_counts = [
            deploy.send_requests(connection, deploy.fetch_retained_states(connection, ["meadow"])[0], [prepared], key)[
                1
            ]
            for prepared in prepared_requests
        ]
        retained = connection.fetch_retained([f"{REQUEST_TOPIC}/+"], 60)
    assert byte_counts[1] < byte_counts[0] / 20
    assert {topic.rpartition("/")[2] for topic in retained} == set(prepared_requests[1].chunks)


def test_corrupt_chunk_is_not_cached_and_request_fails_after_stall(start_trap, key, subscriber, monkeypatch):
    monkeypatch.setattr(download, "_STALL_TIMEOUT_S", 0.5)
    digest, _ = chunks.split_files({"species": b"Noctua pronuba"})
    subscriber.publish(protocol.build_chunk_topic("meadow", digest), b"altered", retain=True)
    subscriber.publish(REQUEST_TOPIC, sign_list(key, protocol.InstallSpeciesList(), chunks=(digest,)), retain=True)
    assert start_trap().wait_for_results() == [
        ("failed", "1 chunks are missing or corrupt on the broker: deploy it again")
    ]


def test_unsigned_misdirected_altered_and_oversized_requests_change_nothing(start_trap, key, subscriber, tmp_path):
    action, trap = protocol.ChangeSettings({"schedule.max_hours": 3}), start_trap()
    signed = sign_list(key, action)
    payloads = {
        "not signed by": sign_list(signing.create_key(tmp_path / "other.key"), action),
        "another trap": sign_list(key, action, trap="heath"),
        "not signed": signed.replace(b":3}", b":4}"),
        "exceed the limit": signed + b" " * protocol.MAX_REQUEST_LIST_BYTES,
        "malformed (Object missing": json.loads(signed)["offer"],
        "malformed (JSON": b"\xff\x00",
        "malformed (Expected `array`": sign_list(key, protocol.SendCrops(("v",) * 201)),
        "has version 3": sign_list(key, action, schema=3),
    }
    for expected, payload in payloads.items():
        subscriber.publish(REQUEST_TOPIC, b"", retain=True)
        trap.run_until(lambda: trap.channel.error_message is None)
        subscriber.publish(REQUEST_TOPIC, payload, retain=True)
        assert expected in trap.run_until(lambda: trap.channel.error_message)
        assert not (trap.directory / "remote").exists()


@pytest.mark.parametrize("loss", ["nothing", "database", "state"])
def test_replayed_request_changes_nothing_after_restart(start_trap, key, subscriber, loss):
    trap, old_request = start_trap(), sign_list(key, protocol.ChangeSettings({"schedule.max_hours": 3}))
    subscriber.publish(REQUEST_TOPIC, old_request, retain=True)
    trap.wait_for_results()
    subscriber.publish(
        REQUEST_TOPIC, sign_list(key, protocol.ChangeSettings({"schedule.max_hours": None})), retain=True
    )
    trap.wait_for_results(2)
    trap.stop()
    if loss == "database":
        (trap.directory / "trap.db").unlink()
    elif loss == "state":
        (trap.directory / "remote/state.json").write_text("{")
    replay = json.loads(sign_list(key, protocol.SendView(), trap="heath", serial=2**50))
    subscriber.publish(REQUEST_TOPIC, json.dumps(replay | {"earlier": [json.loads(old_request)]}), retain=True)
    trap.start()
    trap.run_until(lambda: "another trap" in (trap.channel.error_message or ""))
    assert (trap.state.pending, trap.config.schedule.max_hours) == ((), 24)


def test_requests_queue_while_trap_is_asleep_and_settings_apply_between_nights(start_trap, send, mothlab, broker):
    send("--set", "schedule.end=04:30", "--set", "trap.bait=10", "--set", "trap.timezone=Europe/Oslo")
    send("--set", "camera.interval_s = 5", "--set", "trap.contact='A. Person'")
    status_arguments = ["deploy", "--broker", broker.url, "--trap", "meadow", "--status"]
    assert mothlab(*status_arguments).count("settings: pending (not received yet)") == 2
    trap = start_trap()
    trap.is_night_open = True
    trap.run_until(lambda: len(trap.state.reported.results) == 2)
    assert trap.state.overrides == {}
    trap.is_night_open = False
    assert trap.wait_for_results(2) == [("done", "applied")] * 2
    config = trap.config
    assert (config.schedule.end.at.hour, config.camera.interval_s, config.trap.bait) == (4, 5, "10")
    assert (config.trap.timezone.key, config.trap.contact, config.lamps) == (
        "Europe/Oslo",
        "A. Person",
        trap.file_config.lamps,
    )
    assert mothlab(*status_arguments).count("settings: done") == 2
    edited = apply_remote_settings(make_config(camera={"interval_s": 9}), trap.directory)
    assert (edited.camera.interval_s, edited.trap.bait) == (9, "10")


@pytest.mark.parametrize(
    ("key_name", "value", "expected"),
    [
        ("updates.public_keys", [], "only in the trap's configuration file"),
        ("updates.evidence_kb_per_day", 100, "only in the trap's"),
        ("lamps.uv", {"pin": 5}, "only in the trap's"),
        ("lamps.uv.pin", 5, "not a key that can be changed"),
        ("trap.id", "heath", "only in the trap's"),
        ("storage.folder", "elsewhere", "only in the trap's"),
        ("broker.url", "mqtts://me:secret@127.0.0.1", "must not contain a password"),
        ("camera.intervall_s", 5, "Did you mean interval_s?"),
        ("camera.interval_s", 0, ">= 0.1"),
    ],
)
def test_protected_or_invalid_setting_is_rejected_at_both_ends(
    start_trap, send, key, subscriber, key_name, value, expected
):
    assert expected in send("--set", f"{key_name}={json.dumps(value)}", fails=True)
    subscriber.publish(REQUEST_TOPIC, sign_list(key, protocol.ChangeSettings({key_name: value})), retain=True)
    trap = start_trap()
    ((result_state, detail),) = trap.wait_for_results()
    assert (result_state, expected in detail, trap.state.overrides) == ("failed", True, {})


@pytest.mark.parametrize("trigger", ["timeout", "restarts"])
def test_change_that_cuts_off_the_broker_is_reverted_and_reported(start_trap, send, broker, tmp_path, trigger):
    with Broker(tmp_path / "closed", "allow_anonymous false") as closed:
        send("--set", f"broker.url={closed.url}")
        trap = start_trap()
        trap.run_until(lambda: trap.config.broker.url == closed.url and trap.uplink.error_message)
        assert trap.channel.is_busy
        if trigger == "timeout":
            trap.host.wait([], 601)
        for _ in range(5 * (trigger == "restarts")):
            trap.restart()
        ((result_state, detail),) = trap.wait_for_results()
    assert (result_state, detail[:8], trap.config.broker.url) == ("failed", "reverted", broker.url)


def test_full_disk_delays_request_without_losing_it(start_trap, send, monkeypatch):
    def fail_write(_path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    send("--set", "schedule.max_hours=3")
    trap = start_trap()
    with monkeypatch.context() as patch:
        patch.setattr(state, "write_atomically", fail_write)
        assert "No space" in trap.run_until(lambda: trap.channel.error_message)
    assert trap.wait_for_results() == [("done", "applied")]


def test_species_list_then_reclassification_publishes_revisions(start_trap, send, subscriber, tmp_path):
    (tmp_path / "site.txt").write_text("Noctua pronuba\nAutographa gamma\n")
    trap = start_trap()
    put_visits(trap, 3)
    trap.store.put(make_visit("no crop"))
    trap.store.put(make_night(counts=trap.store.get_counts("meadow", NIGHT).counts))
    send("--species-list", tmp_path / "site.txt", "--reclassify")
    assert trap.wait_for_results(2) == [("done", "applied"), ("done", "reclassified")]
    assert trap.config.model.species_list.read_text() == (tmp_path / "site.txt").read_text()
    revisions = {visit.id: visit.revision for visit in trap.store.visits()}
    assert revisions == {"v0": 2, "v1": 2, "v2": 2, "no crop": 1}
    assert "common" not in {entry["taxon"] for entry in subscriber.wait_for_payloads("night", 2)[-1]["counts"]}


def test_default_configuration_publishes_no_image(start_trap, send, subscriber):
    trap = start_trap()
    put_visits(trap, 1)
    send("--crop", "v0", "--sample", NIGHT, "--view")
    assert [result_state for result_state, _ in trap.wait_for_results(3)] == ["failed"] * 3
    assert (list_images(subscriber), trap.channel.is_view_requested) == ([], False)


def test_collector_stores_requested_crops_and_view(start_trap, send, broker, database, tmp_path):
    collector = Collector(database, broker.settings)
    collector.run(lambda: collector.is_subscribed)
    trap = start_trap(evidence_kb_per_day=100)
    put_visits(trap, 9)
    send("--crop", "v0", "--crop", "../absent", "--sample", NIGHT, "--sample-size", 2, "--view")
    trap.run_until(lambda: trap.channel.is_view_requested)
    trap.channel.submit_view(JPEG)
    assert set(trap.wait_for_results(3)) == {
        ("failed", "sent 1 crops; none is stored for ../absent"),
        ("done", "sent 2 crops"),
        ("done", "sent a view"),
    }
    query = "SELECT id FROM visits WHERE has_crop AND id IN ('v0', 'v3')"
    collector.run(lambda: len(database.execute(query).fetchall()) == 2 and list((tmp_path / "fleet").glob("views/*/*")))
    (view,) = (tmp_path / "fleet/views/meadow").iterdir()
    assert view.read_bytes() == JPEG
    crop = get_crop_path(tmp_path / "fleet", "visit", "meadow", "v3")
    assert crop.read_bytes() == trap.store.crop_file(make_visit("v3")).read_bytes()


def test_byte_budget_holds_across_restarts_and_renews_next_day(start_trap, send, subscriber):
    trap = start_trap(evidence_kb_per_day=15)
    put_visits(trap, 20)
    send("--sample", NIGHT, "--sample-size", 20)

    def run_until_exhausted():
        trap.restart()
        trap.run_until(lambda: not trap.channel._evidence.has_budget(trap.time.date()))
        return [len(message.payload) for message in list_images(subscriber)]

    sizes = run_until_exhausted()
    assert 15_000 - 2 * max(sizes) < sum(sizes) <= 15_000
    assert run_until_exhausted() == sizes
    trap.time, trap.trusted = trap.time - timedelta(400), False
    assert run_until_exhausted() == sizes
    trap.time, trap.trusted = trap.time + timedelta(401), True
    assert 15_000 < sum(run_until_exhausted()) <= 30_000
    topics = [message.topic for message in list_images(subscriber)]
    assert len(set(topics)) == len(topics)


def test_wait_reports_pending_success_and_failure(start_trap, send):
    assert "pending" in send("--set", "trap.bait=wine", "--wait", 0.1, fails=True)
    trap = start_trap()
    trap.wait_for_results()
    with ThreadPoolExecutor(1) as executor:
        for arguments, fails, expected in ((["--unset", "trap.bait"], False, "done"), (["--view"], True, "no image")):
            future = executor.submit(send, *arguments, "--wait", 60, fails=fails)
            trap.run_until(future.done)
            assert (expected in future.result(), "never seen" in future.result()) == (True, False)


def test_new_key_is_private_never_replaces_one_and_leaves_no_file_on_full_disk(mothlab, tmp_path, monkeypatch):
    def fail_sync(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "key"
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_sync)
        assert "No space left" in mothlab("deploy", "--new-key", path, fails=True)
    assert not path.exists()
    output = mothlab("deploy", "--new-key", path)
    assert signing.format_public_key(signing.read_key(path)) in output
    assert path.stat().st_mode & 0o777 == 0o600
    assert "exists already" in mothlab("deploy", "--new-key", path, fails=True)


def test_request_added_by_another_sender_meanwhile_is_kept(broker, key, send):
    with open_connection(broker.settings, "test") as connection:
        (stale_state,) = deploy.fetch_retained_states(connection, ["meadow"])
        send("--view")
        deploy.send_requests(connection, stale_state, [deploy.PreparedRequest(protocol.Reclassify())], key)
        (trap_state,) = deploy.fetch_retained_states(connection, ["meadow"])
    assert [result.action for result in trap_state.list_results()] == ["view", "reclassify"]


def test_station_sends_reduced_view_at_night_and_stages_settings_only_afterwards(
    broker, key, send, subscriber, tmp_path
):
    updates = {"public_keys": [signing.format_public_key(key)], "evidence_kb_per_day": 100}
    harness = StationHarness(tmp_path / "trap", broker={"url": broker.url}, updates=updates)
    overrides_at_night = []
    script = {
        2: lambda: send("--view", "--set", "trap.bait=wine"),
        55: lambda: overrides_at_night.extend(state.StateFile(harness.directory).state.overrides),
    }
    harness.run_until(70, script)
    (image,) = list_images(subscriber)
    assert (image.topic, simplejpeg.decode_jpeg(image.payload).shape[1]) == ("mothtrap/meadow/image/view", 480)
    assert (overrides_at_night, apply_remote_settings(make_config(), harness.directory).trap.bait) == ([], "wine")
