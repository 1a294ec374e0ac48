"""Event decoding, file to flights, the velocity kernel, and memory on a long recording."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import evt3
import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from mothlab.bench.harness import (
    MOTHTRAP,
    BenchmarkContext,
    BenchmarkResult,
    compare_cpu_time,
    measure_child_process,
    measure_cpu_seconds,
)
from mothtrap.batch.recording_replay import DEFAULT_SENSOR, find_flights
from mothtrap.config.events import EventSettings
from mothtrap.events.calibration import Calibration, write_calibration
from mothtrap.events.raw_reader import CHUNK_BYTES, RawRecording
from mothtrap.events.stream_decoder import StreamDecoder
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.kernels import neighbourhood_velocity
from mothtrap.kernels.events import Events, join_events
from mothtrap.simulation.event_camera import EventCamera, compute_calibration, sample_right_camera
from mothtrap.simulation.flights import merge_events, record
from mothtrap.simulation.meadow import random_swarm
from mothtrap.simulation.raw_files import create_raw_header, encode_evt3

_SWARM_US = 1_228_800  # a multiple of EVT3's TIME_HIGH period
_BURST_US = 102_400
_RADIUS_M = 0.05
# Simultaneous insects, the fraction of their events that is kept, and the noise per pixel in Hz.
_SCENES = {"sparse": (20, 0.05, 0.07), "two insects": (2, 1, 0.07), "noisy": (8, 0.3, 1.5), "dense": (20, 1, 0.07)}

Array = NDArray[np.float64]


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the event benchmarks' results."""
    for length_m in (0.02, 0.1, 0.5, 2, 8):
        yield _measure_velocity(length_m, 20_000 if bench.full else 5000)
    yield _measure_velocity_scaling(20_000 if bench.full else 5000)
    yield from _measure_scenes(bench)
    for name in ("hd_evt3_triggers", "vga_evt3_triggers", "driving_evt3"):
        path = bench.get_data_path("events") / f"{name}.raw"
        yield _measure_decoding(f"EVT3, {'dense' if name == 'driving_evt3' else 'sparse'}, {name}", path, 8)


def _read_chunks(path: Path) -> list[bytes]:
    data = path.read_bytes()[RawRecording(path).data_offset :]
    return [data[offset : offset + CHUNK_BYTES] for offset in range(0, len(data), CHUNK_BYTES)]


def _decode_chunks(create_decoder: Callable[[], StreamDecoder], chunks: list[bytes]) -> int:
    decoder = create_decoder()
    return sum(len(decoder.feed(chunk)) for chunk in chunks)


def _measure_decoding(name: str, path: Path, repeat_count: int) -> BenchmarkResult:
    """Repeat whole files, because the branch predictor memorises a short chunk."""
    chunks = _read_chunks(path) * repeat_count
    function = partial(_decode_chunks, partial(StreamDecoder, "EVT3", DEFAULT_SENSOR), chunks)
    result = compare_cpu_time(
        name, function, {"evt3": partial(_decode_chunks, evt3.Decoder, chunks)}, min_target=2, round_count=9
    )
    return replace(result, note=f"{function() / (result.value or 1) / 1e6:.0f} M events/s")


def _write_swarms(
    path: Path, camera: EventCamera, left: EventCamera, insect_count: int, swarm_count: int, repeat_count: int = 1
) -> None:
    rngs = (np.random.default_rng([seed, insect_count]) for seed in range(swarm_count))
    _write_recording(
        path, (record(random_swarm(insect_count, left, rng), camera, 1.2, rng) for rng in rngs), _SWARM_US, repeat_count
    )


def _write_recording(path: Path, pieces: Iterable[Events], piece_us: int, repeat_count: int) -> None:
    with path.open("wb") as file:
        file.write(create_raw_header(DEFAULT_SENSOR))
        for number, events in enumerate(pieces):
            events["t"] += number * repeat_count * piece_us
            words = np.frombuffer(encode_evt3(events), "<u2").copy()
            is_high = words >> 12 == 8
            for _ in range(repeat_count):
                file.write(words.tobytes())
                words[is_high] = 0x8000 | (words[is_high] + (piece_us >> 12)) & 0xFFF


def _replay_recording(left: Path, right: Path | None = None, calibration: Calibration | None = None) -> int:
    pipeline = FlightPipeline(EventSettings(), DEFAULT_SENSOR, trap="bench", stream="", calibration=calibration)
    for _ in find_flights(pipeline, RawRecording(left), RawRecording(right) if right else None):
        pass
    return pipeline.statistics.event_count


