"""Simulated training flights, each with a random camera, processed by the flight pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from mothlab.datasets import event_clutter as clutter
from mothlab.datasets.event_cameras import create_scatter_camera, sample_camera, sample_log_uniform
from mothlab.datasets.flight_tracks import NON_INSECT
from mothlab.datasets.point_insects import render_point_blob
from mothtrap.config.events import EventSettings
from mothtrap.flight.pipeline import ClassifyFlight, FlightPipeline, TrackedFlight
from mothtrap.flight.track_filter import TrackClass
from mothtrap.inference.point_clouds import FlightMeasurements
from mothtrap.inference.tracker_model import read_tracker_model
from mothtrap.inference.wingbeat_ranges import WINGBEAT_RANGES_HZ
from mothtrap.io.csv_tables import write_csv
from mothtrap.io.progress import track_progress
from mothtrap.kernels.events import Events
from mothtrap.records.visit import UNKNOWN
from mothtrap.simulation.event_camera import EventCamera, compute_calibration, sample_right_camera
from mothtrap.simulation.flights import merge_events, record, render_flier, sample_flier
from mothtrap.simulation.insects import GROUPS, Insect, sample_insect

COLUMNS = ("file", "species", "individual", "wingbeat_hz", "speed_m_s", "size_mm", "simulated")

# The groups that wingbeat cannot tell apart need the most examples.
_GROUP_CYCLE = (*WINGBEAT_RANGES_HZ, UNKNOWN, "wasp", "bumble bee", UNKNOWN)
_TRAINING_HZ = WINGBEAT_RANGES_HZ | {"wasp": (100, 162)}  # only the paper wasps beat faster, as honey bees do
_SPREADS = {
    **dict.fromkeys(["body_mm", "wing_chord", "speed_m_s"], 0.12),
    **dict.fromkeys(["body_width", "wing_length"], 0.05),
    **dict.fromkeys(["stroke_deg", "twist_deg"], 0.08),
    **dict.fromkeys(["stroke_plane_deg", "body_pitch_deg", "body_contrast", "wing_contrast"], 0.25),
}
_DECOY_GAP, _DECOY_RANGE = 1.1, 2.0
_SCATTERED_FRACTION, _STEREO_FRACTION = 0.2, 0.1


def simulate_flight(
    insect: Insect,
    camera: EventCamera,
    rng: Generator,
    *,
    wingbeat_count: float,
    is_stereo: bool,
    classifier: ClassifyFlight | None = None,
) -> TrackedFlight | None:
    """Simulate `wingbeat_count` wingbeats, at least 0.25 s, from any angle. Return the largest tracked flight."""
    duration_s = max(0.25, min(wingbeat_count / insect.wingbeat_hz, 1.0))
    far_m = float(np.clip(insect.body_mm * max(insect.wing_length, 0.6) / 7, 1.5, 3.0))
    flier = sample_flier(
        insect,
        camera,
        rng,
        middle_s=duration_s / 2,
        max_duration_s=duration_s,
        depth_m=(0.3 * far_m, far_m),
        tilt_deg=rng.uniform(-90, 90),
    )
    right = sample_right_camera(camera, rng) if is_stereo else None
    calibration = compute_calibration(camera, right) if right else None
    pipeline = FlightPipeline(
        EventSettings(), camera.sensor, trap="", stream="", calibration=calibration, classifier=classifier
    )
    return _find_largest_flight(pipeline, *(record([flier], view, duration_s, rng) for view in (camera, right) if view))


def sample_training_insect(group: str, rng: Generator) -> Insect:
    """Sample from wider ranges than the simulator's. A decoy has one group's body and another group's wingbeat."""
    body_group = str(rng.choice([*WINGBEAT_RANGES_HZ, "honey bee", "honey bee"])) if group == UNKNOWN else group
    insect, (low, high) = sample_insect(body_group, rng), _TRAINING_HZ[body_group]
    wingbeat_hz = sample_log_uniform(low, high, rng)
    while group == UNKNOWN and not _is_decoy_frequency(wingbeat_hz, low, high):
        wingbeat_hz = sample_log_uniform(low / _DECOY_RANGE, high * _DECOY_RANGE, rng)
    traits: dict[str, Any] = {
        name: getattr(insect, name) * rng.lognormal(0, spread) for name, spread in _SPREADS.items()
    }
    if rng.random() < 0.15:  # two wings may beat as four, or four as two
        traits["hind_lag"] = None if GROUPS[body_group].hind_lag else 0.0
    return replace(insect, wingbeat_hz=wingbeat_hz, **traits)


