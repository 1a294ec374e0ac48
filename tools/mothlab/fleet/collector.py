"""A durable subscriber: the broker keeps its session, and it acknowledges a message only after committing it."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from paho.mqtt.client import MQTTMessage
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from mothlab.fleet.conflicts import expire_conflicts, list_conflicts
from mothlab.fleet.ingest import IncomingMessage, classify_message, store_batch
from mothlab.fleet.sequence_gaps import build_receipt
from mothtrap.backoff import ExponentialBackoff
from mothtrap.config.uplink import BrokerSettings
from mothtrap.errors import MothtrapError
from mothtrap.records.mqtt_codec import TOPIC_ROOT, TRAP_LIST_TOPIC, UNKNOWN_TRAPS_ID, build_topic
from mothtrap.store.schema import transaction
from mothtrap.uplink.client import create_client
from mothtrap.uplink.connection import BrokerError, open_connection
from mothtrap.uplink.retained import fetch_fleet_statuses

if TYPE_CHECKING:
    from mothlab.fleet.notifier import Notifier

_MAX_BATCH_SIZE = 2000
_CACHE_KB = 64_000
_SESSION_EXPIRY_S = 365 * 86_400
_RECEIPT_INTERVAL_S = 2.0
_HEARTBEAT_INTERVAL_S = 30.0
_POLL_INTERVAL_S = 0.25
_CLOSE_TIMEOUT_S = 5.0
_FETCH_TIMEOUT_S = 10.0
_MAX_RETRY_DELAY_S = 30.0
_TRANSIENT_REASONS = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")


class Collector:
    """Runs on the caller's thread. `log` is called with a line for each change of connection and each conflict."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        settings: BrokerSettings,
        *,
        receipts: bool = True,
        notifiers: "Sequence[Notifier]" = (),
        log: Callable[[str], None] = lambda _line: None,
    ) -> None:
        self._connection = connection
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
        self._settings, self._sends_receipts, self._notifiers, self._log = settings, receipts, notifiers, log
        self._batch: list[IncomingMessage] = []
        self._unacknowledged: list[tuple[int, int]] = []
        self._traps_due: set[str] = set()
        self._listed_traps: list[str] = []
        self._logged_conflicts: set[tuple[str, str, str]] = set()
        self._receipts_due_s = self._heartbeat_due_s = self._subscribed_s = 0.0
        self._has_lost_session = self._has_caught_up = self._is_idle = False
        self._backoff = ExponentialBackoff(1.0, _MAX_RETRY_DELAY_S)
        self.message_count = 0
        self.is_subscribed = False
        self._client = create_client(settings, self._load_client_id(), manual_ack=True)
        self._client.on_connect = self._on_connect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_message = self._on_message

    def run(self, should_stop: Callable[[], object]) -> None:
        """Collect until `should_stop` returns a true value, reconnecting after each outage."""
        while not should_stop():
            try:
                self._connect()
                while not should_stop() and self._poll_messages():
                    self._run_periodic_tasks()
                error_message = "the connection ended"
            except OSError as error:
                error_message = str(error)
            if not should_stop():
                self._wait_for_retry(error_message, should_stop)
        self._close()

    def _wait_for_retry(self, error_message: str, should_stop: Callable[[], object]) -> None:
        self.is_subscribed = self._has_caught_up = False
        self._write_heartbeat()
        delay_s = self._backoff.next_delay_s()
        self._log(f"No broker at {self._settings.address}: {error_message}. Trying again in {delay_s:g} s.")
        retry_s = time.monotonic() + delay_s
        while time.monotonic() < retry_s and not should_stop():
            time.sleep(_POLL_INTERVAL_S)

    def _close(self) -> None:
        """Wait for one round trip first, or a reset could discard the last receipts."""
        responses: list[object] = []
        self._publish_receipts()
        self._client.on_unsubscribe = lambda *response: responses.append(response)
        self._client.unsubscribe(build_topic(UNKNOWN_TRAPS_ID, "close"))
        deadline_s = time.monotonic() + _CLOSE_TIMEOUT_S
        while self._client.is_connected() and not responses and time.monotonic() < deadline_s and self._poll_messages():
            pass
        self._client.disconnect()
        self.is_subscribed = False
        self._write_heartbeat()
        for notifier in self._notifiers:
            notifier.wait_for_delivery(self._connection)

    def _load_client_id(self) -> str:
        """The broker's session belongs to the database, so its client id is stored there."""
        new_id = msgspec.json.encode(f"mothlab-collect-{os.urandom(8).hex()}")
        self._connection.execute("INSERT OR IGNORE INTO state VALUES ('collector', ?)", (new_id,))
        (stored_id,) = self._connection.execute("SELECT value FROM state WHERE key = 'collector'").fetchone()
        return msgspec.json.decode(stored_id, type=str)

    def _connect(self) -> None:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = _SESSION_EXPIRY_S
        properties.ReceiveMaximum = _MAX_BATCH_SIZE
        host, port, _ = self._settings.address
        self._client.connect(host, port, self._settings.keepalive_s, clean_start=False, properties=properties)

    def _poll_messages(self) -> bool:
        """Read the available messages, commit them, then acknowledge them. Return whether the connection is up."""
        is_alive = self._client.loop(_POLL_INTERVAL_S) == MQTTErrorCode.MQTT_ERR_SUCCESS
        read_count = 0
        while is_alive and read_count < len(self._unacknowledged) < _MAX_BATCH_SIZE:
            read_count = len(self._unacknowledged)
            is_alive = self._client.loop_read() == MQTTErrorCode.MQTT_ERR_SUCCESS
        if self._batch:
            self._traps_due |= store_batch(self._connection, self._batch)
            self.message_count += len(self._batch)
        if is_alive:
            for message_id, qos in self._unacknowledged:
                self._client.ack(message_id, qos)
        self._is_idle = not self._unacknowledged
        self._batch, self._unacknowledged = [], []
        return is_alive

    def _run_periodic_tasks(self) -> None:
        if not self.is_subscribed:
            return
        if self._has_lost_session:
            self._fetch_missed_statuses()
        if time.monotonic() >= self._receipts_due_s:
            self._receipts_due_s = time.monotonic() + _RECEIPT_INTERVAL_S
            self._publish_receipts()
            self._log_conflicts()
        if time.monotonic() >= self._heartbeat_due_s:
            self._write_heartbeat()
        # Until the broker's queue is drained, a trap that is well could look late.
        self._has_caught_up |= self._is_idle and time.monotonic() >= self._subscribed_s + _RECEIPT_INTERVAL_S
        for notifier in self._notifiers if self._has_caught_up else ():
            notifier.poll(self._connection)

    def _fetch_missed_statuses(self) -> None:
        """Some brokers send no retained message for a wildcard, so ask for those of the known traps by name."""
        self._has_lost_session = False
        if traps := self._list_live_traps():
            with suppress(BrokerError), open_connection(self._settings, "collect") as connection:
                payloads = fetch_fleet_statuses(connection, _FETCH_TIMEOUT_S, traps)
                self._batch += filter(None, (classify_message(*item) for item in payloads.items()))

    def _list_live_traps(self) -> list[str]:
        return [
            trap for (trap,) in self._connection.execute("SELECT trap FROM status WHERE kind = 'available' ORDER BY 1")
        ]

    def _publish_receipts(self) -> None:
        """A lost receipt is replaced by the next one, or at the next connection, so QoS 0 is enough."""
        if not (self._sends_receipts and self._client.is_connected()):
            return
        for trap in sorted(self._traps_due, key=lambda trap: trap == UNKNOWN_TRAPS_ID):
            receipt = build_receipt(self._connection, trap, datetime.now(UTC))
            self._client.publish(build_topic(trap, "stored"), msgspec.json.encode(receipt), qos=0, retain=True)
        self._traps_due = set()
        if (traps := self._list_live_traps()) != self._listed_traps:
            self._listed_traps = traps
            self._client.publish(TRAP_LIST_TOPIC, msgspec.json.encode(traps), qos=0, retain=True)

    def _log_conflicts(self) -> None:
        conflicts: set[tuple[str, str, str]] = set(list_conflicts(self._connection))
        for trap, _, detail in sorted(conflicts - self._logged_conflicts):
            self._log(f"{trap}: {detail}.")
        self._logged_conflicts = conflicts

    def _write_heartbeat(self) -> None:
        self._heartbeat_due_s = time.monotonic() + _HEARTBEAT_INTERVAL_S
        heartbeat = msgspec.json.encode({"time_s": time.time(), "is_connected": self.is_subscribed})
        with transaction(self._connection):
            self._connection.execute("REPLACE INTO state VALUES ('collector_heartbeat', ?)", (heartbeat,))
            expire_conflicts(self._connection)

    def _on_connect(self, _client: Any, _data: Any, flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            if str(reason) in _TRANSIENT_REASONS:
                return
            raise MothtrapError(f"The broker at {self._settings.address} refused the connection: {reason}.")
        self._has_lost_session = not flags.session_present
        options = SubscribeOptions(qos=1, noLocal=True, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        self._client.subscribe(f"{TOPIC_ROOT}/#", options=options)

    def _on_subscribe(self, _client: Any, _data: Any, _packet_id: int, reasons: list[Any], _properties: Any) -> None:
        if reasons[0].is_failure:
            raise MothtrapError(f"The broker refused a subscription to {TOPIC_ROOT}/#: {reasons[0]}.")
        # The broker may have lost both its retained receipts and messages that it had acknowledged.
        self._traps_due |= {trap for (trap,) in self._connection.execute("SELECT trap FROM received")}
        self._traps_due.add(UNKNOWN_TRAPS_ID)
        self._listed_traps, self._heartbeat_due_s, self._subscribed_s = [], 0.0, time.monotonic()
        self._backoff.reset()
        self.is_subscribed = True
        self._log(f"Collecting from {self._settings.address}.")

    def _on_message(self, _client: Any, _data: Any, message: MQTTMessage) -> None:
        self._unacknowledged.append((message.mid, message.qos))
        if incoming := classify_message(message.topic, bytes(message.payload)):
            self._batch.append(incoming)
