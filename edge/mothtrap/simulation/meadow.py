"""Simulated swarms."""

import numpy as np

from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import Flier, sample_flier
from mothtrap.simulation.insects import GROUPS, sample_insect


def random_swarm(count: int, camera: EventCamera, rng: np.random.Generator, tilt_deg: float = 0.0) -> list[Flier]:
    """Return `count` insects that cycle through the groups. All are in view at 0.6 s, and gone by 1.2 s."""
    groups = np.resize(rng.permutation(list(GROUPS)), count)
    return [
        sample_flier(
            sample_insect(str(group), rng),
            camera,
            rng,
            middle_s=0.6,
            max_duration_s=rng.uniform(0.5, 1.15),
            tilt_deg=tilt_deg,
        )
        for group in groups
    ]
