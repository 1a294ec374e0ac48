"""A loopback proxy that gives Mosquitto the behaviour of hosted brokers, for benchmarks and tests."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

_PUBLISH, _PUBACK, _SUBSCRIBE = 3, 4, 8
_RECEIVE_MAXIMUM_EXCEEDED = b"\xe0\x02\x93\x00"
_LATENCY_S = 0.002


@dataclass(frozen=True)
class BrokerQuirks:
    """Differences from Mosquitto. The defaults add none."""

    receive_maximum: int | None = None
    """Disconnect a client that has more unacknowledged QoS 1 messages than this, as HiveMQ does."""
    retained_delay_s: float = 0.0
    """Deliver retained messages this much later, after packets that follow them."""
    has_wildcard_retained: bool = True
    """If false, deliver a retained message only to a subscription by name, as AWS IoT Core does."""


class BrokerProxy:
    """Listens on `port`, and forwards each connection to `broker_port` until `close`."""

    def __init__(self, broker_port: int, quirks: BrokerQuirks) -> None:
        self.broker_port, self.quirks = broker_port, quirks
        self.violation_count = 0
        """The number of clients that were disconnected for exceeding the Receive Maximum."""
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._server.getsockname()[1]
        _start_thread(self._accept_clients)

    def close(self) -> None:
        """Stop accepting connections."""
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept_clients(self) -> None:
        with suppress(OSError):
            while True:
                _start_thread(_ProxiedClient(self, self._server.accept()[0]).forward_packets)


class _ProxiedClient:
    def __init__(self, proxy: BrokerProxy, client: socket.socket) -> None:
        self._proxy, self._client = proxy, client
        self._publish_count = self._puback_count = 0
        self._subscribe_packets: list[bytes] = []
        self._send_lock = threading.Lock()

    def forward_packets(self) -> None:
        limit = self._proxy.quirks.receive_maximum
        with (
            suppress(OSError),
            self._client,
            socket.create_connection(("127.0.0.1", self._proxy.broker_port)) as broker,
        ):
            for endpoint in (self._client, broker):
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _start_thread(lambda: self._forward_responses(broker))
            with suppress(OSError):
                for header, body in _read_packets(self._client, 0.0):
                    self._publish_count += header[0] >> 4 == _PUBLISH and bool(header[0] & 0b110)
                    if limit and self._publish_count - self._puback_count > limit:
                        self._proxy.violation_count += 1
                        self._send_to_client(_RECEIVE_MAXIMUM_EXCEEDED)
                        break
                    if header[0] >> 4 == _SUBSCRIBE:
                        self._subscribe_packets.append(body)
                    broker.sendall(header + body)
            broker.shutdown(socket.SHUT_RDWR)

    def _forward_responses(self, broker: socket.socket) -> None:
        quirks = self._proxy.quirks
        with suppress(OSError):
            for header, body in _read_packets(broker, _LATENCY_S):
                self._puback_count += header[0] >> 4 == _PUBACK
                is_retained = header[0] >> 4 == _PUBLISH and header[0] & 1
                if is_retained and not (quirks.has_wildcard_retained or self._is_subscribed_by_name(body)):
                    continue
                if is_retained and quirks.retained_delay_s:
                    threading.Timer(quirks.retained_delay_s, self._send_to_client, [header + body]).start()
                else:
                    self._send_to_client(header + body)
        with suppress(OSError):
            self._client.shutdown(socket.SHUT_RDWR)

    def _is_subscribed_by_name(self, publish_body: bytes) -> bool:
        encoded_topic = publish_body[: 2 + int.from_bytes(publish_body[:2])]
        return any(encoded_topic in packet for packet in self._subscribe_packets)

    def _send_to_client(self, packet: bytes) -> None:
        with self._send_lock, suppress(OSError):
            self._client.sendall(packet)


def _read_packets(source: socket.socket, latency_s: float) -> Iterator[tuple[bytes, bytes]]:
    """Yield the fixed header and the body of each MQTT packet. Each read is delayed by `latency_s`."""
    buffer = bytearray()
    while data := source.recv(1 << 16):
        time.sleep(latency_s)
        buffer += data
        while header_size := next((index + 1 for index in range(1, min(len(buffer), 5)) if buffer[index] < 128), 0):
            end = header_size + sum((byte & 127) << 7 * index for index, byte in enumerate(buffer[1:header_size]))
            if len(buffer) < end:
                break
            yield bytes(buffer[:header_size]), bytes(buffer[header_size:end])
            del buffer[:end]


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, daemon=True).start()
