"""Simulated evaluation flights, with seeds and cameras that training never uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mothlab.datasets.event_cameras import create_scatter_camera, sample_camera
from mothlab.datasets.simulated_flights import simulate_flight
from mothtrap.flight.pipeline import TrackedFlight
from mothtrap.inference.flight_classifier import FlightClassifier
from mothtrap.kernels.events import Sensor
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.insects import GROUPS, sample_insect

SEED = 20_250  # training uses 0
CONDITIONS = ("default", "stereo", "sparse", "scattered", "out-of-range camera")

_WINGBEAT_COUNT = 8


class Trial(NamedTuple):
    """A simulated flight's true group and the pipeline's result."""

    group: str
    tracked: TrackedFlight

    @property
    def is_correct(self) -> bool:
        """Whether the predicted group is the true one."""
        return self.tracked.flight.group == self.group


def run_trials(
    groups: Sequence[str],
    count_per_group: int,
    seed: int,
    classifier: FlightClassifier | None,
    condition: str = "default",
) -> list[Trial]:
    """Simulate `count_per_group` flights of each group under one of `CONDITIONS`. Return those that were tracked."""
    trials = []
    for group in groups:
        for index in range(count_per_group):
            rng = np.random.default_rng([seed, list(GROUPS).index(group), index, CONDITIONS.index(condition)])
            camera = sample_camera(rng)
            camera = replace(camera, kept=camera.kept / 10) if condition == "sparse" else camera
            camera = create_scatter_camera(camera, rng) if condition == "scattered" else camera
            camera = _sample_out_of_range_camera(camera, rng) if condition == "out-of-range camera" else camera
            insect = sample_insect(group, rng)
            if tracked := simulate_flight(
                insect,
                camera,
                rng,
                wingbeat_count=_WINGBEAT_COUNT,
                is_stereo=condition == "stereo",
                classifier=classifier,
            ):
                trials.append(Trial(group, tracked))
    return trials


def _sample_out_of_range_camera(camera: EventCamera, rng: np.random.Generator) -> EventCamera:
    """Each of these settings lies beyond the range that training drew it from."""
    return replace(
        camera,
        sensor=Sensor(640, 480),
        focal_px=rng.uniform(700, 1000),
        threshold=rng.uniform(0.35, 0.45),
        threshold_spread=rng.uniform(0.2, 0.3),
        refractory_us=rng.uniform(500, 800),
        blur_px=rng.uniform(0.6, 1),
        noise_hz=rng.uniform(0.5, 1),
    )
