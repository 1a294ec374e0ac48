"""The collector beside a bare subscriber, against a real Mosquitto."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from mothlab.bench.fleet_outages import count_visits, populate_fleet, run_outage_scenario
from mothlab.bench.harness import BenchmarkContext, BenchmarkResult
from mothlab.bench.mosquitto import Broker
from mothlab.fleet.card_import import import_card
from mothlab.fleet.collector import Collector
from mothlab.fleet.database import open_for_writing
from mothtrap.store import Store
from mothtrap.uplink import send_waiting
from mothtrap.uplink.client import create_client

_VISITS_PER_TRAP = 100


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Measure the collector's throughput, and its losses through outages."""
    traps = 1000 if bench.full else 50
    total, name = traps * _VISITS_PER_TRAP, f"{traps} traps x {_VISITS_PER_TRAP} records"
    with Store(bench.temp_directory / "traps") as store:
        populate_fleet(store, traps, _VISITS_PER_TRAP)
        (wall_s, cpu_s), (_, bare_cpu_s) = _time_subscribers(store, bench.temp_directory, total)
        yield BenchmarkResult(f"collect, {name}", cpu_s, "s", bare_cpu_s, "bare paho", max_target=1.5)
        yield BenchmarkResult("collect, by its CPU time", total / cpu_s, "records/s", min_target=5000)
        yield BenchmarkResult(
            "collect, by the wall clock", total / wall_s, "records/s", note="broker and disk included"
        )
        with open_for_writing(bench.temp_directory / "cards" / "trap.db") as connection:
            start_s = time.process_time()
            import_card(connection, store.directory)
        yield BenchmarkResult("card import", total / (time.process_time() - start_s), "records/s")
        for trap in store.outbox.get_traps():
            store.outbox.requeue(trap, 0, _VISITS_PER_TRAP)
        outcome = run_outage_scenario(store, bench.temp_directory)
    note = "collector killed at {:,}, broker at {:,}".format(*outcome.counts_at_kills)
    yield BenchmarkResult("lost through outages", outcome.lost, "records", max_target=0, note=note)
    yield BenchmarkResult("doubled through outages", outcome.doubled, "records", max_target=0)


def _time_subscribers(store: Store, temp_directory: Path, total: int) -> list[tuple[float, float]]:
    """Queue all messages for both subscribers, then return the wall and CPU time that each takes to drain them."""
    with Broker(temp_directory / "race") as broker, open_for_writing(temp_directory / "race.db") as database:
        subscribers: list[Callable[[int], None]] = [
            lambda expected_count: _collect(Collector(database, broker.settings), expected_count),
            lambda expected_count: _subscribe_bare(broker, expected_count),
        ]
        for subscribe in subscribers:
            subscribe(0)
        send_waiting(store, broker.settings)
        times = []
        for subscribe in subscribers:
            wall_s, cpu_s = time.perf_counter(), time.process_time()
            subscribe(total)
            times.append((time.perf_counter() - wall_s, time.process_time() - cpu_s))
    if count_visits(temp_directory / "race.db") != total:
        raise RuntimeError("the collector did not store every record")
    return times


def _collect(collector: Collector, expected_count: int) -> None:
    collector.run(lambda: collector.is_subscribed and collector.message_count >= expected_count)


def _subscribe_bare(broker: Broker, expected_count: int) -> None:
    client = create_client(broker.settings, "bare")
    received_count = 0

    def on_message(*_: Any) -> None:
        nonlocal received_count
        received_count += 1
        if received_count == expected_count:
            client.disconnect()

    def disconnect(*_: Any) -> None:
        client.disconnect()

    client.on_subscribe = None if expected_count else disconnect
    client.on_message = on_message
    session = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    session.SessionExpiryInterval = 3600
    session.ReceiveMaximum = 2000
    client.connect("127.0.0.1", broker.port, clean_start=False, properties=session)
    client.subscribe("mothtrap/+/visit", qos=1)
    client.loop_forever()
