"""CPU time per frame and command, and bytes per night. The Pi and its camera are simulated."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from msgspec.structs import replace

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult, compare_cpu_time, measure_cpu_seconds
from mothlab.bench.mosquitto import Broker
from mothlab.bench.station_commands import measure_commands
from mothlab.bench.station_rig import (
    DEFAULT_NOISE_SD,
    DUSK,
    BenchPi,
    RenderedNightCamera,
    StationaryCamera,
    create_bench_config,
    create_stationary_night,
)
from mothtrap.cameras.usb import decode_preview
from mothtrap.config.uplink import BrokerSettings
from mothtrap.frames import Image
from mothtrap.simulation.night import NightPlan, SimulatedNight
from mothtrap.station.main_loop import run_station
from mothtrap.station.schedule import BOOT_LEAD_TIME
from mothtrap.station.workers.tasks import Request, SheetTask
from mothtrap.store import Store
from mothtrap.uplink.connection import Received, open_connection

HIGH_NOISE_SD = 3 * DEFAULT_NOISE_SD
_WARM_UP_FRAMES = 60
_FRAMES_PER_ROUND = 450  # a quarter of an hour


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the station's CPU, memory, payload and storage figures."""
    frame_count = _FRAMES_PER_ROUND * (5 if bench.full else 1)
    frame_s, growth_mb = _measure_frame_cost(bench.temp_directory / "usual", frame_count, DEFAULT_NOISE_SD)
    noisy_s, _ = _measure_frame_cost(bench.temp_directory / "noisy", frame_count, HIGH_NOISE_SD)
    (baseline_s,) = measure_cpu_seconds(create_opencv_baseline())
    yield BenchmarkResult(
        "live 4K Pi frame, ten resting moths", frame_s, max_target=0.001, note="both processes, with commits"
    )
    yield BenchmarkResult(
        "the same", frame_s, baseline=baseline_s, baseline_name="the paper's OpenCV chain", min_target=20
    )
    yield BenchmarkResult(
        "so noisy that every frame is searched", noisy_s, baseline=baseline_s, baseline_name="the paper's OpenCV chain"
    )
    yield BenchmarkResult(f"growth of the camera's process in {frame_count} frames", growth_mb, "MB")
    yield _measure_webcam_decoding()
    if bench.full:
        yield from _measure_night_of_100_visits(bench)
    yield from measure_commands(bench.temp_directory, 3 if bench.full else 1)


def _measure_webcam_decoding() -> BenchmarkResult:
    """Time the JPEG decoding that a webcam adds, since it has no low-resolution stream."""
    jpeg = simplejpeg.encode_jpeg(create_stationary_night().render_image(0), 85, colorsubsampling="422")
    baselines = {"OpenCV, in full": partial(cv2.imdecode, np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)}
    return compare_cpu_time(
        f"a webcam adds: decoding {len(jpeg) // 1000} kB", partial(decode_preview, Path(), jpeg), baselines
    )


def create_opencv_baseline() -> Callable[[], object]:
    """Return the blob detection of Bjerge et al. at full size: background subtraction, Otsu, opening and closing."""
    image, kernel = create_stationary_night().render_image(0), cv2.getStructuringElement(cv2.MORPH_RECT, (5, 5))
    empty = cv2.cvtColor(SimulatedNight(NightPlan(frame_count=10, moth_count=0)).render_image(0), cv2.COLOR_RGB2GRAY)

    def find_boxes(image: Image = image) -> object:
        difference = cv2.absdiff(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), empty)
        _, mask = cv2.threshold(difference, 0, 255, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
        mask = cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel), cv2.MORPH_CLOSE, kernel)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return [cv2.boundingRect(contour) for contour in contours]

    return find_boxes


def create_frame_workload(noise: float = DEFAULT_NOISE_SD) -> Callable[[], object]:
    """Return a function that does the worker's part of 30 frames, for scripts/count-a72."""
    camera = partial(StationaryCamera, noise=noise)
    task = SheetTask(create_bench_config(), camera, "bench", DUSK.date(), 2.0, None)
    task.handle_request(Request("open", DUSK))
    requests = (Request("capture", create_stationary_night().get_time(index)) for index in range(10**9))
    for _ in range(10):
        task.handle_request(next(requests))
    return lambda: [task.handle_request(next(requests)) for _ in range(30)]


def _measure_frame_cost(directory: Path, frame_count: int, noise: float) -> tuple[float, float]:
    """Return the CPU seconds per frame, and the growth of the worker's RSS in MB.

    As for the baseline, the fastest round counts. Each includes its commits, periodic tasks and health messages.
    """
    config, sample_frames = (
        create_bench_config(),
        range(_WARM_UP_FRAMES, _WARM_UP_FRAMES + frame_count + 1, _FRAMES_PER_ROUND),
    )
    host = BenchPi(config, directory, DUSK, partial(StationaryCamera, directory / "cpu", sample_frames, noise))
    sample_times_s = [
        host.get_monotonic_s() + frame_index * config.camera.interval_s + 1 for frame_index in sample_frames
    ]
    parent_s: list[float] = []

    def is_done() -> bool:
        if host.get_monotonic_s() >= sample_times_s[len(parent_s)]:
            parent_s.append(time.process_time())
        return len(parent_s) == len(sample_frames)

    run_station(config, host, directory, is_done)
    camera_s, camera_mb = np.loadtxt(directory / "cpu").T
    return float(np.diff(parent_s + camera_s).min()) / _FRAMES_PER_ROUND, float(camera_mb[-1] - camera_mb[0])


def _measure_night_of_100_visits(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    directory = bench.temp_directory / "night"
    with Broker(bench.temp_directory / "broker") as broker, open_connection(broker.settings, "bench") as connection:
        connection.subscribe(["mothtrap/#"])
        config = replace(create_bench_config(interval_s=120), broker=BrokerSettings(url=broker.url))
        host = BenchPi(config, directory, DUSK - BOOT_LEAD_TIME, partial(RenderedNightCamera, bench.data), pause_s=0.02)
        run_station(config, host, directory, lambda: False)
        time.sleep(1)
        payload_sizes = [len(event.payload) for event in connection.poll_events() if isinstance(event, Received)]
    with Store(directory, read_only=True) as store:
        visits = len(store.visits())
    stored_mb = (
        sum(file.stat().st_size for file in directory.rglob("*") if file.is_file() and file.name != "reserve.bin") / 1e6
    )
    note = f"{visits} visits of {'real' if bench.data else 'drawn'} moths"
    yield BenchmarkResult(
        "MQTT payload of a night",
        sum(payload_sizes) / 1e3,
        "kB",
        max_target=100,
        note=f"{note}, {len(payload_sizes)} messages",
    )
    yield BenchmarkResult("stored for that night", stored_mb, "MB", max_target=3, note=note)
