"""Fault injection against `mothtrap run --simulate`, with a real Mosquitto and collector. It acts as systemd.

usage: python -m tests.support.season DIRECTORY --nights 60 --kills 200

It runs in a private mount namespace, where the trap's data directory is a tmpfs that can really be filled.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from datetime import date, timedelta
from itertools import count
from pathlib import Path

from mothlab.fleet import signing
from mothtrap.config import load_config
from mothtrap.inference.bundle import get_shipped_bundle_path
from mothtrap.records.night import get_reported_status
from mothtrap.simulation.hardware.camera import create_night_plan
from mothtrap.simulation.hardware.season import create_simulation_config, open_world
from mothtrap.simulation.hardware.world import WORLD_FILE_NAME, World, read_world_state
from mothtrap.station.remote.settings import apply_remote_settings
from mothtrap.station.remote.state import StateFile
from mothtrap.station.schedule import Schedule
from mothtrap.station.status_file import read_status
from mothtrap.store import Store
from mothtrap.store.disk_reserve import RESERVE_BYTES
from mothtrap.uplink import send_waiting
from tests.support.mosquitto import Broker, wait_until
from tests.support.station import make_config_text

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
FIRST_NIGHT = date(2027, 5, 15)
PROGRAMS = Path(sys.executable).parent
TIMEOUT_S = 600
# The fault that lasts from each start to the next kill, in rotation.
OUTAGES = ("full disk", None, "broker down", None, "broker silent", None, None, None, None, None)


class SeasonRunner:
    def __init__(self, directory, night_count, seed, **tables):
        self._directory, self._trap_directory = directory, directory / "trap"
        self._night_count, self._seed, self._tables = night_count, seed, tables
        self._random = random.Random(seed)
        self._exit_stack = ExitStack()
        self._committed, self._request_results = {}, {}
        self._event_counts = Counter()
        self._memory_mb = []

    def run(self, kill_count):
        """Run the season, assert its invariants, and return its statistics."""
        self._trap_directory.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "trap", self._trap_directory], check=True)
        with Broker(self._directory / "broker", receive_maximum=10) as self._broker, self._exit_stack:
            self._launch("mothlab", "collect", "--out", self._directory / "fleet", "--broker", self._broker.url)
            self._configure()
            requests = self._generate_requests()
            for index, kill_time_s in enumerate(self._choose_kill_times(kill_count)):
                if index % 2:
                    self._deploy(*next(requests))
                with self._inject_outage(OUTAGES[index % len(OUTAGES)]):
                    self._run_until_killed(kill_time_s)
            self._deploy("--set", "trap.bait=final")
            self._run_to_completion()
            self._drain_outbox()
            assert self._broker.violation_count == 0
        shutil.copytree(self._trap_directory, self._directory / "trap-copy")
        return self._verify_and_summarise()

    def _configure(self):
        public_key = signing.format_public_key(signing.create_key(self._directory / "deploy.key"))
        tables = {
            "broker": {"url": self._broker.url, "keepalive_s": 2},
            "updates": {"public_keys": [public_key], "evidence_kb_per_day": 100},
            "storage": {"reserve_mb": 1},
        }
        (self._directory / "trap.toml").write_text(make_config_text(**tables | self._tables))
        self._config = create_simulation_config(load_config(self._directory / "trap.toml"))
        open_world(self._config, self._directory, FIRST_NIGHT, self._night_count, self._seed, has_faults=True)
        (self._trap_directory / WORLD_FILE_NAME).symlink_to(self._directory / WORLD_FILE_NAME)
        Store(self._trap_directory, is_live=True).close()  # allocates the reserve

    def _generate_requests(self):
        """Yield `mothlab deploy` arguments. None of them changes the true counts."""
        for index in count():
            yield "--set", f"trap.bait=bait-{index}", "--view"
            yield "--sample", f"{self._load_world().time.date() - timedelta(days=1)}"
            yield "--set", f"lamps.type=lamp-{index}"
            if index % 8 == 0:
                yield get_shipped_bundle_path("moths"), "--reclassify"
            if index % 8 == 1:  # the broker has no TLS listener, so the trap must revert this
                yield "--set", f"broker.url=mqtts://127.0.0.1:{self._broker.port}"

    def _deploy(self, *arguments):
        recipient = ["--broker", self._broker.url, "--trap", self._config.trap.id]
        deploy = self._launch("mothlab", "deploy", *arguments, *recipient, "--key", self._directory / "deploy.key")
        assert deploy.wait(TIMEOUT_S) == 0, self._read_log("mothlab")
        self._event_counts["deploy commands"] += 1

    def _choose_kill_times(self, kill_count):
        """Choose times around the lamp windows. The last fifth of the season has none, to measure memory growth."""
        schedule, kill_times = Schedule(self._config), []
        for _ in range(kill_count):
            night = FIRST_NIGHT + timedelta(days=self._random.randrange(max(1, self._night_count * 4 // 5)))
            start, end = schedule.get_lamp_window(night)
            kill_times.append(self._random.uniform(start.timestamp() - 120, end.timestamp() + 300))
        return sorted(kill_times)

    def _inject_outage(self, outage):
        if outage is None:
            return nullcontext()
        self._event_counts[f"runs with {outage}"] += 1
        if outage == "full disk":
            return self._fill_disk()
        broker, stack = self._broker, ExitStack()
        stop, restart = (broker.kill, broker.start) if outage == "broker down" else (broker.pause, broker.resume)
        stop()
        stack.callback(restart)
        return stack

    @contextmanager
    def _fill_disk(self):
        filler = self._trap_directory / "filler"
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            while file.write(bytes(2**20)):
                pass
        assert shutil.disk_usage(filler).free == 0
        yield
        reserve_bytes = (self._trap_directory / "reserve.bin").stat().st_size
        self._event_counts["full disks that used the reserve"] += reserve_bytes < RESERVE_BYTES
        filler.unlink()

    def _run_until_killed(self, kill_time_s):
        station = self._start_station()
        if is_starting := self._event_counts["kills"] % 10 == 9:
            time.sleep(self._random.uniform(0.1, 0.8))
        else:
            self._wait_for_station(station, lambda: self._load_world().state.time_s >= kill_time_s)
            time.sleep(self._random.uniform(0, 0.02))
        is_power_cut = self._random.random() < 0.5
        (os.killpg if is_power_cut else os.kill)(station.pid, signal.SIGKILL)
        assert station.wait() == -signal.SIGKILL, self._read_log("mothtrap")
        status = read_status(self._trap_directory)
        assert not (status and any("writes are buffered" in warning for warning in status.health.warnings))
        self._event_counts.update(
            {
                "kills": 1,
                "kills during start-up": is_starting,
                "kills with lamps on": self._load_world().is_lamp_on,
                "kills with requests pending": bool(StateFile(self._trap_directory).state.pending),
            }
        )
        if is_power_cut:
            rtc_survives = self._random.random() < 0.7
            self._load_world().cut_power(self._random.uniform(10, 1200), rtc_survives=rtc_survives)
            self._event_counts.update({"power cuts": 1, "power cuts that reset the board": not rtc_survives})
        else:
            assert self._start_station("--lamps-off").wait(TIMEOUT_S) == 0  # ExecStopPost
        self._verify_stopped_station()

    def _run_to_completion(self):
        def sample_memory():
            page_count = int(Path(f"/proc/{station.pid}/statm").read_text().split()[1])
            if page_count and self._load_world().time > start_time + timedelta(days=len(self._memory_mb) + 1):
                self._memory_mb.append(round(page_count * os.sysconf("SC_PAGESIZE") / 1e6, 1))

        start_time = self._load_world().time
        station = self._start_station()
        self._wait_for_station(station, sample_memory)
        assert station.wait() == 0, self._read_log("mothtrap")
        self._verify_stopped_station()

    def _drain_outbox(self):
        """Send what the trap would send on its next evening."""

        def send_outbox():
            with Store(self._trap_directory) as store:
                send_waiting(store, self._config.broker)
            time.sleep(0.3)

        wait_until(lambda: _read_revisions(self._directory / "fleet") == self._committed, send_outbox)

    def _verify_stopped_station(self):
        assert not self._load_world().is_lamp_on
        revisions = _read_revisions(self._trap_directory)
        assert all(revisions.get(key, 0) >= revision for key, revision in self._committed.items()), "a record was lost"
        self._committed = revisions
        finished = StateFile(self._trap_directory).state.finished
        assert len({result.serial for result in finished}) == len(finished), "a request was executed twice"
        for result in finished:
            assert self._request_results.setdefault(result.serial, result) == result, "a request's result changed"

    def _verify_and_summarise(self):
        state, schedule = self._load_world().state, Schedule(self._config)
        with (
            Store(self._trap_directory, read_only=True) as trap,
            Store(self._directory / "fleet", read_only=True) as fleet,
        ):
            visits, nights = trap.visits(), trap.get_nights()
            assert not trap.get_open_visits()
            assert Counter(fleet.visits()) == Counter(visits)
        assert not list(self._trap_directory.glob("damaged*"))
        assert state.missing_alarm_count == 0
        counts = Counter(visit.night for visit in visits)
        true_counts = {
            night: create_night_plan(self._config, state.seed, night).moth_count for night in state.lamp_s_by_night
        }
        excess_lamp_min = [
            lamp_s / 60 - 60 * schedule.get_lamp_window(night).hours for night, lamp_s in state.lamp_s_by_night.items()
        ]
        return {
            **self._event_counts,
            "hours with each fault": state.fault_hours,
            "I2C transfers": state.i2c_transfer_count,
            "I2C failures": state.i2c_failure_count,
            "boots": state.boot_count,
            "power-offs": state.power_off_count,
            "hung power-offs": state.forced_power_off_count,
            "requests": Counter(f"{result.action}: {result.state}" for result in self._request_results.values()),
            "requests pending": len(StateFile(self._trap_directory).state.pending),
            "final bait": apply_remote_settings(self._config, self._trap_directory).trap.bait,
            "nights": Counter(map(get_reported_status, nights)),
            "records": len(self._committed),
            "visits": len(visits),
            "true visits": sum(true_counts.values()),
            "excess visits": sum(max(0, counts[night] - true_counts.get(night, 0)) for night in counts),
            "visits with an untrusted clock": sum(not visit.clock_trusted for visit in visits),
            "lamp hours": round(sum(state.lamp_s_by_night.values()) / 3600, 2),
            "lamp hours recorded": round(sum(night.lamp_min for night in nights) / 60, 2),
            "max lamp minutes beyond the schedule": round(max(excess_lamp_min), 1),
            "daily RSS of the last process in MB": self._memory_mb,
        }

    def _load_world(self):
        return World(self._config, self._trap_directory, read_world_state(self._trap_directory))

    def _read_log(self, program):
        return (self._directory / f"{program}.log").read_text()[-3000:]

    def _start_station(self, *options):
        arguments = ["run", "--simulate", "--config", self._directory / "trap.toml", "--out", self._trap_directory]
        return self._launch("mothtrap", *arguments, *options)

    def _launch(self, program, *arguments):
        with (self._directory / f"{program}.log").open("a") as log:
            process = subprocess.Popen([PROGRAMS / program, *arguments], stdout=log, stderr=log, process_group=0)
        self._exit_stack.enter_context(process)
        self._exit_stack.callback(process.kill)
        return process

    def _wait_for_station(self, station, condition):
        time_s, deadline_s = None, 0
        while station.poll() is None and not condition():
            if time_s != (time_s := read_world_state(self._trap_directory).time_s):
                deadline_s = time.monotonic() + TIMEOUT_S
            assert time.monotonic() < deadline_s, "simulated time has stopped"
            time.sleep(0.02)


def _read_revisions(directory):
    if not (directory / "trap.db").exists():
        return {}
    with closing(sqlite3.connect(directory / "trap.db")) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE name IN ('visits', 'flights', 'nights')")
        queries = [f"SELECT '{table}/' || id, revision FROM {table}" for (table,) in tables.fetchall()]
        return {key: revision for query in queries for key, revision in database.execute(query)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a new directory")
    parser.add_argument("--nights", type=int, default=60)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lamp-hours", type=float, default=8)
    parser.add_argument("--always-on", action="store_true", help="simulate a trap with no wake board")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.in_namespace:
        command = [*UNSHARE, *sys.orig_argv, "--in-namespace"]
        os.execvpe(command[0], command, os.environ | {"LOGNAME": "root"})  # Mosquitto must not change its user
    power = {"wake_board": "none", "monitor": "ina219"} if options.always_on else {}
    tables = {"power": power, "schedule": {"max_hours": options.lamp_hours}}
    runner = SeasonRunner(options.directory.absolute(), options.nights, options.seed, **tables)
    print(json.dumps(runner.run(options.kills), indent=1))


if __name__ == "__main__":
    main()
