"""Publish the outbox. A message stays pending until the broker acknowledges it with success."""

import logging
from typing import NamedTuple

import msgspec

from mothtrap.config.uplink import BrokerSettings
from mothtrap.records.mqtt_codec import UNKNOWN_TRAPS_ID, Receipt, build_topic
from mothtrap.store import Store
from mothtrap.store.outbox import OutboxMessage
from mothtrap.uplink.connection import (
    Acknowledged,
    BrokerError,
    Connected,
    Event,
    Failed,
    MqttConnection,
    open_connection,
)
from mothtrap.uplink.retained import fetch_trap_topics

# The number of outbox messages held in memory. One commit marks all that were acknowledged since the last poll.
_WINDOW_SIZE = 200

log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    """The number of messages sent and still pending, and the error message of any failure."""

    sent: int
    waiting: int
    problem: str | None


class OutboxPublisher:
    """Publishes a store's outbox, and applies the collector's receipts. Only the caller's thread uses the store."""

    def __init__(self, store: Store, connection: MqttConnection, *, is_connected: bool = False) -> None:
        self._store = store
        self._connection = connection
        self._in_flight: dict[int, OutboxMessage] = {}
        self._last_published_number = 0
        self._quarantined_count = len(store.quarantined_paths)
        self.is_connected = is_connected
        self.error_message: str | None = None
        self.sent_count = self.sent_bytes = self.rejected_count = 0

    @property
    def is_idle(self) -> bool:
        """Whether no outbox message is in flight."""
        return not self._in_flight

    def poll(self, timeout_s: float = 0.0) -> list[Event]:
        """Process the acknowledgements of outbox messages, and return all other events."""
        accepted, other_events = [], []
        for event in self._connection.poll_events(timeout_s):
            if isinstance(event, Acknowledged) and (message := self._in_flight.pop(event.message_id, None)):
                if event.error_reason:
                    self.rejected_count += 1
                    topic = build_topic(message.trap, message.kind)
                    self.error_message = f"The broker refused {topic}: {event.error_reason}."
                else:
                    accepted.append(message)
                continue
            if isinstance(event, Connected | Failed):
                self.is_connected = isinstance(event, Connected)
                self.error_message = event.error_message if isinstance(event, Failed) else None
            other_events.append(event)
        if accepted:
            self._store.outbox.mark_sent(accepted)
            self.sent_count += len(accepted)
        return other_events

    def fill_window(self) -> None:
        """Publish pending messages until the window is full."""
        if self._quarantined_count != len(self._store.quarantined_paths):
            self._quarantined_count = len(self._store.quarantined_paths)
            self.restart()
        if not self.is_connected:
            return
        in_flight = set(self._in_flight.values())
        for message in self._store.outbox.get_pending(self._last_published_number, _WINDOW_SIZE - len(in_flight)):
            self._last_published_number = message.number
            if message not in in_flight:
                self._in_flight[self.publish(build_topic(message.trap, message.kind), message.payload)] = message

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> int:
        """Queue a message on the connection, count its bytes and return its id."""
        self.sent_bytes += len(payload)
        return self._connection.publish(topic, payload, retain=retain)

    def restart(self) -> None:
        """Continue from the first pending message, which retries the rejected ones."""
        self._last_published_number = self.rejected_count = 0

    def fork_if_diverged(self, trap: str, receipt: Receipt) -> bool:
        """Start a new sequence if `receipt` covers messages that this database did not write. Return whether so."""
        outbox = self._store.outbox
        store_id = outbox.get_store_id(trap)
        stored, checksum = receipt.get_sequence(store_id), receipt.checksums.get(store_id)
        if stored <= outbox.get_last_sequence(trap) and (
            checksum is None or checksum.value == outbox.compute_checksum(trap, checksum.after, stored)
        ):
            return False
        log.warning("The database of %s was restored or copied. Publishing its records again.", trap)
        outbox.fork_sequence(trap)
        self.restart()
        return True

    def requeue_unstored(self, trap: str, receipt: Receipt, through: int) -> None:
        """Requeue the messages up to `through` that `receipt` does not cover.

        Each receipt is applied once, so that a collector that has stopped causes only one repeat.
        """
        stored = max(receipt.get_sequence(self._store.outbox.get_store_id(trap)), 0)
        if stored < through and receipt != self._store.get_state(f"receipt/{trap}", Receipt):
            with self._store.batch():
                self._store.outbox.requeue(trap, stored, through)
                self._store.set_state(f"receipt/{trap}", receipt)
            self.restart()


def parse_receipt(payload: bytes) -> Receipt | None:
    """Decode a receipt. Return None if `payload` is empty or malformed."""
    try:
        return msgspec.json.decode(payload, type=Receipt)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def send_waiting(store: Store, settings: BrokerSettings, timeout_s: float = 10.0) -> Delivery:
    """Publish the outbox once, with a random client id, no will and nothing retained.

    If the broker is down, rejects a message or does not respond within `timeout_s`, the result has a `problem` and
    the messages stay pending.
    """
    traps = store.outbox.get_traps()
    if not traps:
        return Delivery(0, 0, None)
    publisher = None
    try:
        with open_connection(settings, "process", timeout_s) as connection:
            payloads = fetch_trap_topics(connection, [*traps, UNKNOWN_TRAPS_ID], ["stored"], timeout_s)
            default_payload = payloads.get(build_topic(UNKNOWN_TRAPS_ID, "stored"), b"")
            publisher = OutboxPublisher(store, connection, is_connected=True)
            for trap in traps:
                receipt = parse_receipt(payloads.get(build_topic(trap, "stored")) or default_payload)
                if receipt and not publisher.fork_if_diverged(trap, receipt):
                    publisher.requeue_unstored(trap, receipt, store.outbox.get_last_sent_sequence(trap))
            error_message = _publish_pending(publisher, timeout_s)
    except BrokerError as error:
        error_message = str(error)
    return Delivery(publisher.sent_count if publisher else 0, len(store.outbox), error_message)


def _publish_pending(publisher: OutboxPublisher, timeout_s: float) -> str | None:
    publisher.fill_window()
    while publisher.is_connected and not publisher.is_idle:
        response_count = publisher.sent_count + publisher.rejected_count
        if not publisher.poll(timeout_s) and response_count == publisher.sent_count + publisher.rejected_count:
            return f"The broker has not answered for {timeout_s:g} s."
        publisher.fill_window()
    return publisher.error_message
