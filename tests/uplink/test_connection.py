import socket

import pytest
from msgspec.structs import replace

from mothtrap.config.uplink import BrokerSettings
from mothtrap.errors import InputError
from mothtrap.records.status import Deployment, Health
from mothtrap.uplink import Uplink, send_waiting
from mothtrap.uplink.client import create_client
from mothtrap.uplink.connection import Failed, MqttConnection, open_connection
from tests.support.mosquitto import TIMEOUT_S, Broker, Subscriber, wait_until
from tests.support.records import get_dusk, make_night, make_visit

PORTAL_PAGE = b"HTTP/1.1 302 Found\r\nLocation: /top-up\r\nContent-Type: text/html\r\n\r\n" + b"<p>Out of data.</p>" * 9


def put_visits(store, count, prefix=""):
    with store.batch():
        for index in range(count):
            store.put(make_visit(f"{prefix}{index}"))


def test_connection_retries_after_captive_portal_response():
    with socket.create_server(("127.0.0.1", 0)) as portal:
        portal.settimeout(TIMEOUT_S)
        connection = MqttConnection(BrokerSettings(url=f"mqtt://127.0.0.1:{portal.getsockname()[1]}"), "trap")
        try:
            with portal.accept()[0] as first:
                first.sendall(PORTAL_PAGE)
                assert isinstance(next(connection.poll_events(TIMEOUT_S)), Failed)
                portal.accept()[0].close()
        finally:
            connection.close()


def test_proxy_disconnects_client_that_ignores_receive_maximum(tmp_path):
    with Broker(tmp_path, receive_maximum=10) as broker, Subscriber(broker.settings, "none") as unthrottled:
        broker.pause()
        for _ in range(11):
            unthrottled.client.publish("test", b"", qos=1)
        wait_until(lambda: broker.violation_count)


def test_backlog_and_statuses_drain_within_receive_maximum_across_reconnection(store, tmp_path):
    with Broker(tmp_path, receive_maximum=10) as broker:
        put_visits(store, 150)
        assert send_waiting(store, broker.settings, TIMEOUT_S) == (150, 0, None)
        uplink = Uplink(store, replace(broker.settings, home_assistant=True), "meadow")
        uplink.drain(TIMEOUT_S)
        broker.pause()
        put_visits(store, 450, "later")
        uplink.set_status(Health(trap="meadow", time=get_dusk()))
        uplink.set_status(Deployment(trap="meadow"))
        uplink.poll()
        broker.kill()
        broker.start()
        assert uplink.close(timeout_s=TIMEOUT_S)
        assert broker.violation_count == 0


def test_message_over_maximum_packet_size_blocks_no_other(store, tmp_path):
    store.put(make_night(bait="sugar" * 400))
    store.put(make_visit())
    with Broker(tmp_path, "allow_anonymous true\nmax_packet_size 1000") as broker:
        delivery = send_waiting(store, broker.settings, TIMEOUT_S)
    assert delivery == (1, 1, "The broker refused mothtrap/meadow/night: Packet too large.")


def test_retained_message_that_follows_the_unsuback_is_not_missed(tmp_path):
    with Broker(tmp_path, retained_delay_s=0.05) as broker, open_connection(broker.settings, "test") as connection:
        connection.publish_retained({"a/b": b"receipt"}, TIMEOUT_S)
        assert connection.fetch_retained(["a/b", "a/absent"], TIMEOUT_S) == {"a/b": b"receipt"}


@pytest.mark.parametrize("source", ["url", "setting", "environment"])
def test_plaintext_password_to_another_host_is_refused_before_connecting(source, monkeypatch):
    url = "mqtt://me:secret@broker.invalid" if source == "url" else "mqtt://me@broker.invalid"
    monkeypatch.setenv("MOTHTRAP_BROKER_PASSWORD", "secret" if source == "environment" else "")
    settings = BrokerSettings(url=url, password="secret" if source == "setting" else None)
    with pytest.raises(InputError, match="allow_plaintext_password") as caught:
        create_client(settings, "")
    assert "secret" not in str(caught.value)
    for allowed in (
        replace(settings, allow_plaintext_password=True),
        replace(settings, url=url.replace("mqtt:", "mqtts:")),
        *(replace(settings, url=url.replace("broker.invalid", host)) for host in ("localhost", "127.0.0.1", "[::1]")),
    ):
        assert create_client(allowed, "").password == "secret"


def test_trap_with_unusable_broker_settings_reports_them_and_keeps_its_records(store, broker, tmp_path):
    store.put(make_visit())
    settings = BrokerSettings(url=broker.url.replace("mqtt:", "mqtts:"), ca_file=tmp_path / "missing.crt")
    uplink = Uplink(store, settings, "meadow")
    assert "missing.crt" in wait_until(lambda: uplink.error_message, lambda: uplink.poll(0.05))
    assert not uplink.close(timeout_s=0)
