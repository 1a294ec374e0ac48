import json
from datetime import timedelta

import jinja2
import msgspec
import pytest
from msgspec.structs import replace
from rich.pretty import pretty_repr

from mothtrap.config.uplink import BrokerSettings
from mothtrap.errors import InputError
from mothtrap.records.mqtt_codec import Receipt
from mothtrap.records.status import Deployment, Health
from mothtrap.uplink import Uplink, send_waiting
from tests.support.mosquitto import TIMEOUT_S, Broker, Subscriber, wait_until
from tests.support.records import NIGHT, get_dusk, make_crop, make_night, make_visit


class FakeClock:
    now_s = 0.0

    def __call__(self):
        return self.now_s


def put_visits(store, count):
    with store.batch():
        for number in range(count):
            store.put(make_visit(str(number)))


def poll_until(uplink, condition):
    return wait_until(condition, lambda: uplink.poll(0.02))


def fetch_retained(broker):
    """Return the retained payloads, which a new subscriber receives before a message of its own."""
    with Subscriber(broker.settings, "#") as new_subscriber:
        new_subscriber.publish("test/end", "{}")
        new_subscriber.wait_for_payloads("end")
        return {message.topic: json.loads(message.payload) for message in new_subscriber.messages if message.retained}


def publish_receipt(subscriber, store, sequence, trap="meadow", **more):
    receipt = Receipt(store_id=store.outbox.get_store_id("meadow"), sequence=sequence, **more)
    subscriber.publish(f"mothtrap/{trap}/stored", msgspec.json.encode(receipt), retain=True)


def test_send_waiting_publishes_each_record_once_in_order_and_retains_nothing(store, broker, subscriber):
    put_visits(store, 250)
    assert send_waiting(store, broker.settings, TIMEOUT_S) == (250, 0, None)
    assert send_waiting(store, broker.settings, TIMEOUT_S) == (0, 0, None)
    assert fetch_retained(broker) == {}
    subscriber.wait_for_payloads("end")
    assert [payload["sequence"] for payload in subscriber.get_payloads("visit")] == list(range(1, 251))


def test_unreachable_or_unresponsive_broker_leaves_messages_pending(store, broker):
    put_visits(store, 3)
    broker.pause()
    assert "not answered" in send_waiting(store, broker.settings, timeout_s=0.2).problem
    broker.kill()
    sent, waiting, problem = send_waiting(store, broker.settings, TIMEOUT_S)
    assert (sent, waiting, "Cannot reach" in problem) == (0, 3, True)
    broker.start()
    assert send_waiting(store, broker.settings, TIMEOUT_S) == (3, 0, None)


@pytest.mark.parametrize(("trap", "stored"), [("meadow", 3), ("-", 0)])
def test_send_waiting_requeues_unstored_messages_once_per_receipt(store, broker, subscriber, trap, stored):
    put_visits(store, 5)
    send_waiting(store, broker.settings, TIMEOUT_S)
    publish_receipt(subscriber, store, stored, trap)
    assert [send_waiting(store, broker.settings, TIMEOUT_S).sent for _ in range(2)] == [5 - stored, 0]


def test_rejected_message_stays_pending_blocks_no_other_and_is_retried(store, tmp_path):
    (tmp_path / "acl").write_text("topic mothtrap/meadow/night\ntopic mothtrap/meadow/available\n")
    store.put(make_visit())
    store.put(make_night())
    clock = FakeClock()
    with Broker(tmp_path / "broker", f"allow_anonymous true\nacl_file {tmp_path / 'acl'}") as broker:
        uplink = Uplink(store, broker.settings, "meadow", monotonic=clock)
        assert not uplink.drain(TIMEOUT_S)
        assert [message.kind for message in store.outbox.get_pending()] == ["visit"]
        assert "mothtrap/meadow/visit: Not authorized" in uplink.error_message
        broker.kill()
        (tmp_path / "acl").write_text("topic #\n")
        poll_until(uplink, lambda: not uplink.is_connected)
        broker.start()
        poll_until(uplink, lambda: uplink.is_connected)
        clock.now_s += 61
        assert uplink.close(timeout_s=TIMEOUT_S)


