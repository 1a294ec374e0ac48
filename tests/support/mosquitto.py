"""A real Mosquitto on loopback, and a subscriber that records the messages that it receives."""

import json
import threading
from typing import NamedTuple

from mothlab.bench.mosquitto import TIMEOUT_S, Broker, wait_until
from mothtrap.uplink.client import create_client

__all__ = ["TIMEOUT_S", "Broker", "Subscriber", "wait_until"]


class ReceivedMessage(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


class Subscriber:
    """A context manager that subscribes on construction and after each reconnection."""

    def __init__(self, settings, topic="mothtrap/#"):
        self.messages = []
        subscribed = threading.Event()
        self.client = create_client(settings, "")
        self.client.reconnect_delay_set(1, 1)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _client, _data, message: self.messages.append(
            ReceivedMessage(message.topic, message.payload, message.retain)
        )
        self.client.connect(settings.address.host, settings.address.port)
        self.client.loop_start()
        assert subscribed.wait(TIMEOUT_S)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def get_payloads(self, kind):
        """The decoded JSON of the topics that end in `kind`, in order."""
        return [json.loads(message.payload) for message in list(self.messages) if message.topic.endswith(f"/{kind}")]

    def wait_for_payloads(self, kind, count=1):
        wait_until(lambda: sum(message.topic.endswith(f"/{kind}") for message in list(self.messages)) >= count)
        return self.get_payloads(kind)

    def publish(self, topic, payload, retain=False):
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(TIMEOUT_S)
