"""Payloads written by commit 8937b6e are still readable."""

import json
from pathlib import Path

import msgspec
import pytest

from mothtrap.records.message_parser import ParsedMessage, parse_message
from mothtrap.records.mqtt_codec import RECORD_TYPES, STATUS_TYPES, Receipt, build_topic, encode_payload
from mothtrap.station.remote.protocol import parse_request_list, verify_request

FIXTURES = Path(__file__).parents[1] / "fixtures" / "payloads-v1"


@pytest.mark.parametrize("kind", RECORD_TYPES | STATUS_TYPES)
def test_version_1_payload_round_trips_with_every_field(kind):
    payload = (FIXTURES / f"{kind}.json").read_bytes()
    message = parse_message(build_topic("meadow", kind), payload)
    assert isinstance(message, ParsedMessage)
    encoded = encode_payload(message.content, message.envelope.store_id, message.envelope.sequence)
    assert json.loads(encoded).items() >= json.loads(payload).items()


def test_version_1_receipt_decodes():
    receipt = msgspec.json.decode((FIXTURES / "stored.json").read_bytes(), type=Receipt)
    assert [receipt.get_sequence(store_id) for store_id in ("102037806fb1", "0ld", "unknown")] == [409, 7, 0]


def test_version_1_update_manifest_verifies():
    public_key = (FIXTURES / "public-key.txt").read_text()
    (signed,) = parse_request_list((FIXTURES / "update.json").read_bytes())
    header = verify_request(signed, "meadow", [public_key])
    assert (header.schema, header.serial) == (1, 1798761600000)
