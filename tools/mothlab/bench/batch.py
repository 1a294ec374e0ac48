"""The cost of `mothtrap process`, including start-up, relative to only decoding the same files."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, timedelta
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from mothlab.bench.harness import MOTHTRAP, BenchmarkContext, BenchmarkResult, ResourceUsage, measure_child_process
from mothlab.bench.real_sprites import load_real_sheet, load_real_sprites
from mothtrap.batch.deduplication import merge_copies
from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.discovery import FileScanner
from mothtrap.batch.file_times import TimeOptions
from mothtrap.batch.fingerprints import compute_file_fingerprint
from mothtrap.batch.planning import plan_sequences
from mothtrap.batch.sequences import build_sequences
from mothtrap.simulation.night import NightPlan, SimulatedNight
from mothtrap.store import Store

# In the nights of Bjerge et al. 2021 most moths are stationary, and small movements trigger most frames.
PAPERS_NIGHT = NightPlan(
    seed=1000,
    frame_count=6000,
    moth_count=82,
    walks_per_frame=0.002,
    fliers_per_frame=0.01,
    light_changes_per_frame=0.002,
)
BUSY_NIGHT = NightPlan(seed=1002, frame_count=900, moth_count=60)

_DECODE_PHOTOS = """
import cv2, glob, sys
for file in sorted(glob.glob(sys.argv[1] + "/*")):
    cv2.imread(file, getattr(cv2, sys.argv[2]))
