"""Timing helpers and result types for benchmarks.

Times are CPU time on one thread. The product and its baselines alternate within one run, so that load on the machine
affects them equally.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mothtrap.errors import MothtrapError

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")
MOTHTRAP, MOTHLAB = (Path(sys.executable).with_name(name) for name in ("mothtrap", "mothlab"))

_MIN_SAMPLE_S = 0.02
# Linux initialises a child's peak RSS from its parent's, so a minimal interpreter spawns the command.
_LAUNCHER = """
import os, sys
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print([os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6])
"""


class BenchmarkUnavailableError(Exception):
    """A benchmark area lacks data or a program. The results that it has already yielded are kept."""


@dataclass(frozen=True)
class BenchmarkContext:
    """The options and directories of one benchmark area."""

    full: bool
    """Measure at the sizes that the docs quote. Otherwise an area should take seconds."""
    temp_directory: Path
    """An empty directory, removed afterwards."""
    data: Path | None = None

    def get_data_path(self, relative_path: str = "") -> Path:
        """Return `relative_path` in the real data directory. Raise `BenchmarkUnavailableError` if it is missing."""
        if self.data is None or not (self.data / relative_path).exists():
            raise BenchmarkUnavailableError(
                f"needs the real data{relative_path and f' ({relative_path})'}: pass --data or set MOTHTRAP_DATA"
            )
        return self.data / relative_path


@dataclass(frozen=True)
class BenchmarkResult:
    """One row of the results table. A target bounds the ratio if there is a baseline, and otherwise `value`."""

    name: str
    value: float | None = None
    unit: str = "s"
    baseline: float | None = None
    baseline_name: str = ""
    min_target: float | None = None
    """With a baseline: the minimum speed-up, baseline / value."""
    max_target: float | None = None
    """With a baseline: the maximum cost, value / baseline."""
    note: str = ""
    baseline_is_lower_bound: bool = False
    """The baseline does only the unavoidable part of the job."""

    @property
    def is_cost(self) -> bool:
        """Whether `ratio` is value / baseline instead of a speed-up."""
        return self.baseline_is_lower_bound or self.max_target is not None

    @property
    def ratio(self) -> float | None:
        """The cost or speed-up relative to the baseline, or None without both values."""
        if self.value is None or self.baseline is None:
            return None
        return self.value / self.baseline if self.is_cost else self.baseline / self.value

    @property
    def meets_target(self) -> bool | None:
        """Whether the result is within its targets, or None if it has none."""
        value = self.value if self.baseline is None else self.ratio
        if value is None or (self.min_target is None and self.max_target is None):
            return None
        return (self.min_target is None or value >= self.min_target) and (
            self.max_target is None or value <= self.max_target
        )


class ResourceUsage(NamedTuple):
    """The CPU time, peak RSS and combined output of a child process."""

    cpu_s: float
    peak_mb: float
    output: str


def measure_cpu_seconds(*functions: Callable[[], object], round_count: int = 5) -> list[float]:
    """Return each function's minimum CPU time per call over `round_count` rounds, after one warm-up call."""
    call_counts = [max(1, round(_MIN_SAMPLE_S / max(_time_calls(function, 1), 1e-5))) for function in functions]
    samples = [list(map(_time_calls, functions, call_counts)) for _ in range(round_count)]
    return [min(times) for times in zip(*samples, strict=True)]


def compare_cpu_time(
    name: str,
    function: Callable[[], object],
    baselines: Mapping[str, Callable[[], object]],
    *,
    min_target: float | None = None,
    max_target: float | None = None,
    round_count: int = 5,
    job_count: int = 1,
) -> BenchmarkResult:
    """Time `function` against the fastest of `baselines`. Each call does `job_count` jobs; times are per job."""
    cpu_s, *baseline_times = measure_cpu_seconds(function, *baselines.values(), round_count=round_count)
    baseline_s, baseline_name = min(zip(baseline_times, baselines, strict=True))
    return BenchmarkResult(name, cpu_s / job_count, "s", baseline_s / job_count, baseline_name, min_target, max_target)


def measure_child_process(*command: str | Path) -> ResourceUsage:
    """Run `command` on one thread, and return its resource usage, start-up included."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    completed = subprocess.run(launcher, env=os.environ | ONE_THREAD, capture_output=True, text=True, check=False)
    status, cpu_s, peak_mb = json.loads(completed.stdout or "[1, 0, 0]")
    if status:
        raise MothtrapError(f"{command[0]} failed with status {status}:\n{completed.stderr}")
    return ResourceUsage(cpu_s, peak_mb, completed.stderr)


def _time_calls(function: Callable[[], object], call_count: int) -> float:
    start = time.process_time()
    for _ in range(call_count):
        function()
    return (time.process_time() - start) / call_count
