import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from mothtrap.cli import main
from mothtrap.records.mqtt_codec import KINDS, TRAP_LIST_TOPIC, build_topic, encode_payload
from mothtrap.records.night import TaxonCount
from mothtrap.records.status import Availability, Counts, Deployment, Health
from mothtrap.records.trap_condition import evaluate_condition
from mothtrap.uplink.fleet_status import FleetStatus
from tests.support.mosquitto import Broker, Subscriber
from tests.support.records import NIGHT, get_dusk, make_visit

COUNTS = Counts(trap="meadow", night=NIGHT, counts=(TaxonCount("Noctua pronuba", "species", 4),))


def build_message(content, sequence=0):
    return build_topic(content.trap, KINDS[type(content)]), encode_payload(content, "s", sequence)


@pytest.mark.parametrize(
    ("published_state", "wake_in_min", "reported_min_ago", "state"),
    [
        ("online", None, 20, "online"),
        ("online", None, 60, "late"),
        ("asleep", 300, 600, "asleep"),
        ("asleep", -10, 600, "asleep"),
        ("asleep", -40, 600, "late"),
        ("lost", None, 1, "lost"),
    ],
)
def test_condition_distinguishes_asleep_late_and_lost(published_state, wake_in_min, reported_min_ago, state):
    now = get_dusk()
    wake = wake_in_min and now + timedelta(minutes=wake_in_min)
    health = Health(trap="t", time=now - timedelta(minutes=reported_min_ago))
    assert (
        evaluate_condition(Availability(trap="t", state=published_state, next_wake=wake), health, now, now).state
        == state
    )


def test_visits_update_reported_counts_without_double_counting():
    fleet = FleetStatus()
    steps = [
        (COUNTS, 10, [("Noctua pronuba", 4)]),
        (make_visit("counted already", revision=1), 9, [("Noctua pronuba", 4)]),
        (make_visit("new", revision=1), 11, [("Noctua pronuba", 5)]),
        (make_visit("new", revision=1), 11, [("Noctua pronuba", 5)]),
        (make_visit("perhaps reported", revision=2, start=get_dusk()), 12, [("Noctua pronuba", 5)]),
        (make_visit("new", revision=2, taxon="Noctua"), 13, [("Noctua pronuba", 4), ("Noctua", 1)]),
        (make_visit("counted already", revision=2, state="retracted"), 14, [("Noctua pronuba", 3), ("Noctua", 1)]),
        (make_visit("started after the report", revision=2), 15, [("Noctua pronuba", 4), ("Noctua", 1)]),
        (make_visit("next", NIGHT + timedelta(1), revision=1), 16, [("Noctua pronuba", 1)]),
    ]
    for content, sequence, expected in steps:
        fleet.handle_message(*build_message(content, sequence), get_dusk())
        assert fleet.traps["meadow"].get_counts() == expected


def test_watch_lists_every_trap_and_escapes_control_characters(broker, subscriber):
    health = Health(trap="heath", time=datetime.now(UTC), battery_percent=12, warnings=("[red]\x1b[2Jwet",))
    for content in (
        COUNTS,
        Deployment(trap="meadow", model="moths-1", software="mothtrap 0.2"),
        Availability(trap="meadow", state="online"),
        Availability(trap="heath", state="lost"),
        health,
    ):
        subscriber.publish(*build_message(content), retain=True)
    _, heath, meadow = CliRunner().invoke(main, ["watch", "--broker", broker.url, "--once"]).output.splitlines()
    assert heath.split() == ["heath", "lost", "12%", "battery", "low;", "[red]?[2Jwet"]
    assert meadow.split() == ["meadow", "online", "2025-07-01", "4", "Noctua", "pronuba", "4", "moths-1", "0.2"]


def test_watch_follows_new_visits(broker, subscriber):
    subscriber.publish(*build_message(COUNTS, 4), retain=True)
    command = [sys.executable, "-c", "from mothtrap.cli import main; main()", "watch", "--broker", broker.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert any("pronuba 4" in line for line in watch.stdout)
            subscriber.publish(*build_message(make_visit(revision=1), 5))
            assert "pronuba 5" in next(line for line in watch.stdout if "meadow" in line)
        finally:
            watch.kill()


def test_watch_reports_unreachable_broker(broker):
    broker.kill()
    result = CliRunner().invoke(main, ["watch", "--broker", broker.url])
    assert (result.exit_code, "Cannot reach the broker" in result.output) == (1, True)


def test_check_exit_code_and_json_report_attention(broker, subscriber):
    def run_check(*options):
        result = CliRunner().invoke(main, ["watch", "--broker", broker.url, "--check", "--json", *options])
        return result.exit_code, {trap["trap"]: trap for trap in json.loads(result.output)["traps"]}

    assert run_check() == (3, {})
    for content in (COUNTS, Availability(trap="meadow", state="online")):
        subscriber.publish(*build_message(content), retain=True)
    exit_code, traps = run_check()
    assert (exit_code, traps["meadow"]["state"], traps["meadow"]["counts"]) == (0, "online", {"Noctua pronuba": 4})
    exit_code, traps = run_check("--trap", "meadow", "--trap", "medow")
    assert (exit_code, traps["medow"]["warnings"]) == (3, ["never seen on this broker"])
    subscriber.publish(*build_message(Availability(trap="meadow", state="lost")), retain=True)
    assert run_check()[0] == 3


def test_sleeping_trap_is_found_by_name_when_wildcards_get_no_retained_messages(tmp_path):
    with Broker(tmp_path, has_wildcard_retained=False) as broker, Subscriber(broker.settings, "none") as publisher:
        arguments = ["watch", "--broker", broker.url, "--once"]
        publisher.publish(*build_message(Availability(trap="meadow", state="asleep")), retain=True)
        assert "meadow" not in CliRunner().invoke(main, arguments).output
        publisher.publish(TRAP_LIST_TOPIC, '["meadow", "#"]', retain=True)
        assert "asleep" in CliRunner().invoke(main, arguments).output
