"""Publish a fleet's records while the collector, and then the broker, is killed."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mothlab.bench.harness import MOTHLAB
from mothlab.bench.mosquitto import Broker, wait_until
from mothlab.datasets.simulated_season import generate_night_records
from mothlab.fleet.database import open_for_reading
from mothtrap.store import Store
from mothtrap.uplink import send_waiting


class OutageResult(NamedTuple):
    """The records lost and duplicated, and the number stored at each kill."""

    lost: int
    doubled: int
    """Rows beyond one for each record."""
    counts_at_kills: tuple[int, int]


def populate_fleet(store: Store, traps: int, visits_per_trap: int) -> None:
    """Put the visits of several traps in `store`. Each trap has its own store id and sequence."""
    rng, taxa = np.random.default_rng(0), ["Noctua pronuba"] * visits_per_trap
    with store.batch():
        for number in range(traps):
            for record in islice(
                generate_night_records(f"trap-{number}", date(2025, 7, 1), 8, taxa, rng), visits_per_trap
            ):
                store.put(record)


@contextmanager
def run_collector_process(broker: Broker, directory: Path, *options: str) -> Iterator[subprocess.Popen[str]]:
    """Run `mothlab collect`. Yield once it has subscribed, and kill it on exit."""
    command = [str(MOTHLAB), "collect", "--broker", broker.url, "--out", str(directory), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as collector:
        try:
            assert collector.stdout
            if not any(line.startswith("Collecting") for line in collector.stdout):
                raise RuntimeError("the collector ended")
            yield collector
        finally:
            collector.kill()


def count_visits(directory: Path) -> int:
    """Return the number of visit rows in the database in `directory`."""
    with open_for_reading(directory) as database:
        return int(database.execute("SELECT count(*) FROM visits").fetchone()[0])


def run_outage_scenario(store: Store, temp_directory: Path) -> OutageResult:
    """Publish the outbox of `store` through both outages, and compare the collector's records with it."""
    total, directory, done = len(store.outbox), temp_directory / "collector", threading.Event()
    with Broker(temp_directory / "broker") as broker:

        def publish_repeatedly() -> None:
            while not done.is_set():
                send_waiting(store, broker.settings)
                done.wait(1.0)

        sender = threading.Thread(target=publish_repeatedly)
        with ExitStack() as stack:
            with run_collector_process(broker, directory):
                sender.start()
                stack.callback(sender.join)
                stack.callback(done.set)
                wait_until(lambda: count_visits(directory) >= total // 10)
            first_kill = count_visits(directory)
            with run_collector_process(broker, directory):
                wait_until(lambda: count_visits(directory) >= min(first_kill + total // 10, total))
                broker.kill()
                second_kill = count_visits(directory)
                broker.start()
                _wait_while_growing(directory, total)
    with open_for_reading(directory) as database:
        stored = database.execute("SELECT trap, id FROM visits").fetchall()
    sent = {(visit.trap, visit.id) for visit in store.visits()}
    return OutageResult(len(sent - set(stored)), len(stored) - len(sent & set(stored)), (first_kill, second_kill))


def _wait_while_growing(directory: Path, total: int) -> None:
    with suppress(TimeoutError):
        while (stored := count_visits(directory)) < total:
            wait_until(lambda: count_visits(directory) > stored, lambda: time.sleep(0.2))
