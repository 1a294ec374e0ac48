"""The files under docs/ that a subscriber copies: schemas, the small subscriber and the broker's rules."""

import ipaddress
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from mothlab.fleet.collector import Collector
from mothlab.fleet.database import open_for_writing
from mothlab.fleet.schemas import build_payload_schemas
from mothtrap.config.uplink import BrokerSettings
from mothtrap.records.mqtt_codec import KINDS, TRAP_LIST_TOPIC, encode_payload
from mothtrap.records.status import Deployment, Health
from mothtrap.station.remote.protocol import (
    build_chunk_topic,
    build_image_topic,
    build_request_topic,
    build_result_topic,
)
from mothtrap.uplink import Uplink, send_waiting
from mothtrap.uplink.connection import BrokerError, open_connection
from tests.support.mosquitto import TIMEOUT_S, Broker, wait_until
from tests.support.records import NIGHT, get_dusk, make_flight, make_night, make_visit

DOCS = Path(__file__).parents[2] / "docs"


def test_published_schemas_match_record_types():
    published = {path.stem: json.loads(path.read_text()) for path in (DOCS / "schemas").glob("*.json")}
    assert published == json.loads(json.dumps(build_payload_schemas())), (
        "run: python -m mothlab.fleet.schemas docs/schemas"
    )


def test_published_payloads_validate_against_schemas(store, broker, subscriber):
    for record in (make_visit(), make_flight(), make_night()):
        store.put(record)
    uplink = Uplink(store, broker.settings, "meadow")
    for status in (
        store.get_counts("meadow", NIGHT),
        Health(trap="meadow", time=get_dusk()),
        Deployment(trap="meadow"),
    ):
        uplink.set_status(status)
    uplink.close(timeout_s=TIMEOUT_S)
    for kind, schema in build_payload_schemas().items():
        if kind in KINDS.values():
            jsonschema.validate(subscriber.wait_for_payloads(kind)[0], schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(subscriber.get_payloads("visit")[0] | {"rank": "tribe"}, build_payload_schemas()["visit"])


def test_example_subscriber_prints_visit(broker, subscriber):
    subscriber.publish("mothtrap/meadow/visit", encode_payload(make_visit(revision=1), "s", 1), retain=True)
    script = DOCS / "examples" / "subscriber.py"
    assert script.read_text() in (DOCS / "protocol.md").read_text()
    with subprocess.Popen([sys.executable, script, "127.0.0.1", str(broker.port)], stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        process.kill()
    assert line == b"meadow v1 1 closed Noctua pronuba\n"


def write_certificate(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=broker"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    directory.mkdir()
    (directory / "broker.crt").write_bytes(certificate.public_bytes(pem))
    (directory / "broker.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


@pytest.fixture
def create_settings(tmp_path):
    """Start a broker on the documented configuration, and yield a function that returns a user's settings."""
    write_certificate(tmp_path / "certs")
    (tmp_path / "mosquitto.acl").write_text((DOCS / "examples" / "mosquitto.acl").read_text())
    (tmp_path / "passwords").write_text(
        "".join(f"{user}:{user}-secret\n" for user in ("meadow", "heath", "desk", "viewer", "north.1"))
    )
    subprocess.run(["mosquitto_passwd", "-U", tmp_path / "passwords"], check=True)
    config = (DOCS / "examples" / "mosquitto.conf").read_text()
    with Broker(tmp_path, config.replace("listener 8883", "").replace("/etc/mosquitto", str(tmp_path))) as broker:
        url, ca_file = f"mqtts://127.0.0.1:{broker.port}", tmp_path / "certs" / "broker.crt"
        yield lambda user: BrokerSettings(url=url, username=user, password=f"{user}-secret", ca_file=ca_file)


def test_example_acl_lets_only_a_trap_write_its_own_topics(store, create_settings, tmp_path):
    store.put(make_visit())
    with open_for_writing(tmp_path / "fleet.db") as database:
        collector = Collector(database, create_settings("desk"))
        collector.run(lambda: collector.is_subscribed)
        for impostor in ("heath", "viewer", "desk"):
            delivery = send_waiting(store, create_settings(impostor), TIMEOUT_S)
            assert delivery == (0, 1, "The broker refused mothtrap/meadow/visit: Not authorized.")
        uplink = Uplink(store, replace(create_settings("meadow"), home_assistant=True), "meadow")
        assert uplink.drain(TIMEOUT_S)
        assert uplink.error_message is None
        uplink.close()
        collector.run(lambda: database.execute("SELECT 1 FROM visits").fetchone())

    def list_readable_topics(user):
        with open_connection(create_settings(user), "test", TIMEOUT_S) as connection:
            return set(connection.fetch_retained(["mothtrap/#"], TIMEOUT_S))

    wait_until(lambda: "mothtrap/meadow/stored" in list_readable_topics("meadow"))
    assert "mothtrap/meadow/available" in list_readable_topics("viewer")
    assert list_readable_topics("heath") <= {"mothtrap/-/stored"}


def test_tls_is_verified_and_errors_hide_password(store, create_settings, mothlab, monkeypatch, tmp_path):
    store.put(make_visit())
    good = create_settings("meadow")
    settings_by_error = {
        "certificate verify failed": replace(good, ca_file=None),
        "mismatch": replace(good, url=good.url.replace("127.0.0.1", "localhost")),
        "refused the connection": replace(good, password="wrong-secret"),
    }
    for cause, settings in settings_by_error.items():
        sent, waiting, problem = send_waiting(store, settings, TIMEOUT_S)
        assert (sent, waiting, cause in problem, "secret" in problem) == (0, 1, True, False), problem
    url = good.url.replace("//", "//desk:wrong-secret@")
    output = mothlab("collect", "--broker", url, "--ca-file", good.ca_file, "--out", tmp_path / "fleet", fails=True)
    assert "refused the connection" in output
    assert "secret" not in output
    monkeypatch.setenv("MOTHTRAP_BROKER_PASSWORD", "meadow-secret")
    assert send_waiting(store, replace(good, password=None), TIMEOUT_S) == (1, 0, None)


def test_example_acl_permits_discovery_for_id_with_dot(store, create_settings):
    uplink = Uplink(store, replace(create_settings("north.1"), home_assistant=True), "north.1")
    assert uplink.close(timeout_s=TIMEOUT_S)
    assert uplink.error_message is None


def test_example_acl_permits_the_remote_channel_in_one_direction_only(create_settings):
    from_desk = [build_request_topic("meadow"), build_chunk_topic("meadow", "0" * 64), TRAP_LIST_TOPIC]
    from_trap = [build_result_topic("meadow"), build_image_topic("meadow", None), build_image_topic("meadow", "v/1")]
    for user, allowed, denied in (("desk", from_desk, from_trap), ("meadow", from_trap, from_desk)):
        with open_connection(create_settings(user), "test", TIMEOUT_S) as connection:
            connection.publish_retained(dict.fromkeys(allowed, b"{}"), TIMEOUT_S)
            for topic in denied:
                with pytest.raises(BrokerError, match="Not authorized"):
                    connection.publish_retained({topic: b"{}"}, TIMEOUT_S)
