"""A live trap's MQTT session: the outbox, retained statuses, a last will and subscriptions."""

import time
from collections.abc import Callable
from datetime import datetime

from mothtrap.backoff import ExponentialBackoff
from mothtrap.config.uplink import BrokerSettings
from mothtrap.records.mqtt_codec import KINDS, Receipt, Status, build_topic, check_trap_id, encode_payload
from mothtrap.records.status import Availability
from mothtrap.store import Store
from mothtrap.uplink import home_assistant
from mothtrap.uplink.connection import Acknowledged, Connected, MqttConnection, Received
from mothtrap.uplink.payload_budget import CountsBudget, OpenVisitBudget
from mothtrap.uplink.publisher import OutboxPublisher, parse_receipt

_INITIAL_RETRY_DELAY_S = 60.0
_MAX_RETRY_DELAY_S = 6 * 3600.0

type MessageHandler = Callable[[str, bytes], None]
type AcknowledgementHandler = Callable[[str | None], None]


class Uplink:
    """Call `poll` often, from the thread that owns the store. Only `drain` and `close` block."""

    def __init__(
        self, store: Store, settings: BrokerSettings, trap: str, *, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._store = store
        self._settings = settings
        self._trap = check_trap_id(trap)
        self._monotonic = monotonic
        self._statuses: dict[str, Status] = {"available": Availability(trap=trap, state="online")}
        self._unsent_kinds: set[str] = set()
        self._in_flight: dict[int, tuple[str, AcknowledgementHandler | None]] = {}
        self._handlers: dict[str, MessageHandler] = {}
        self._counts_budget = CountsBudget() if settings.metered else None
        store.outbox.admit_record = OpenVisitBudget().admit_record if settings.metered else None
        self._retry_backoff = ExponentialBackoff(_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
        self._retry_due_s: float | None = None
        self._receipt: Receipt | None = None
        self._resend_due_s, self._resend_through = monotonic(), 0
        self._connection = MqttConnection(settings, *self._build_identity())
        self._publisher = OutboxPublisher(store, self._connection)
        self.has_published = False
        """Whether the broker has accepted a status message in this session."""
        self.subscribe(build_topic(trap, "stored"), self._on_receipt)
        if settings.home_assistant:
            self.subscribe(home_assistant.STATUS_TOPIC, self._on_home_assistant_status)

    @property
    def is_connected(self) -> bool:
        """Whether the connection was up at the last `poll`."""
        return self._publisher.is_connected

    @property
    def is_idle(self) -> bool:
        """Whether it is connected, and the broker had answered every outbox message at the last `poll`."""
        return self.is_connected and self._publisher.is_idle

    @property
    def error_message(self) -> str | None:
        """The latest connection or publication error."""
        return self._publisher.error_message

    @property
    def sent_bytes(self) -> int:
        """The total payload published."""
        return self._publisher.sent_bytes

    def set_status(self, status: Status) -> None:
        """Publish `status` retained if it has changed, and again after each reconnection."""
        kind = KINDS[type(status)]
        if self._statuses.get(kind) != status:
            self._statuses[kind] = status
            self._unsent_kinds.add(kind)

    def subscribe(self, topic_filter: str, handler: MessageHandler) -> None:
        """Have `poll` call `handler(topic, payload)`. The subscription is renewed after each reconnection."""
        self._handlers[topic_filter] = handler
        if self.is_connected:
            self._connection.subscribe([topic_filter])

    def unsubscribe(self, topic_filter: str) -> None:
        """Remove the subscription to `topic_filter`, if any."""
        if self._handlers.pop(topic_filter, None) and self.is_connected:
            self._connection.unsubscribe([topic_filter])

    def publish(
        self, topic: str, payload: bytes, *, retain: bool = False, on_ack: AcknowledgementHandler | None = None
    ) -> None:
        """Queue a message that is neither record nor status. `poll` calls `on_ack` with the error, or with None."""
        self._in_flight[self._publisher.publish(topic, payload, retain=retain)] = (topic, on_ack)

    def poll(self, timeout_s: float = 0.0) -> None:
        """Wait up to `timeout_s` for events and process them, then publish whatever is due."""
        for event in self._publisher.poll(timeout_s):
            if isinstance(event, Connected):
                self._on_connected()
            elif isinstance(event, Received):
                self._dispatch_message(event)
            elif isinstance(event, Acknowledged):
                self._on_acknowledged(event)
        if self.is_connected:
            self._retry_rejected()
            self._requeue_unstored()
            self._publisher.fill_window()
            self._publish_statuses()

    def drain(self, timeout_s: float) -> bool:
        """Poll until the broker has acknowledged everything that is due. Return whether the outbox is then empty."""
        deadline_s = time.monotonic() + timeout_s
        self.poll()
        while not (self.is_idle and not self._in_flight):
            if (remaining_s := deadline_s - time.monotonic()) <= 0:
                return False
            self.poll(remaining_s)
        return len(self._store.outbox) == 0

    def close(self, next_wake: datetime | None = None, timeout_s: float = 5.0) -> bool:
        """Drain the outbox, publish `asleep` and disconnect without the will. Return whether everything was sent."""
        self._counts_budget = self._store.outbox.admit_record = None
        self.set_status(Availability(trap=self._trap, state="asleep", next_wake=next_wake))
        try:
            return self.drain(timeout_s)
        finally:
            self._connection.close()

    def _build_identity(self) -> tuple[str, tuple[str, bytes]]:
        """Return the client id, which is random so that no other client takes the connection over, and the will."""
        will = self._encode_status(Availability(trap=self._trap, state="lost"))
        store_id = self._store.outbox.get_store_id(self._trap)
        return f"mothtrap-trap-{store_id}", (build_topic(self._trap, "available"), will)

    def _on_connected(self) -> None:
        self._connection.subscribe(self._handlers)
        self._unsent_kinds = set(self._statuses)
        self._schedule_resend()
        if self._settings.home_assistant:
            self._on_home_assistant_status(home_assistant.STATUS_TOPIC, b"online")

    def _on_acknowledged(self, event: Acknowledged) -> None:
        topic, on_ack = self._in_flight.pop(event.message_id)
        error_message = event.error_reason and f"The broker refused {topic}: {event.error_reason}."
        self._publisher.error_message = error_message or self.error_message
        self.has_published |= not error_message and topic == build_topic(self._trap, "available")
        if on_ack:
            on_ack(error_message)

    def _dispatch_message(self, message: Received) -> None:
        from paho.mqtt.client import topic_matches_sub

        for topic_filter, handler in list(self._handlers.items()):
            if topic_matches_sub(topic_filter, message.topic):
                handler(message.topic, message.payload)

    def _publish_statuses(self) -> None:
        for kind in [kind for kind in self._statuses if kind in self._unsent_kinds]:
            topic, budget = build_topic(self._trap, kind), self._counts_budget if kind == "counts" else None
            if (topic, None) in self._in_flight.values() or (budget and not budget.is_available(self._monotonic())):
                continue
            payload = self._encode_status(self._statuses[kind])
            self.publish(topic, payload, retain=True)
            self._unsent_kinds.remove(kind)
            if budget:
                budget.charge_bytes(len(payload), self._monotonic())

    def _retry_rejected(self) -> None:
        if not self._publisher.rejected_count:
            return
        if self._retry_due_s is None:
            self._retry_due_s = self._monotonic() + self._retry_backoff.next_delay_s()
        elif self._monotonic() >= self._retry_due_s:
            self._retry_due_s = self._publisher.error_message = None
            self._publisher.restart()

    def _requeue_unstored(self) -> None:
        if self._monotonic() >= self._resend_due_s:
            if self._receipt:
                self._publisher.requeue_unstored(self._trap, self._receipt, self._resend_through)
            self._schedule_resend()

    def _schedule_resend(self) -> None:
        self._resend_due_s = self._monotonic() + self._settings.resend_after_s
        self._resend_through = self._store.outbox.get_last_sent_sequence(self._trap)

    def _on_receipt(self, _topic: str, payload: bytes) -> None:
        self._receipt = parse_receipt(payload)
        if self._receipt and self._publisher.fork_if_diverged(self._trap, self._receipt):
            self._connection.client_id, self._connection.will = self._build_identity()
            self._unsent_kinds = set(self._statuses)
            self._schedule_resend()

    def _on_home_assistant_status(self, _topic: str, payload: bytes) -> None:
        if payload == b"online":
            self.publish(*home_assistant.build_discovery_message(self._trap), retain=True)

    def _encode_status(self, status: Status) -> bytes:
        outbox = self._store.outbox
        return encode_payload(status, outbox.get_store_id(self._trap), outbox.get_last_sequence(self._trap))
