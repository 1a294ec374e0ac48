"""Read the retained topics of many traps, also on brokers that send none for a wildcard (AWS IoT Core)."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import batched

import msgspec

from mothtrap.records.mqtt_codec import STATUS_TYPES, TRAP_LIST_TOPIC, build_topic, is_trap_id
from mothtrap.uplink.connection import MqttConnection

_MAX_SUBSCRIPTIONS = 48  # AWS IoT Core allows 50 for each connection


def fetch_trap_topics(
    connection: MqttConnection, traps: Iterable[str], kinds: Collection[str], timeout_s: float
) -> dict[str, bytes]:
    """Return the retained payloads of `kinds` for `traps`, by topic, subscribing to each by name."""
    payloads: dict[str, bytes] = {}
    topics = (build_topic(trap, kind) for trap in traps for kind in kinds)
    for batch in batched(topics, _MAX_SUBSCRIPTIONS, strict=False):
        payloads |= connection.fetch_retained(list(batch), timeout_s)
    return payloads


def fetch_fleet_statuses(
    connection: MqttConnection, timeout_s: float, known_traps: Iterable[str] = ()
) -> dict[str, bytes]:
    """Return the retained statuses of all traps, by topic.

    Traps in `known_traps` or in the collector's list that a wildcard does not find are fetched by name.
    """
    payloads = connection.fetch_retained(
        [TRAP_LIST_TOPIC, *(build_topic("+", kind) for kind in STATUS_TYPES)], timeout_s
    )
    traps = set(known_traps)
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        traps.update(filter(is_trap_id, msgspec.json.decode(payloads.pop(TRAP_LIST_TOPIC, b""), type=list[str])))
    missing_traps = traps - {topic.split("/")[1] for topic in payloads}
    return payloads | fetch_trap_topics(connection, sorted(missing_traps), STATUS_TYPES, timeout_s)