def test_statuses_are_retained_and_close_publishes_next_wake(store, broker):
    store.put(make_visit())
    uplink = Uplink(store, broker.settings, "meadow")
    uplink.set_status(store.get_counts("meadow", NIGHT))
    assert uplink.drain(TIMEOUT_S)
    assert fetch_retained(broker)["mothtrap/meadow/available"]["state"] == "online"
    store.put(make_visit("v2"))
    uplink.set_status(store.get_counts("meadow", NIGHT))
    assert uplink.close(get_dusk(), TIMEOUT_S)
    payloads = fetch_retained(broker)
    assert set(payloads) == {"mothtrap/meadow/available", "mothtrap/meadow/counts"}
    assert payloads["mothtrap/meadow/counts"]["counts"][0]["count"] == 2
    available = payloads["mothtrap/meadow/available"]
    assert (available["state"], available["next_wake"]) == ("asleep", "2025-07-01T21:00:00+02:00")


def test_broken_connection_publishes_will_until_reconnection(store, broker, subscriber):
    uplink = Uplink(store, broker.settings, "meadow")
    uplink.drain(TIMEOUT_S)
    uplink._connection.client.socket().shutdown(2)
    poll_until(uplink, lambda: len(subscriber.get_payloads("available")) == 3)
    assert [payload["state"] for payload in subscriber.get_payloads("available")] == ["online", "lost", "online"]
    uplink.close()


def test_unresponsive_connection_times_out_with_messages_pending(store, broker):
    uplink = Uplink(store, replace(broker.settings, keepalive_s=1), "meadow")
    uplink.drain(TIMEOUT_S)
    broker.pause()
    put_visits(store, 150)
    poll_until(uplink, lambda: not uplink.is_connected)
    assert len(store.outbox) == 150
    broker.resume()
    assert uplink.close(timeout_s=TIMEOUT_S)


def test_broker_restart_restores_statuses_subscriptions_and_discovery(store, broker):
    received = []
    uplink = Uplink(store, replace(broker.settings, home_assistant=True), "meadow")
    uplink.subscribe("mothtrap/meadow/update/+", lambda *message: received.append(message))
    uplink.set_status(Health(trap="meadow", time=get_dusk()))
    uplink.drain(TIMEOUT_S)
    before = fetch_retained(broker)
    broker.kill()
    poll_until(uplink, lambda: not uplink.is_connected)
    broker.start()
    uplink.drain(TIMEOUT_S)
    assert len(before) == 3
    assert fetch_retained(broker) == before
    with Subscriber(broker.settings) as desk:
        desk.publish("mothtrap/meadow/update/0", b"part")
    assert poll_until(uplink, lambda: received) == [("mothtrap/meadow/update/0", b"part")]
    uplink.close()


def test_unstored_messages_are_resent_once_after_resend_delay(store, broker, subscriber):
    put_visits(store, 5)
    send_waiting(store, broker.settings, TIMEOUT_S)
    publish_receipt(subscriber, store, 3)
    clock = FakeClock()
    uplink = Uplink(store, broker.settings, "meadow", monotonic=clock)
    uplink.drain(TIMEOUT_S)
    did_resend = []
    for clock.now_s in (599, 601, 5000):
        before = uplink.sent_bytes
        uplink.drain(TIMEOUT_S)
        did_resend.append(uplink.sent_bytes > before)
    assert did_resend == [False, True, False]
    assert [payload["sequence"] for payload in subscriber.wait_for_payloads("visit", 7)] == [1, 2, 3, 4, 5, 4, 5]
    uplink.close()