def _is_decoy_frequency(hz: float, low: float, high: float) -> bool:
    return not low / _DECOY_GAP < hz < high * _DECOY_GAP and any(a < hz < b for a, b in WINGBEAT_RANGES_HZ.values())


def simulate_non_insect(camera: EventCamera, rng: Generator) -> TrackedFlight | None:
    """Track a bird, bat, blinking dot, light, leaf or rigid object, with a track filter that accepts everything."""
    kind = rng.random()
    if kind < 0.55:
        flier = sample_flier(
            clutter.sample_vertebrate(rng),
            camera,
            rng,
            middle_s=0.3,
            max_duration_s=0.6,
            depth_m=(3, 18),
            tilt_deg=rng.uniform(-90, 10),
        )
        events = render_flier(flier, camera, rng)
    elif kind < 0.75:
        path_px = np.array([640, 360]) + np.outer([-1, 1], rng.normal(0, 150, 2))
        hz, size_px = sample_log_uniform(6, 260, rng), sample_log_uniform(2, 12, rng)
        events = render_point_blob(path_px, np.array([0, 0.6]), rng, hz=hz, size_px=size_px, wing_fraction=0)
    else:
        render = (clutter.render_blinking_light, clutter.render_leaf, clutter.render_rigid_object)[rng.integers(3)]
        events = render(camera, 0.6, rng)
    model = read_tracker_model()
    bias = 1e4 * (np.arange(len(TrackClass)) == TrackClass.INSECT).astype(np.float32)
    model = model._replace(track_filter=model.track_filter._replace(output_bias=bias))
    pipeline = FlightPipeline(EventSettings(), camera.sensor, trap="", stream="", tracker_model=model)
    return _find_largest_flight(pipeline, merge_events([events, camera.generate_noise(0.6, rng)]))


def _find_largest_flight(pipeline: FlightPipeline, *streams: Events) -> TrackedFlight | None:
    return max(pipeline.update(*streams) + pipeline.finish(), key=lambda tracked: tracked.flight.events, default=None)


def write_training_flights(directory: Path, count: int, seed: int) -> int:
    """Write the best segments of `count` insects and a quarter as many non-insects, and labels.csv.

    Return the number of segments.
    """
    groups = [_GROUP_CYCLE[index % len(_GROUP_CYCLE)] for index in range(count)] + [NON_INSECT] * (count // 4)
    rows = [
        row
        for index in track_progress(range(len(groups)), "Simulating")
        for row in _write_flight(directory, groups[index], index, seed)
    ]
    write_csv(directory / "labels.csv", COLUMNS, rows)
    return len(rows)


def _write_flight(directory: Path, group: str, index: int, seed: int) -> Iterator[tuple[object, ...]]:
    rng = np.random.default_rng([seed, index])
    camera = sample_camera(rng)
    camera = replace(camera, kept=camera.kept * 0.3 ** rng.random() ** 2, noise_hz=camera.noise_hz / 3)
    if rng.random() < _SCATTERED_FRACTION:
        camera = create_scatter_camera(camera, rng)
    if group == NON_INSECT:
        tracked = simulate_non_insect(camera, rng)
    else:
        insect = sample_training_insect(group, rng)
        tracked = simulate_flight(insect, camera, rng, wingbeat_count=5, is_stereo=rng.random() < _STEREO_FRACTION)
    if not tracked:
        return
    (directory / group).mkdir(parents=True, exist_ok=True)
    for rank, segment in enumerate(tracked.segments):
        if segment.is_whole or not rank:
            name = f"{group}/{index}-{rank}.npy"
            np.save(directory / name, segment.events)
            yield name, group, index, *FlightMeasurements.from_flight(tracked.flight), True
