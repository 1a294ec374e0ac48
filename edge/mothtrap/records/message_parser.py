"""Parse and validate received MQTT messages."""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from mothtrap.records.mqtt_codec import (
    RECORD_TYPES,
    SCHEMA_VERSION,
    STATUS_TYPES,
    TOPIC_ROOT,
    Record,
    Status,
    is_trap_id,
)
from mothtrap.records.night import Night

PAYLOAD_LIMIT_BYTES = 256 * 1024
_MAX_ID_LENGTH = 400
_MAX_INTEGER = 2**53
_MAX_COUNT = 10**9
_VALID_YEARS = range(1900, 3000)

RejectionReason = Literal["oversized", "foreign", "malformed", "newer schema", "wrong trap"]


class Envelope(Struct, frozen=True):
    """The fields that every payload from a trap starts with."""

    schema: Annotated[int, Meta(ge=1)]
    store_id: Annotated[str, Meta(min_length=1, max_length=64)]
    sequence: Annotated[int, Meta(ge=0, le=_MAX_INTEGER)]


class ParsedMessage(NamedTuple):
    """A valid message. `kind` is the last level of its topic."""

    kind: str
    envelope: Envelope
    content: Record | Status
    payload: bytes


class Rejection(NamedTuple):
    """The reason why a message is invalid."""

    reason: RejectionReason
    detail: str


class _SchemaVersion(Struct):
    schema: int


_VERSION_DECODER = msgspec.json.Decoder(_SchemaVersion)
_ENVELOPE_DECODER = msgspec.json.Decoder(Envelope)
_DECODERS = {kind: msgspec.json.Decoder(struct) for kind, struct in (RECORD_TYPES | STATUS_TYPES).items()}


def parse_message(topic: str, payload: bytes) -> ParsedMessage | Rejection:
    """Decode `payload` as the type that `topic` names. Invalid input returns a `Rejection` and never raises."""
    levels = topic.split("/")
    if len(levels) != 3 or levels[0] != TOPIC_ROOT or levels[2] not in _DECODERS or not is_trap_id(levels[1]):
        return Rejection("foreign", "not a topic of the protocol")
    if len(payload) > PAYLOAD_LIMIT_BYTES:
        return Rejection("oversized", f"{len(payload)} bytes")
    _, trap, kind = levels
    try:
        if (schema := _VERSION_DECODER.decode(payload).schema) > SCHEMA_VERSION:
            return Rejection("newer schema", f"schema {schema} needs a newer mothtrap")
        envelope, content = _ENVELOPE_DECODER.decode(payload), _DECODERS[kind].decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return Rejection("malformed", str(error)[:200])
    if content.trap != trap:
        return Rejection("wrong trap", f"the payload names {content.trap[:80]!r}")
    if isinstance(content, Record) and (error_message := find_record_error(content)):
        return Rejection("malformed", error_message)
    return ParsedMessage(kind, envelope, content, payload)


def find_record_error(record: Record) -> str | None:
    """Return an error message if a field is outside the range that SQLite or date arithmetic supports."""
    if not 0 < len(record.id) <= _MAX_ID_LENGTH:
        return f"`id` must have 1 to {_MAX_ID_LENGTH} characters"
    if not 0 <= record.revision <= _MAX_INTEGER:
        return "`revision` is out of range"
    if isinstance(record, Night) and not all(0 <= entry.count <= _MAX_COUNT for entry in record.counts):
        return "a `count` is out of range"
    for timestamp in (record.night, record.start, record.end):
        if timestamp is not None and timestamp.year not in _VALID_YEARS:
            return f"the year {timestamp.year} is out of range"
    return None
