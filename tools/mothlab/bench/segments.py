"""The cost of classifying one segment, against NumPy, SciPy and the float network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from mothlab.bench import reference_points as reference
from mothlab.bench.harness import BenchmarkContext, BenchmarkResult, compare_cpu_time, measure_cpu_seconds
from mothlab.datasets.flight_trials import SEED, Trial, run_trials
from mothtrap.config.model import ModelSettings
from mothtrap.events.segment import Segment
from mothtrap.inference import point_clouds as clouds
from mothtrap.inference.flight_classifier import FlightClassifier
from mothtrap.inference.interpreter import Network
from mothtrap.inference.wingbeat_ranges import WINGBEAT_RANGES_HZ
from mothtrap.kernels.events import Events
from mothtrap.kernels.sampling import sample_farthest_points
from mothtrap.kernels.spacing import compute_mean_spacing
from mothtrap.records.flight import Flight
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import merge_events, render_flier, sample_flier
from mothtrap.simulation.insects import sample_insect

_FLIGHT = Flight(id="", trap="", start_us=0, end_us=0, events=0, wingbeat_hz=130)
_BANDS = [
    ("any size", 150, np.inf),
    ("under 2,048", 150, 2048),
    ("2,048 to 4,096", 2048, 4097),
    ("over 4,096", 4097, np.inf),
]
_REFERENCE_KERNELS = {
    name: getattr(reference, name)
    for name in ("sample_farthest_points", "compute_mean_spacing", "query_balls", "stabilise_cloud")
}


def _simulate_segment(size: int) -> Events:
    """Return `size` events from 100 ms of a simulated bumble bee."""
    rng, camera = np.random.default_rng(3), EventCamera()
    insect = replace(sample_insect("bumble bee", rng), speed_m_s=1.5)
    flier = sample_flier(insect, camera, rng, middle_s=0.05, max_duration_s=0.1, depth_m=(0.8, 0.9))
    events = merge_events([render_flier(flier, camera, rng)])
    return events[np.sort(rng.choice(len(events), size, replace=False))]


def _prepare_classification(size: int) -> Callable[[], Flight]:
    return partial(FlightClassifier(ModelSettings()), _FLIGHT, [Segment(_simulate_segment(size), size, None, True)])


def prepare_small_segment() -> Callable[[], Flight]:
    """Return a job of 2,000 events for scripts/count-a72."""
    return _prepare_classification(2000)


def prepare_dense_segment() -> Callable[[], Flight]:
    """Return a job of 10,000 events for scripts/count-a72."""
    return _prepare_classification(10_000)


def _prepare_batch(trials: Sequence[Trial], network: Network | None = None) -> Callable[[], object]:
    classifier = FlightClassifier(ModelSettings())
    classifier.network = network or classifier.network
    return lambda: [classifier.identify_segments(tracked.flight, tracked.segments[:1]) for _, tracked in trials]


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Time the point-cloud kernels, and the whole path from events to a label."""
    from fpsample import bucket_fps_kdline_sampling as kdline

    flight = clouds.convert_events(_simulate_segment(20_000)).xyz
    for name, xyz in {"a flight": flight, "a cube": np.random.default_rng(0).random((20_000, 3), np.float32)}.items():
        baselines = {f"fpsample kdline, h={h}": partial(kdline, xyz, 4096, h, 0) for h in (5, 6, 7, 8)}
        yield compare_cpu_time(
            f"4,096 of 20,000 points, {name}", partial(sample_farthest_points, xyz, 4096), baselines, min_target=2
        )
    xyz = clouds.convert_events(_simulate_segment(5000)).xyz
    baseline = {"cKDTree": partial(reference.compute_mean_spacing, xyz, 40)}
    yield compare_cpu_time(
        "40 neighbours of 5,000 points", partial(compute_mean_spacing, xyz, 40), baseline, min_target=2
    )
    yield BenchmarkResult(
        "load and verify the bundle", measure_cpu_seconds(partial(FlightClassifier, ModelSettings()))[0]
    )
    network = _build_float_network(bench)
    trials = [
        trial
        for trial in run_trials(list(WINGBEAT_RANGES_HZ), 12 if bench.full else 3, SEED + 2, None)
        if trial[1].segments
    ]
    for title, low, high in _BANDS:
        if selected := [trial for trial in trials if low <= len(trial.tracked.segments[0].events) < high]:
            baselines = {
                "NumPy, SciPy, float": patch.multiple(clouds, **_REFERENCE_KERNELS)(_prepare_batch(selected, network))
            }
            name = f"events to a label, {len(selected)} segments of {title}"
            yield compare_cpu_time(
                name, _prepare_batch(selected), baselines, min_target=10, round_count=2, job_count=len(selected)
            )


def _build_float_network(bench: BenchmarkContext) -> Network:
    """The shipped architecture in LiteRT. Its weights are random, which does not change what it costs."""
    from mothlab.networks.pointnet import SLIM, build_pointnet
    from mothlab.training.conversion import TrainedNetwork

    sample = clouds.build_blank_inputs(clouds.CloudSettings())
    build_pointnet(sample, SLIM).save(bench.temp_directory / "float.keras")
    return Network(TrainedNetwork(bench.temp_directory / "float.keras", sample).to_float32())