def publish_night_of_100_visits(store, settings, subscriber):
    """40 taxa; each visit opens, is renamed and closes, with every optional field set. Return the payload bytes."""
    clock = FakeClock()
    uplink = Uplink(store, settings, "meadow", monotonic=clock)
    uplink.set_status(Deployment(trap="meadow", latitude=56.17, longitude=10.2, model="moths-0123abcd"))
    fields = {"length_mm": 23.4, "box_area_px": 71400, "moved_px": 260, "box": (0.123, 0.456, 0.078, 0.091)}
    fields |= {"order": "Lepidoptera", "family": "Noctuidae", "model": "moths-0123abcd"}
    readings = {"battery_v": 12.61, "battery_percent": 80.0, "temperature_c": 41.3, "disk_free_mb": 21000.0}
    for index in range(100):
        clock.now_s = index * 288.0
        visit = make_visit(f"{index:016}", state="open", taxon=f"Noctua species{index % 40}", **fields)
        for revision in (replace(visit, taxon="Noctuidae", rank="family"), visit, replace(visit, state="closed")):
            store.put(revision, make_crop(index, 8))
            uplink.set_status(store.get_counts("meadow", NIGHT))
            time = get_dusk() + timedelta(minutes=clock.now_s // 900 * 15)
            uplink.set_status(Health(trap="meadow", time=time, next_wake=time, focus=0.91, **readings))
            uplink.drain(TIMEOUT_S)
    store.put(make_night(counts=store.get_counts("meadow", NIGHT).counts))
    assert uplink.close(timeout_s=TIMEOUT_S)
    subscriber.wait_for_payloads("available", 2)
    return sum(len(message.payload) for message in subscriber.messages)


def test_night_of_100_visits_costs_under_100_kb_and_delivers_every_final_revision(store, broker, subscriber):
    assert publish_night_of_100_visits(store, broker.settings, subscriber) < 100_000
    visits = subscriber.get_payloads("visit")
    assert sum(visit["state"] == "closed" for visit in visits) == 100
    assert sum(visit["state"] == "open" for visit in visits[-50:]) >= 5
    assert [visit["sequence"] for visit in visits] == list(range(1, len(visits) + 1))
    assert sum(entry["count"] for entry in subscriber.get_payloads("counts")[-1]["counts"]) == 100


def test_unmetered_connection_publishes_every_revision(store, broker, subscriber):
    publish_night_of_100_visits(store, replace(broker.settings, metered=False), subscriber)
    assert len(subscriber.get_payloads("visit")) == 300


def test_home_assistant_templates_render_real_payloads(store, broker, subscriber):
    put_visits(store, 2)
    uplink = Uplink(store, replace(broker.settings, home_assistant=True), "meadow")
    uplink.set_status(store.get_counts("meadow", NIGHT))
    uplink.set_status(Health(trap="meadow", time=get_dusk(), battery_percent=80.0))
    uplink.drain(TIMEOUT_S)
    subscriber.publish("homeassistant/status", "online")
    poll_until(uplink, lambda: len(subscriber.get_payloads("config")) == 2)
    uplink.close(timeout_s=TIMEOUT_S)
    payloads = fetch_retained(broker)
    components = payloads["homeassistant/device/mothtrap/meadow/config"]["components"]

    def render_template(component, template, topic):
        return jinja2.Template(component[template]).render(value_json=payloads[component[topic]])

    states = {key: render_template(component, "value_template", "state_topic") for key, component in components.items()}
    assert states == {
        "visits": "2",
        "flights": "0",
        "last_taxon": "Noctua pronuba",
        "battery": "80.0",
        "state": "asleep",
    }
    assert render_template(components["visits"], "availability_template", "availability_topic") == "online"


@pytest.mark.parametrize(
    "url",
    ["127.0.0.1:1883", "http://u:secret@h", "mqtt://", "mqtt://u:secret@h:port", "mqtt://u:secret/@h", "mqtt://a..b"],
)
def test_invalid_url_is_rejected_without_repeating_password(url):
    with pytest.raises(InputError, match="must look like") as caught:
        BrokerSettings(url=url)
    assert "secret" not in str(caught.value)


def test_settings_repr_hides_password():
    settings = BrokerSettings(url="mqtts://me:se%40cret@127.0.0.1", password="hidden")
    assert settings.get_credentials() == ("me", "se@cret")
    assert settings.address == ("127.0.0.1", 8883, True)
    assert not any(word in f"{settings} {pretty_repr(settings)}" for word in ("cret", "hidden"))
