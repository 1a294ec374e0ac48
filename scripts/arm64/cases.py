"""Typical workloads of the kernels and models. This module runs under the emulator."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from mothlab.bench import segments, sheet, station
from mothlab.bench.station_rig import create_stationary_night
from mothlab.datasets.event_cameras import compute_calibration, sample_right_camera
from mothtrap.config.events import EventSettings
from mothtrap.events.stream_decoder import StreamDecoder
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.insect_detector import InsectDetector
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.point_clouds import CloudSettings, build_blank_inputs
from mothtrap.kernels import assign, neighbourhood_velocity
from mothtrap.kernels.blobs import BlobFinder
from mothtrap.kernels.clusters import BATCH_US, Clusterer
from mothtrap.kernels.events import Events
from mothtrap.kernels.grouping import query_balls
from mothtrap.kernels.pair_costs import Features, Weights, compute_pair_costs
from mothtrap.kernels.sampling import sample_farthest_points
from mothtrap.kernels.spacing import compute_mean_spacing
from mothtrap.kernels.tracker import Tracker
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import record
from mothtrap.simulation.meadow import random_swarm
from mothtrap.simulation.raw_files import encode_evt3

_SWARM_S = 0.6


class Case(NamedTuple):
    """A workload whose `call` processes `units` items of the kind `unit`."""

    name: str
    call: Callable[[], object]
    units: int = 1
    unit: str = "call"


def count_all() -> None:
    """Run each case twice, and measure the second call. The plugin prints its count at each getppid()."""
    for group in (_create_sheet_cases, _create_event_cases, _create_point_cases, _create_model_cases):
        for case in group():
            case.call()
            os.getppid()
            case.call()
            os.getppid()
            print("case", case.name, case.units, case.unit, sep="\t", flush=True)


def _create_sheet_cases() -> Iterator[Case]:
    rng, small = np.random.default_rng(0), create_stationary_night().render_frame(0).small
    finder, before = BlobFinder(*small.shape[:2]), np.roll(small, 9, axis=1)
    yield Case(
        "blobs: 480 x 270 with ten moved moths", partial(finder.find_blobs, small, before, before, (1, 1, 1), 15)
    )
    yield Case(
        "live frame, 50 insects of which 10 move", sheet.create_crowd_workload(), sheet.CROWD_FRAME_COUNT, "frame"
    )
    for size in (10, 100):
        tables = rng.uniform(1, 2, (2, len(Features._fields), size)).astype(np.float32)
        yield Case(
            f"pair_costs: {size} x {size}", partial(compute_pair_costs, *tables, Weights(*[1.0] * len(Weights._fields)))
        )
        yield Case(f"assignment: {size} x {size}, random costs", partial(assign, rng.random((size, size))))
    yield Case("live frame, unchanged", station.create_frame_workload(), 30, "frame")
    yield Case("live frame, searched", station.create_frame_workload(station.HIGH_NOISE_SD), 30, "frame")
    yield Case("the paper's OpenCV chain on 4K", station.create_opencv_baseline(), 1, "frame")


def _record_swarm(camera: EventCamera, left: EventCamera) -> Events:
    rng = np.random.default_rng(0)
    return record(random_swarm(4, left, rng), camera, _SWARM_S, rng)


def _create_event_cases() -> Iterator[Case]:
    camera = EventCamera()
    right_camera, sensor = sample_right_camera(camera, np.random.default_rng(0)), camera.sensor
    left, right = _record_swarm(camera, camera), _record_swarm(right_camera, camera)
    per_event = partial(Case, units=len(left), unit="event")
    yield per_event("pixels: the simulator films four insects", partial(_record_swarm, camera, camera))
    evt3, evt2 = encode_evt3(left), _encode_evt2(left)
    yield per_event("evt3", lambda: StreamDecoder("EVT3", sensor).feed(evt3))
    yield per_event("evt2", lambda: StreamDecoder("EVT2", sensor).feed(evt2))
    starts_us = range(0, round(_SWARM_S * 1e6), BATCH_US)
    batches = np.split(left, np.searchsorted(left["t"], [*starts_us[1:], starts_us.stop]))[:-1]

    def cluster() -> list:
        return list(map(Clusterer(sensor).find_clusters, batches, starts_us))

    yield per_event("clusters", cluster)
    clustered = cluster()
    yield per_event("tracker", lambda: list(map(Tracker(sensor).update, clustered)))

    def track_flights(*right_events: Events) -> object:
        calibration = compute_calibration(camera, right_camera) if right_events else None
        pipeline = FlightPipeline(EventSettings(), sensor, trap="count", stream="", calibration=calibration)
        return pipeline.update(left, *right_events) + pipeline.finish()

    in_stereo = partial(track_flights, right)
    yield per_event("events to flights, one camera", track_flights)
    yield per_event("events to flights, stereo, with the rig's set-up", in_stereo)


def _encode_evt2(events: Events) -> bytes:
    x, y, p, t = (events[field].astype(np.int64) for field in "xypt")
    tick_indexes = np.flatnonzero(np.diff(t >> 6, prepend=-1))
    return (
        np.insert(p << 28 | (t & 63) << 22 | x << 11 | y, tick_indexes, 8 << 28 | t[tick_indexes] >> 6)
        .astype("<u4")
        .tobytes()
    )


def _create_point_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    along_m = np.sort(rng.random(20_000))
    xyz = np.outer(along_m, [1, 0.2, 0]) + rng.normal(0, 0.004, (len(along_m), 3))
    yield Case("velocity: a track of 1 m", partial(neighbourhood_velocity, xyz, along_m * 1e6), len(xyz), "event")
    yield Case("sampling: 4,096 of 20,000 points", partial(sample_farthest_points, xyz, 4096))
    yield Case("spacing: 40 neighbours of 5,000 points", partial(compute_mean_spacing, xyz[:5000], 40))
    cloud = rng.uniform(-0.6, 0.6, (4096, 3))
    balls = partial(query_balls, cloud, sample_farthest_points(cloud, 128), (0.2, 0.42), (4, 8))
    yield Case("grouping: 128 centres in 4,096 points, two radii", balls)


def _create_model_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    network = read_bundle(get_shipped_bundle_path("moths")).open_network()
    image = rng.integers(0, 256, network.input_shapes["image"], np.uint8)
    yield Case("moth network, one pass", partial(network, {"image": image}))
    box = create_stationary_night().get_truth(0)[0].box
    region = create_stationary_night().render_frame(0).crop(box)
    yield Case("a drawn moth's keyframe, classified", partial(MothClassifier().classify, region))
    frame = create_stationary_night().render_image(0)
    yield Case("detector, one full pass on a 4K frame", partial(InsectDetector().detect_frame, frame))
    bundle = read_bundle(get_shipped_bundle_path("flights"))
    inputs = build_blank_inputs(msgspec.convert(bundle.manifest.input, CloudSettings))
    yield Case("flight network, one pass", partial(bundle.open_network(), inputs))
    yield Case("a segment of 2,000 events to a name", segments.prepare_small_segment())
    yield Case("a segment of 10,000 events to a name", segments.prepare_dense_segment())
