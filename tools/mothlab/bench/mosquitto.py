"""A real Mosquitto on loopback, for benchmarks and tests."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from mothlab.bench.broker_proxy import BrokerProxy, BrokerQuirks
from mothlab.bench.harness import BenchmarkUnavailableError
from mothtrap.config.uplink import BrokerSettings

TIMEOUT_S = 60


def wait_until[ValueT](
    condition: Callable[[], ValueT], step: Callable[[], object] = lambda: time.sleep(0.02)
) -> ValueT:
    """Call `step` until `condition` returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition was not met within {TIMEOUT_S} s")
        step()
    return value


class Broker:
    """A Mosquitto process, as a context manager.

    `config` is appended after the listener line. `quirks` are the fields of `BrokerQuirks`.
    """

    def __init__(
        self, directory: Path, config: str = "allow_anonymous true\nmax_queued_messages 0", **quirks: Any
    ) -> None:
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._mosquitto_port = probe.getsockname()[1]
        self._proxy = BrokerProxy(self._mosquitto_port, BrokerQuirks(**quirks)) if quirks else None
        self.port = self._proxy.port if self._proxy else self._mosquitto_port
        if receive_maximum := quirks.get("receive_maximum"):
            config += f"\nmax_inflight_messages {receive_maximum}"  # advertised in CONNACK, but not enforced
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.settings = BrokerSettings(url=self.url)
        self._config = self.directory / "mosquitto.conf"
        self._config.write_text(f"user {getpass.getuser()}\nlistener {self._mosquitto_port} 127.0.0.1\n{config}\n")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self._proxy:
            self._proxy.close()

    @property
    def violation_count(self) -> int:
        """The number of clients that were disconnected for exceeding `receive_maximum`."""
        return self._proxy.violation_count if self._proxy else 0

    def start(self) -> None:
        """Start the process and wait until it listens."""
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            raise BenchmarkUnavailableError("needs Mosquitto")
        with (self.directory / "mosquitto.log").open("a") as log:
            self._process = subprocess.Popen([program, "-c", self._config], stdout=log, stderr=log)
        wait_until(self._is_listening)

    def kill(self) -> None:
        """Kill the process. Sessions and retained messages are lost."""
        self._process.kill()
        self._process.wait()

    def pause(self) -> None:
        """Suspend the process: connections stay open, but unresponsive."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        """Resume a suspended process."""
        self._process.send_signal(signal.SIGCONT)

    def _is_listening(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError((self.directory / "mosquitto.log").read_text())
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._mosquitto_port)) == 0
