"""CPU time of the trap's commands, including start-up, against an interpreter that only imports their libraries."""

import sys
from collections.abc import Iterator
from pathlib import Path

from mothlab.bench.harness import MOTHLAB, MOTHTRAP, BenchmarkResult, measure_child_process
from mothlab.bench.mosquitto import Broker
from mothtrap.inference.bundle import get_shipped_bundle_path
from mothtrap.station.status_file import lock_data_directory

_SITE_OPTIONS = ("--trap", "bench", "--latitude", "56.2", "--longitude", "10.2", "--timezone", "Europe/Copenhagen")
_BASE_IMPORTS = "click, msgspec, tomllib, zoneinfo"
_MODEL_IMPORTS = f"{_BASE_IMPORTS}, cv2, ai_edge_litert.interpreter"
_EVENT_ONLY_CONFIG = """
trap = { id = "bench", latitude = 56.2, longitude = 10.2, timezone = "Europe/Copenhagen" }
camera.kind = "none"
events.driver = "simulated"
storage = { folder = "desk", reserve_mb = 0 }
"""


def measure_commands(directory: Path, round_count: int) -> Iterator[BenchmarkResult]:
    """Yield each command's minimum CPU time over `round_count` runs in `directory`."""
    config, event_config, trap, key = (directory / name for name in ("trap.toml", "desk.toml", "trap", "desk.key"))

    def measure_command(name: str, imports: str, *command: str | Path) -> BenchmarkResult:
        samples = [
            (measure_child_process(*command), measure_child_process(sys.executable, "-c", f"import {imports}"))
            for _ in range(round_count)
        ]
        command_s, floor_s = (min(usage.cpu_s for usage in usages) for usages in zip(*samples, strict=True))
        return BenchmarkResult(
            name, command_s, note=f"{command_s / floor_s:.1f}x importing {imports}; {samples[0][0].peak_mb:.0f} MB"
        )

    yield measure_command("mothtrap init", _BASE_IMPORTS, MOTHTRAP, "init", config, "--force", *_SITE_OPTIONS)
    for nights in ("7", "365"):
        yield measure_command(
            f"mothtrap plan, {nights} nights", _BASE_IMPORTS, MOTHTRAP, "plan", "--config", config, "--nights", nights
        )
    event_config.write_text(_EVENT_ONLY_CONFIG)
    yield measure_command(
        "mothtrap check, simulated event camera", _MODEL_IMPORTS, MOTHTRAP, "check", "--config", event_config
    )
    night = measure_child_process(MOTHTRAP, "run", "--simulate", "--nights", "1", "--out", trap)
    yield BenchmarkResult("mothtrap run --simulate, one night", night.cpu_s)
    with lock_data_directory(trap):
        yield measure_command("mothtrap status", _BASE_IMPORTS, MOTHTRAP, "status", "--folder", trap)
    deploy: list[str | Path] = [MOTHLAB, "deploy", get_shipped_bundle_path("moths")]
    yield measure_command("mothlab deploy, to a directory", _MODEL_IMPORTS, *deploy, "--to", trap)
    measure_child_process(MOTHLAB, "deploy", "--new-key", key)
    with Broker(directory / "broker") as broker:
        over_mqtt: list[str | Path] = ["--broker", broker.url, "--key", key, "--trap", "bench"]
        yield measure_command("mothlab deploy, over MQTT", _MODEL_IMPORTS, *deploy, *over_mqtt)