def _measure_scenes(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    path, right_path, calibration = (bench.temp_directory / name for name in ("left.raw", "right.raw", "stereo.yaml"))
    left, swarm_count = EventCamera(), 3 if bench.full else 1
    right = sample_right_camera(left, np.random.default_rng(0))
    write_calibration(calibration, compute_calibration(left, right))
    stereo = "--right", right_path, "--calibration", calibration
    for name, (insect_count, kept, noise_hz) in _SCENES.items():
        _write_swarms(path, replace(left, kept=kept, noise_hz=noise_hz), left, insect_count, swarm_count)
        yield _measure_replay(name, path, swarm_count * _SWARM_US / 1e6)
        yield _measure_process(bench, name, path)
        if bench.full or name == "dense":
            _write_swarms(right_path, replace(right, kept=kept, noise_hz=noise_hz), left, insect_count, swarm_count)
            yield _measure_process(bench, f"{name}, stereo", path, *stereo)
        if name == "sparse":
            yield from _measure_table_formats(bench, path)
        if name in ("sparse", "dense"):
            yield _measure_decoding(f"EVT3, simulated, {name}", path, 1)
    _write_recording(path, [merge_events([left.generate_noise(10, np.random.default_rng(0))])], 0, 1)
    yield _measure_decoding("EVT3, simulated, noise alone", path, 2)
    for repeat_count in (4, 40) if bench.full else (4,):
        _write_swarms(path, left, left, 20, 1, repeat_count)
        yield _measure_process(bench, f"{path.stat().st_size / 1e6:.0f} MB of RAW", path)
    for side, burst_path in enumerate((path, right_path)):
        burst = replace(left, noise_hz=20).generate_noise(_BURST_US / 1e6, np.random.default_rng(side))
        _write_recording(burst_path, [merge_events([burst])], _BURST_US, 10)
    yield _measure_process(bench, "a burst of 18 M events/s, stereo", path, *stereo)


def _measure_replay(name: str, path: Path, duration_s: float) -> BenchmarkResult:
    replay_s, decoding_s = measure_cpu_seconds(
        partial(_replay_recording, path), partial(_decode_chunks, evt3.Decoder, _read_chunks(path)), round_count=5
    )
    events = _replay_recording(path)
    note = (
        f"{events / 1e6:.1f} M events; {replay_s / decoding_s:.1f}x the time of evt3's decoding alone, "
        f"{duration_s / replay_s:.0f}x real time"
    )
    return BenchmarkResult(f"file to flights, {name}", events / replay_s / 1e6, "M events/s", min_target=25, note=note)


def _measure_process(bench: BenchmarkContext, name: str, *arguments: str | Path) -> BenchmarkResult:
    usage = measure_child_process(MOTHTRAP, "process", *arguments, "--out", mkdtemp(dir=bench.temp_directory))
    return BenchmarkResult(
        f"mothtrap process, {name}", usage.peak_mb, "MB", max_target=250, note=f"{usage.cpu_s:.2f} s"
    )


def _measure_table_formats(bench: BenchmarkContext, raw: Path) -> Iterator[BenchmarkResult]:
    events = join_events(list(RawRecording(raw)))
    with h5py.File(raw.with_suffix(".h5"), "w") as file:
        file["CD/events"] = events
    rows = np.column_stack([events[field] for field in "xytp"])
    np.savetxt(raw.with_suffix(".csv"), rows, "%d", ",", header="x,y,t,p", comments="")
    yield _measure_process(bench, "sparse, as HDF5", raw.with_suffix(".h5"))
    yield _measure_process(bench, "sparse, as CSV", raw.with_suffix(".csv"))


def _generate_track(length_m: float, size: int) -> tuple[Array, NDArray[np.int64]]:
    """A weaving flight at 1 m/s, of an insect about 15 mm across."""
    rng = np.random.default_rng(size)
    along = np.sort(rng.random(size)) * length_m
    path = np.column_stack([along, 0.05 * np.sin(6 * along), 1 + 0.05 * np.cos(4 * along)])
    return path + rng.normal(0, 0.004, (size, 3)), (along * 1e6).astype(np.int64)


def _compute_speeds(xyz: Array, t_us: NDArray[np.int64], last: NDArray[np.intp]) -> Array:
    return np.asarray(
        np.linalg.norm(xyz[last] - xyz, axis=1) / np.where(t_us[last] > t_us, (t_us[last] - t_us) / 1e6, np.nan)
    )


def _compute_with_kdtree(xyz: Array, t_us: NDArray[np.int64]) -> Array:
    tree = cKDTree(xyz)
    blocks = (
        tree.query_ball_point(xyz[offset : offset + 256], _RADIUS_M, return_sorted=False)
        for offset in range(0, len(xyz), 256)
    )
    return _compute_speeds(xyz, t_us, np.array([max(near) for block in blocks for near in block]))


def _compute_with_matmul(xyz: Array, t_us: NDArray[np.int64], block: int = 32) -> Array:
    """Each block of events against all later ones, latest first, as one matrix product."""
    half_squares = (xyz**2).sum(axis=1) / 2
    queries = np.column_stack([xyz, np.ones(len(xyz)), _RADIUS_M**2 / 2 - half_squares])
    others = np.column_stack([xyz, -half_squares, np.ones(len(xyz))])[::-1].T.copy()
    found = [
        (queries[offset : offset + block] @ others[:, : len(xyz) - offset] >= 0).argmax(axis=1)
        for offset in range(0, len(xyz), block)
    ]
    return _compute_speeds(xyz, t_us, len(xyz) - 1 - np.concatenate(found))


def _measure_velocity(length_m: float, size: int) -> BenchmarkResult:
    track = _generate_track(length_m, size)
    baselines = {"blocked NumPy": partial(_compute_with_matmul, *track)}
    if length_m >= 2:  # on shorter tracks the tree's lists take seconds
        baselines["cKDTree"] = partial(_compute_with_kdtree, *track)
    for baseline in baselines.values():
        np.testing.assert_allclose(neighbourhood_velocity(*track), baseline())
    name = f"velocity, {size:,} events on {length_m:g} m"
    return compare_cpu_time(name, partial(neighbourhood_velocity, *track), baselines, min_target=10, round_count=3)


def _measure_velocity_scaling(size: int) -> BenchmarkResult:
    long, short = (partial(neighbourhood_velocity, *_generate_track(0.8 * times, size * times)) for times in (10, 1))
    return compare_cpu_time("velocity, a track ten times as long", long, {"the short one": short}, max_target=15)
