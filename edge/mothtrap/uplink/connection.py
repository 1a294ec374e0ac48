"""An MQTT connection that reconnects on a background thread and queues events for its owner's thread."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import batched, count
from typing import TYPE_CHECKING, Any, NamedTuple

from mothtrap.backoff import ExponentialBackoff
from mothtrap.config.uplink import BrokerSettings
from mothtrap.errors import InputError, MothtrapError
from mothtrap.uplink.client import create_client

if TYPE_CHECKING:
    from paho.mqtt.client import Client

_MAX_RETRY_DELAY_S = 60
_CLOSE_TIMEOUT_S = 1.0
_MAX_FILTERS_PER_PACKET = 8  # the limit of AWS IoT Core
_MAX_IN_FLIGHT = 100
_PUBLISH_HEADER_BYTES = 10
_MIN_QUIET_PERIOD_S = 0.2


class BrokerError(MothtrapError):
    """The broker is unreachable or unresponsive, or has rejected a request."""


class Connected(NamedTuple):
    """The broker accepted the connection. It has no subscriptions yet."""


class Failed(NamedTuple):
    """The connection failed or ended."""

    error_message: str


class Acknowledged(NamedTuple):
    """The outcome of a `publish`. `error_reason` is None on success."""

    message_id: int
    error_reason: str | None


class Subscribed(NamedTuple):
    """The outcome of one SUBSCRIBE or UNSUBSCRIBE packet. `error_reason` is None on success."""

    error_reason: str | None


class Received(NamedTuple):
    """A message from a subscription."""

    topic: str
    payload: bytes
    is_retained: bool


type Event = Connected | Failed | Acknowledged | Subscribed | Received


class _Publication(NamedTuple):
    message_id: int
    topic: str
    payload: bytes
    retain: bool


class MqttConnection:
    """Connects at once, and again after each failure. `will` is the topic and payload of a retained last will.

    paho ignores the broker's Receive Maximum, and resends its whole queue on reconnecting. This class therefore
    keeps the send queue itself, and uses a new paho client for each connection.
    """

    client: "Client"

    def __init__(self, settings: BrokerSettings, client_id: str, will: tuple[str, bytes] | None = None) -> None:
        self.client_id, self.will = client_id, will
        self._settings, self._address = settings, settings.address
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._backoff = ExponentialBackoff(1, _MAX_RETRY_DELAY_S)
        self._message_ids = count(1)
        self._send_lock = threading.Lock()  # never taken in a paho callback, which holds paho's own locks
        self._queued: deque[_Publication] = deque()
        self._in_flight: dict[int, _Publication] = {}
        self._pubacks: deque[tuple[int, str | None]] = deque()
        self._receive_maximum = self._max_packet_bytes = 0  # 0 while disconnected
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)
        self._thread.start()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> int:
        """Queue a QoS 1 message, across reconnections. Return the `message_id` of its `Acknowledged` event."""
        publication = _Publication(next(self._message_ids), topic, payload, retain)
        self._queued.append(publication)
        self._send_queued()
        return publication.message_id

    def subscribe(self, topic_filters: Iterable[str], qos: int = 1) -> int:
        """Subscribe until the connection ends. Call it after `Connected`. Return the number of packets sent."""
        packets = list(batched(topic_filters, _MAX_FILTERS_PER_PACKET, strict=False))
        for packet in packets:
            self.client.subscribe([(topic_filter, qos) for topic_filter in packet])
        return len(packets)

    def unsubscribe(self, topic_filters: Iterable[str]) -> None:
        """End the subscriptions to `topic_filters`."""
        for packet in batched(topic_filters, _MAX_FILTERS_PER_PACKET, strict=False):
            self.client.unsubscribe(list(packet))

    def poll_events(self, timeout_s: float = 0.0) -> Iterator[Event]:
        """Wait up to `timeout_s` for an event, then yield all queued events."""
        with suppress(queue.Empty):
            yield self._events.get(timeout=max(timeout_s, 0.0))
            while True:
                yield self._events.get_nowait()

    def publish_retained(self, payloads: dict[str, bytes], timeout_s: float) -> None:
        """Publish each topic's payload and wait for the broker. Raise `BrokerError` unless all are accepted."""
        topics = {self.publish(topic, payload, retain=True): topic for topic, payload in payloads.items()}
        while topics:
            event = self._wait_for_event(timeout_s)
            if isinstance(event, Acknowledged) and (topic := topics.pop(event.message_id, None)) and event.error_reason:
                raise BrokerError(f"The broker refused {topic}: {event.error_reason}.")

    def fetch_retained(self, topic_filters: list[str], timeout_s: float) -> dict[str, bytes]:
        """Return the retained payloads that match `topic_filters`, by topic. Other events are discarded.

        MQTT does not mark the last retained message, and some brokers send them asynchronously. So this waits until
        none has arrived for two round trips.
        """
        payloads: dict[str, bytes] = {}
        start_s = time.monotonic()
        packet_count = self.subscribe(topic_filters, qos=0)
        self._wait_for_subacks(packet_count, payloads, timeout_s)
        quiet_period_s = max(2 * (time.monotonic() - start_s), _MIN_QUIET_PERIOD_S)
        deadline_s = time.monotonic() + quiet_period_s
        while not payloads.keys() >= set(topic_filters) and (remaining_s := deadline_s - time.monotonic()) > 0:
            event = next(self.poll_events(remaining_s), None)
            if isinstance(event, Failed):
                raise BrokerError(event.error_message)
            if isinstance(event, Received):
                payloads[event.topic] = event.payload
                deadline_s = time.monotonic() + quiet_period_s if event.is_retained else deadline_s
        self.unsubscribe(topic_filters)
        self._wait_for_subacks(packet_count, payloads, timeout_s)
        return payloads

    def wait_until_connected(self, timeout_s: float) -> None:
        """Raise `BrokerError` if the first connection attempt fails or takes longer than `timeout_s`."""
        self._wait_for_event(timeout_s)

    def close(self) -> None:
        """Disconnect without the will, blocking for at most one second."""
        self._closed.set()
        if self._receive_maximum:
            self.client.disconnect()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _wait_for_event(self, timeout_s: float) -> Event:
        event = next(self.poll_events(timeout_s), None)
        if event is None:
            raise BrokerError(f"The broker at {self._address} has not answered for {timeout_s:g} s.")
        if isinstance(event, Failed):
            raise BrokerError(event.error_message)
        return event

    def _wait_for_subacks(self, packet_count: int, payloads: dict[str, bytes], timeout_s: float) -> None:
        while packet_count:
            event = self._wait_for_event(timeout_s)
            packet_count -= isinstance(event, Subscribed)
            if isinstance(event, Received):
                payloads[event.topic] = event.payload

    def _run(self) -> None:
        while not self._closed.is_set():
            self._failure = None
            try:
                self._run_client()
            except InputError as error:
                self._failure = str(error)
            except Exception as error:  # noqa: BLE001 - paho raises arbitrary types on malformed packets
                self._failure = f"Cannot reach the broker at {self._address}: {error}."
            self._receive_maximum = 0
            self._send_queued()
            with self._send_lock:
                self._queued.extendleft(reversed(self._in_flight.values()))
                self._in_flight.clear()
            self._events.put(Failed(self._failure or f"The connection to the broker at {self._address} ended."))
            self._closed.wait(self._backoff.next_delay_s())

    def _run_client(self) -> None:
        """Serve one network connection until it ends."""
        client = create_client(self._settings, self.client_id)
        if self.will:
            client.will_set(*self.will, qos=1, retain=True)
        client.max_inflight_messages = _MAX_IN_FLIGHT
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish, client.on_message = self._on_publish, self._on_message
        client.on_subscribe = client.on_unsubscribe = self._on_subscribe
        client.on_socket_register_write = lambda *_: None  # makes paho leave all socket writes to `loop`
        self.client = client
        client.connect(self._address.host, self._address.port, self._settings.keepalive_s, clean_start=True)
        while not client.loop(1.0) and client.socket():
            if self._closed.is_set():
                client.disconnect()
            self._send_queued()

    def _send_queued(self) -> None:
        with self._send_lock:
            while self._pubacks:
                packet_id, error_reason = self._pubacks.popleft()
                self._events.put(Acknowledged(self._in_flight.pop(packet_id).message_id, error_reason))
            while self._queued and len(self._in_flight) < self._receive_maximum:
                message_id, topic, payload, retain = publication = self._queued.popleft()
                if _PUBLISH_HEADER_BYTES + len(topic.encode()) + len(payload) > self._max_packet_bytes:
                    self._events.put(Acknowledged(message_id, "Packet too large"))
                else:
                    self._in_flight[self.client.publish(topic, payload, qos=1, retain=retain).mid] = publication

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._failure = f"The broker at {self._address} refused the connection: {reason}."
            return
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", 2**28)
        self._receive_maximum = min(getattr(properties, "ReceiveMaximum", _MAX_IN_FLIGHT), _MAX_IN_FLIGHT)
        self._backoff.reset()
        self._events.put(Connected())

    def _on_disconnect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._failure = self._failure or f"The connection to the broker at {self._address} ended: {reason}."

    def _on_publish(self, _client: Any, _data: Any, packet_id: int, reason: Any, _properties: Any) -> None:
        self._pubacks.append((packet_id, str(reason) if reason.is_failure else None))

    def _on_subscribe(self, _client: Any, _data: Any, _packet_id: int, reasons: list[Any], _properties: Any) -> None:
        self._events.put(Subscribed(next((str(reason) for reason in reasons if reason.is_failure), None)))

    def _on_message(self, _client: Any, _data: Any, message: Any) -> None:
        self._events.put(Received(message.topic, bytes(message.payload), bool(message.retain)))


@contextmanager
def open_connection(settings: BrokerSettings, purpose: str, timeout_s: float = 10.0) -> Iterator[MqttConnection]:
    """Connect with a random client id. Raise `BrokerError` on failure or after `timeout_s`."""
    connection = MqttConnection(settings, f"mothtrap-{purpose}-{os.urandom(6).hex()}")
    try:
        connection.wait_until_connected(timeout_s)
        yield connection
    finally:
        connection.close()
