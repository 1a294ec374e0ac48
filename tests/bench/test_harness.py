import json
import subprocess
import sys
from importlib import import_module

import pytest

from mothlab.bench.harness import (
    BenchmarkContext,
    BenchmarkResult,
    BenchmarkUnavailableError,
    measure_child_process,
)
from mothlab.bench.registry import MODULE_BY_AREA
from mothtrap.errors import MothtrapError


@pytest.mark.parametrize(
    ("result", "ratio", "meets_target"),
    [
        (BenchmarkResult("speed-up", 1, baseline=3, min_target=2), 3, True),
        (BenchmarkResult("cost", 3, baseline=2, max_target=1.35), 1.5, False),
        (BenchmarkResult("memory", 150, "MB", max_target=200), None, True),
        (BenchmarkResult("no target", 1, baseline=2), 2, None),
    ],
)
def test_target_bounds_ratio_or_value(result, ratio, meets_target):
    assert (result.ratio, result.meets_target) == (ratio, meets_target)


def test_child_peak_memory_excludes_parent():
    parent_allocation = b"x" * 150_000_000
    small, large = (
        measure_child_process(sys.executable, "-S", "-c", f"b'x' * {size}") for size in (1, len(parent_allocation) // 2)
    )
    assert small.peak_mb < 30 < 75 < large.peak_mb < 110
    with pytest.raises(MothtrapError, match="broken"):
        measure_child_process(sys.executable, "-c", "exit('broken')")


def test_missing_data_error_names_environment_variable(tmp_path):
    with pytest.raises(BenchmarkUnavailableError, match="MOTHTRAP_DATA"):
        BenchmarkContext(False, tmp_path).get_data_path("frames")


@pytest.mark.parametrize("module", MODULE_BY_AREA.values())
def test_registered_area_defines_run_benchmarks(module):
    assert callable(import_module(f"mothlab.bench.{module}").run_benchmarks)


def test_command_runs_an_area_and_prints_json():
    command = [sys.executable, "-c", "from mothlab.cli import main; main()", "bench", "assignment", "--json"]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(row["area"], row["peer_name"]) for row in rows] == [("assignment", "SciPy")] * 6
    assert [row["ratio"] for row in rows] == [row["peer"] / row["ours"] for row in rows]
