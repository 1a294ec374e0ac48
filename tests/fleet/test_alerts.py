import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mothlab.bench.fleet_outages import run_collector_process
from mothlab.fleet import notifier
from mothlab.fleet.alerts import AlertRules, mark_notified, update_alerts
from mothtrap.records.mqtt_codec import KINDS, build_topic, encode_payload
from mothtrap.records.status import Availability, Health
from tests.support.collector import ingest_message, review_visit
from tests.support.mosquitto import wait_until
from tests.support.records import NIGHT, make_visit

RULES = AlertRules({"Noctua pronuba"})


def make_health(**readings):
    return Health(trap="meadow", time=datetime.now(UTC), **readings)


def deliver_alerts(database, *contents, later=timedelta(), destination="d"):
    for content in contents:
        ingest_message(database, content)
    notifications = update_alerts(database, destination, RULES, datetime.now(UTC) + later)
    for notification in notifications:
        mark_notified(database, notification)
    return [notification.message for notification in notifications]


@pytest.fixture
def webhook():
    """An HTTP server on loopback. It records the JSON bodies that it accepts, and fails while `status` is not 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.bodies += [body] * (server.status == 200)
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.status, server.url = [], 200, f"json://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("field", "values", "raised", "cleared"),
    [
        ("battery_percent", [80, 29, 31, None, 28, 45], "battery low: 29%", "the battery has recovered"),
        ("disk_free_mb", [900, 400, 510, None, 300, 700], "disk nearly full: 400 MB free", "the disk has space again"),
        ("needs_cleaning", [False, *[True] * 4, False], "the view is dirty: clean the lens", "the view is clear again"),
    ],
)
def test_health_alert_is_raised_and_cleared_once_with_hysteresis(database, field, values, raised, cleared):
    messages = [deliver_alerts(database, make_health(**{field: value})) for value in values]
    assert messages == [[], [raised], [], [], [], [cleared]]


def test_brief_disconnection_and_planned_sleep_raise_nothing_but_lost_and_late_do(database):
    wake = datetime.now(UTC) + timedelta(hours=10)
    assert deliver_alerts(database, Availability(trap="meadow", state="lost")) == []
    assert "is lost" in deliver_alerts(database, later=timedelta(minutes=3))[0]
    assert deliver_alerts(database, Availability(trap="meadow", state="asleep", next_wake=wake)) == [
        "is reporting again"
    ]
    assert deliver_alerts(database, later=timedelta(hours=10)) == []
    assert "is late" in deliver_alerts(database, later=timedelta(hours=11))[0]


def test_watched_species_alerts_once_a_night_and_clears_after_review(database):
    assert deliver_alerts(database, make_visit("history", NIGHT - timedelta(9))) == []
    assert deliver_alerts(database, make_visit("a"), make_visit("b"), make_visit("c", taxon="Noctua comes")) == [
        "Noctua pronuba recorded in the night of 2025-07-01 (visit a)"
    ]
    review_visit(database, "a", "Noctua comes")
    assert deliver_alerts(database) == []
    review_visit(database, "b", "Noctua comes")
    assert deliver_alerts(database) == ["Noctua pronuba is no longer counted in the night of 2025-07-01"]


def test_each_destination_is_notified_separately_and_undelivered_alert_is_cancelled_by_its_clearance(database):
    assert len(deliver_alerts(database, make_health(battery_percent=10))) == 1
    assert len(update_alerts(database, "down", RULES, datetime.now(UTC))) == 1
    assert len(deliver_alerts(database, make_health(battery_percent=90))) == 1
    assert deliver_alerts(database, destination="down") == []


def test_failed_delivery_is_retried(database, webhook, monkeypatch):
    monkeypatch.setattr(notifier, "_INITIAL_RETRY_DELAY_S", 0.01)
    ingest_message(database, make_health(battery_percent=10))
    webhook.status, lines = 500, []
    sender = notifier.Notifier(webhook.url, RULES, lines.append)
    wait_until(lambda: sender.poll(database) or lines)
    webhook.status = 200
    wait_until(lambda: sender.poll(database) or webhook.bodies)
    assert [body["message"] for body in webhook.bodies] == ["meadow: battery low: 10%"]


def test_collect_notifies_webhook_without_repeats_across_restart(broker, subscriber, webhook, tmp_path):
    options = ["--notify", webhook.url, "--watch-species", "noctua  pronuba"]

    def publish(content):
        subscriber.publish(build_topic("meadow", KINDS[type(content)]), encode_payload(content, "s", 1))

    with run_collector_process(broker, tmp_path / "fleet", *options) as collector:
        publish(make_health(battery_percent=10))
        wait_until(lambda: webhook.bodies)
        publish(make_visit(revision=1))
        wait_until(lambda: len(webhook.bodies) == 2)
        collector.terminate()
        collector.wait()
    with run_collector_process(broker, tmp_path / "fleet", *options):
        publish(make_health(battery_percent=90))
        wait_until(lambda: len(webhook.bodies) >= 3)
    assert [body["type"] for body in webhook.bodies] == ["warning", "warning", "success"]
    assert "Noctua pronuba recorded" in webhook.bodies[1]["message"]


def test_invalid_notify_url_is_rejected_without_repeating_it(mothlab, broker, tmp_path):
    output = mothlab("collect", "--broker", broker.url, "--out", tmp_path, "--notify", "nosuch://secret", fails=True)
    assert ("not valid for Apprise" in output, "secret" in output) == (True, False)
