"""How well flights are found and measured, on simulated scenes. Nothing was tuned on these seeds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult
from mothlab.datasets.event_cameras import sample_camera
from mothlab.datasets.event_clutter import render_lamp, render_leaf, render_plant, render_rain
from mothlab.datasets.flight_paths import read_paths, sample_path_flier
from mothlab.evaluation.flight_tracking import FlightScore, count_flights, score_flights
from mothlab.evaluation.tracking import TrackingScore
from mothtrap.config.events import EventSettings
from mothtrap.events.recordings import read_events
from mothtrap.flight.pipeline import FlightPipeline, TrackedFlight
from mothtrap.kernels.events import Events, join_events
from mothtrap.kernels.signals import Array
from mothtrap.simulation.event_camera import EventCamera, compute_calibration, sample_right_camera
from mothtrap.simulation.flights import merge_events, record, render_flier, sample_flier
from mothtrap.simulation.insects import GROUPS, sample_insect
from mothtrap.simulation.meadow import random_swarm

_SEED = 7_000_000
_TILTS_DEG = (0, 45, 0, 90)


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the flight accuracy results."""
    scene_count = 20 if bench.full else 2
    stereo = _score_swarms(8, scene_count, is_stereo=True)
    scores = {
        "8 at once": stereo,
        "20 at once": _score_swarms(20, scene_count),
        "30 honey bees that come and go": _score_hive(scene_count),
        "4 among plants, rain and a lamp": _score_swarms(4, scene_count, has_clutter=True),
    }
    for name, score in scores.items():
        yield from _report_tracking(name, score)
    false_count = len(_score_swarms(0, scene_count, has_clutter=True).false_tracks)
    yield BenchmarkResult("flights in clutter alone", false_count, f"in {2 * scene_count} s", max_target=0)
    yield BenchmarkResult(
        "flights in lone leaves", _count_leaf_flights(5 * scene_count), f"of {5 * scene_count}", max_target=0
    )
    ratios = np.array(
        [
            (tracked.flight.wingbeat_hz or np.nan) / truth.wingbeat_hz
            for score in scores.values()
            for truth, tracked in score.matches
        ]
    )
    note = f"of {len(ratios)}; {np.isnan(ratios).sum()} empty"
    yield BenchmarkResult(
        "wingbeats off by over 30%", 100 * np.mean(abs(ratios - 1) > 0.3), "%", max_target=0.5, note=note
    )
    yield from _report_errors(stereo)
    noise = join_events(list(read_events(bench.get_data_path("events") / "hd_evt3_triggers.raw")))
    noise["t"] -= noise["t"][0]
    yield BenchmarkResult(
        "flights in real sensor noise", len(_find_flights(EventCamera(), noise)), "flights", max_target=0
    )
    yield from _report_tracking("8 at once in real sensor noise", _score_swarms(8, scene_count, noise=noise))
    paths = read_paths(bench.get_data_path("events/mosquito-paths.csv"), is_held_out=True)
    for count in (3, 9):
        yield from _report_tracking(
            f"{count} mosquitoes on held-out real paths", _score_paths(paths, count, min(scene_count, 8)), 0.05
        )


def _count_leaf_flights(leaf_count: int) -> int:
    rngs = (np.random.default_rng([_SEED, index]) for index in range(leaf_count))
    leaves = (merge_events([render_leaf(sample_camera(rng), 2, rng)]) for rng in rngs)
    return sum(count_flights(events, EventCamera.sensor) for events in leaves)


def _score_paths(paths: list[Array], insect_count: int, scene_count: int) -> FlightScore:
    score: FlightScore = TrackingScore()
    for scene in range(scene_count):
        rng, camera = np.random.default_rng([_SEED, scene, insect_count]), EventCamera(seed=scene)
        fliers = [sample_path_flier(paths, rng, depth_m=1.5) for _ in range(insect_count)]
        score += score_flights(fliers, camera, _find_flights(camera, record(fliers, camera, 3, rng)))
    return score


