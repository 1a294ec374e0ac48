"""The desktop commands as a user calls them, start-up included, each on a small and a large input."""

import shutil
import sys
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import cv2
import numpy as np

from mothlab.bench.fleet_pages import populate_database
from mothlab.bench.harness import MOTHLAB, MOTHTRAP, BenchmarkContext, BenchmarkResult, measure_child_process
from mothlab.datasets.simulated_season import SimulatedSeason
from mothtrap.io.csv_tables import write_csv
from mothtrap.simulation.night import NightPlan, SimulatedNight


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the CPU time and peak memory of each command."""
    directory = bench.temp_directory
    python_s = min(measure_child_process(sys.executable, "-c", "import click").cpu_s for _ in range(3))
    for program in (MOTHTRAP, MOTHLAB):
        help_s = min(measure_child_process(program, "--help").cpu_s for _ in range(3))
        note = f"{help_s / python_s:.1f}x importing click"
        yield BenchmarkResult(f"{program.name} --help", help_s, max_target=0.2, note=note)
    yield _measure_command("mothtrap demo", MOTHTRAP, "demo", "--out", directory / "demo")
    for row_count in (100, 100_000 if bench.full else 2000):
        boxes = [(f"{row // 10}.jpg", row % 10, row % 10, 300 * (row % 10), 0, 200, 200) for row in range(row_count)]
        write_csv(directory / "boxes.csv", ["file", "track_id", "individual", "x", "y", "width", "height"], boxes)
        yield _measure_command(
            f"mothlab score, {row_count:,} boxes", MOTHLAB, "score", directory / "boxes.csv", directory / "boxes.csv"
        )
    for count in (5, 200 if bench.full else 20):
        crops = _write_crops(directory / "support", count)
        yield _measure_command(f"mothtrap classify, {count} crops", MOTHTRAP, "classify", crops)
        bundle = directory / f"taught-{count}"
        yield _measure_command(f"mothlab teach, {count} crops", MOTHLAB, "teach", crops.parent, "--out", bundle)
        yield _measure_command(f"mothlab evaluate, {count} crops", MOTHLAB, "evaluate", crops.parent, "--model", bundle)
    for trap_count, nights in ((1, 1), (20, 150 if bench.full else 10)):
        database, size = directory / f"fleet-{trap_count}" / "trap.db", f"{trap_count} x {nights} nights of 100 visits"
        populate_database(
            database,
            SimulatedSeason(tuple(f"trap-{index}" for index in range(trap_count)), date(2025, 5, 1), nights, 100),
        )
        yield _measure_command(
            f"mothlab report, {size}", MOTHLAB, "report", database, "--out", directory / "report.html"
        )
        options = ("--format", "csv", "--out", directory / f"export-{trap_count}")
        yield _measure_command(f"mothlab export, {size}", MOTHLAB, "export", database, *options)


def _measure_command(name: str, *command: str | Path) -> BenchmarkResult:
    usage = measure_child_process(*command)
    return BenchmarkResult(name, usage.cpu_s, note=f"{usage.peak_mb:.0f} MB")


def _write_crops(support_directory: Path, count: int) -> Path:
    shutil.rmtree(support_directory, ignore_errors=True)
    (directory := support_directory / "Simulata picta").mkdir(parents=True)
    night = SimulatedNight(
        NightPlan(frame_count=20, moth_count=20, mean_present_count=20, edge_fraction=0, fliers_per_frame=0)
    )
    image, moths = np.ascontiguousarray(night.render_image(12)[..., ::-1]), night.get_truth(12)
    for index in range(count):
        x, y, width, height = moths[index % len(moths)].box
        cv2.imwrite(str(directory / f"{index}.jpg"), image[y : y + height, x : x + width])
    return directory