"""
_DECODE_VIDEO = """
import cv2, sys
video = cv2.VideoCapture(sys.argv[1], cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
while video.read()[0]:
    pass
"""


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the CPU time and memory of `process` on simulated archives."""
    fraction = 1 if bench.full else 0.1
    for name, plan, target in (("a busy night", BUSY_NIGHT, 1.8), ("a night like the paper's", PAPERS_NIGHT, 1.35)):
        plan = replace(
            plan, frame_count=round(fraction * plan.frame_count), moth_count=round(fraction * plan.moth_count)
        )
        photos = _save_photos(bench, plan)
        title = f"{name}: {plan.frame_count:,} 4K frames, {plan.moth_count} moths"
        yield from _compare_with_decoding(
            bench, title, photos, "IMREAD_REDUCED_COLOR_8", target if bench.full else None
        )
    yield from _measure_two_cores(bench, photos)
    yield _measure_identification(bench, photos)
    yield _measure_many_cameras(bench, round(fraction * 500))
    yield from _measure_other_inputs(bench, round(fraction * 200))
    yield from _measure_long_night(bench, round(fraction * 6000))


def _save_photos(bench: BenchmarkContext, plan: NightPlan) -> Path:
    """Use real moth and sheet images if available, since their JPEGs are larger than drawn ones."""
    photos = bench.temp_directory / "photos"
    shutil.rmtree(photos, ignore_errors=True)
    real = (load_real_sprites(bench.data, plan.seed), load_real_sheet(bench.data, 0)) if bench.data else (None, None)
    list(SimulatedNight(plan, *real).save_photos(photos))
    return photos


def _build_command(bench: BenchmarkContext, source: Path, jobs: int) -> list[str | Path]:
    out = bench.temp_directory / "results"
    shutil.rmtree(out, ignore_errors=True)
    return [MOTHTRAP, "process", source, "--out", out, "--timezone", "UTC", "--jobs", str(jobs)]


def _measure_process(bench: BenchmarkContext, source: Path) -> ResourceUsage:
    return measure_child_process(*_build_command(bench, source, 1))


def _compare_with_decoding(
    bench: BenchmarkContext, title: str, source: Path, mode: str, max_target: float | None
) -> Iterator[BenchmarkResult]:
    decode = _DECODE_PHOTOS if source.is_dir() else _DECODE_VIDEO
    trials = [
        (_measure_process(bench, source), measure_child_process(sys.executable, "-c", decode, source, mode))
        for _ in range(2)
    ]
    measured, baseline = (min(usages) for usages in zip(*trials, strict=True))
    note = f"{measured.peak_mb:.0f} MB"
    yield BenchmarkResult(
        title,
        measured.cpu_s,
        "s",
        baseline.cpu_s,
        f"cv2, {mode}",
        max_target=max_target,
        note=note,
        baseline_is_lower_bound=True,
    )


def _measure_identification(bench: BenchmarkContext, photos: Path) -> BenchmarkResult:
    diagnostics = Diagnostics()
    scanner = FileScanner([photos], bench.temp_directory / "results", diagnostics)
    sequences = build_sequences(scanner.scan_directories(), TimeOptions(UTC), diagnostics)
    with Store(bench.temp_directory / "index") as store:
        start_s = time.process_time()
        for file in chain.from_iterable(sequences):
            compute_file_fingerprint(str(file.path))
        plan_sequences(merge_copies(sequences, diagnostics), store, None, diagnostics)
        cpu_s = time.process_time() - start_s
    total_s = _measure_process(bench, photos).cpu_s
    return BenchmarkResult("identifying content", cpu_s, "s", total_s, "the whole run", max_target=0.05)


def _measure_many_cameras(bench: BenchmarkContext, camera_count: int) -> BenchmarkResult:
    """Each camera has two small dark photos of one night. No network runs, so the overhead per camera dominates."""
    rng, cpu_s = np.random.default_rng(0), []
    for count in (camera_count, camera_count // 10):
        root = bench.temp_directory / f"cameras-{count}"
        for index in range(count):
            (directory := root / f"camera{index}").mkdir(parents=True)
            for second in (0, 2):
                image = rng.integers(0, 8, (270, 480), np.uint8)
                cv2.imwrite(str(directory / f"2026071423000{second}.jpg"), image)
        cpu_s.append(_measure_process(bench, root).cpu_s)
    return BenchmarkResult(f"{camera_count} cameras", cpu_s[0], "s", cpu_s[1], "a tenth as many", max_target=12)


def _measure_two_cores(bench: BenchmarkContext, photos: Path) -> Iterator[BenchmarkResult]:
    wall_times_s = []
    for jobs in (2, 1):
        command, start_s = _build_command(bench, photos, jobs), time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        wall_times_s.append(time.perf_counter() - start_s)
    yield BenchmarkResult(
        "the same with --jobs 2, wall time", wall_times_s[0], "s", wall_times_s[1], "--jobs 1", min_target=1.7
    )


def _measure_other_inputs(bench: BenchmarkContext, frame_count: int) -> Iterator[BenchmarkResult]:
    full_hd = replace(
        BUSY_NIGHT, frame_count=frame_count, moth_count=max(frame_count // 15, 1), width_px=1920, height_px=1080
    )
    reduced = "IMREAD_REDUCED_COLOR_8"
    for title, plan, mode in (
        ("one 4K frame", replace(BUSY_NIGHT, frame_count=1, moth_count=0), reduced),
        (f"{frame_count} empty 4K frames", replace(BUSY_NIGHT, frame_count=frame_count, moth_count=0), reduced),
        (
            f"{frame_count // 10} frames of 64 MP",
            replace(full_hd, frame_count=frame_count // 10, width_px=9248, height_px=6944),
            reduced,
        ),
        (f"{frame_count} 1080p frames", full_hd, "IMREAD_REDUCED_COLOR_4"),
    ):
        photos = _save_photos(bench, plan)
        yield from _compare_with_decoding(bench, title, photos, mode, None)
    video_file, pngs = bench.temp_directory / "20260714230000.mp4", bench.temp_directory / "pngs"
    video = cv2.VideoWriter(str(video_file), cv2.VideoWriter.fourcc(*"mp4v"), 1, (1920, 1080))
    pngs.mkdir()
    for photo in sorted(photos.iterdir()):
        image = cv2.imread(str(photo))
        assert image is not None
        video.write(image)
        cv2.imwrite(str(pngs / photo.with_suffix(".png").name), image)
    video.release()
    yield from _compare_with_decoding(bench, "the same as PNG", pngs, "IMREAD_COLOR", None)
    yield from _compare_with_decoding(bench, "the same as MPEG-4", video_file, "VideoCapture", None)


def _measure_long_night(bench: BenchmarkContext, frame_count: int) -> Iterator[BenchmarkResult]:
    """Hard-link small frames at two a second, so that ten times as many still fit in one night."""
    plan = replace(
        BUSY_NIGHT, frame_count=frame_count // 10, moth_count=max(frame_count // 150, 1), width_px=960, height_px=540
    )
    originals = sorted(_save_photos(bench, plan).iterdir())
    for count in (frame_count, 10 * frame_count):
        links = bench.temp_directory / f"night-{count}"
        links.mkdir()
        for index in range(count):
            taken = plan.start + timedelta(seconds=index // 2)
            (links / f"01-{taken:%Y%m%d%H%M%S}-{index % 2:02}.jpg").hardlink_to(originals[index % len(originals)])
        usage = _measure_process(bench, links)
        yield BenchmarkResult(
            f"peak memory, {count:,} frames", usage.peak_mb, "MB", max_target=200, note=f"{usage.cpu_s:.1f} s"
        )