def _find_flights(
    camera: EventCamera, events: Events, right: tuple[EventCamera, Events] | None = None
) -> list[TrackedFlight]:
    calibration = compute_calibration(camera, right[0]) if right else None
    pipeline = FlightPipeline(EventSettings(), camera.sensor, trap="bench", stream="", calibration=calibration)
    return pipeline.update(events, right[1] if right else None) + pipeline.finish()


def _score_swarms(
    insect_count: int, scene_count: int, is_stereo: bool = False, has_clutter: bool = False, noise: Events | None = None
) -> FlightScore:
    score: FlightScore = TrackingScore()
    for scene in range(scene_count):
        rng = np.random.default_rng([_SEED, scene, insect_count, noise is None])
        camera = sample_camera(rng)
        fliers = random_swarm(insect_count, camera, rng, _TILTS_DEG[scene % len(_TILTS_DEG)])
        if has_clutter:  # the clutter is present before the insects
            fliers = [replace(flier, start_s=flier.start_s + 0.8) for flier in fliers]
        parts = [render_flier(flier, camera, rng) for flier in fliers]
        parts.append(camera.generate_noise(2 if has_clutter else 1.2, rng) if noise is None else noise)
        if has_clutter:
            parts += [render_plant(camera, 2, rng), render_plant(camera, 2, rng), render_rain(camera, 2, 20, rng)]
            parts.append(render_lamp(camera, 2, (100, 120)[scene % 2], rng))
        partner = sample_right_camera(camera, rng)
        right = (partner, record(fliers, partner, 1.2, rng)) if is_stereo else None
        score += score_flights(fliers, camera, _find_flights(camera, merge_events(parts), right))
    return score


def _score_hive(scene_count: int) -> FlightScore:
    """Insects that all look and beat alike, whose flights begin and end anywhere, tempt the tracker to join them."""
    score: FlightScore = TrackingScore()
    for scene in range(scene_count):
        rng = np.random.default_rng([_SEED, scene])
        camera = sample_camera(rng)
        fliers = [
            sample_flier(sample_insect("honey bee", rng), camera, rng, middle_s=middle_s, max_duration_s=0.5)
            for middle_s in rng.uniform(0.3, 1.7, 30)
        ]
        score += score_flights(fliers, camera, _find_flights(camera, record(fliers, camera, 2, rng)))
    return score


def _report_tracking(name: str, score: FlightScore, max_error: float = 0.03) -> Iterator[BenchmarkResult]:
    missed_groups = Counter(truth.group for truth in score.missed)
    yield BenchmarkResult(
        f"TDR, {name}",
        score.tdr,
        "",
        min_target=1 - max_error,
        note=f"missed {dict(missed_groups)} of {len(score.matches) + len(score.missed)}",
    )
    yield BenchmarkResult(f"FAR, {name}", score.far, "", max_target=max_error)


def _report_errors(score: FlightScore) -> Iterator[BenchmarkResult]:
    """Median errors, in per cent of the truth."""
    rows = [
        (
            np.array([flight.wingbeat_hz, flight.speed_m_s, flight.size_mm, sizes and sizes.paper_mm], float)
            / [truth.wingbeat_hz, truth.speed_m_s, truth.body_mm, truth.body_mm]
        )
        for truth, (flight, _, _, sizes) in score.matches
    ]
    errors, groups = 100 * np.abs(np.array(rows) - 1), np.array([truth.group for truth, _ in score.matches])
    for column, (name, target) in enumerate((("wingbeat", 3), ("speed", 5), ("size", 15))):
        own = errors[:, column]
        note = f"of {len(own)}: {np.isnan(own).sum()} empty, {(own > 30).sum()} off by over 30%"
        yield BenchmarkResult(f"{name} error", np.nanmedian(own), "%", max_target=target, note=note)
    for group in GROUPS:
        wingbeat, speed, size, paper = np.nanmedian(errors[groups == group], axis=0)
        note = f"by the paper's method {paper:.0f}%; wingbeat {wingbeat:.1f}%, speed {speed:.1f}%"
        yield BenchmarkResult(f"size error, {group}", size, "%", max_target=15, note=note)
