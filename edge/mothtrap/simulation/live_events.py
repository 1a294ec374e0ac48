"""A simulated live event camera, which one insect crosses in each second of sensor time."""

from dataclasses import replace

import numpy as np

from mothtrap.events.calibration import Calibration
from mothtrap.kernels.clusters import BATCH_US
from mothtrap.kernels.events import Events, make_events
from mothtrap.simulation.event_camera import EventCamera, compute_calibration, sample_right_camera
from mothtrap.simulation.flights import record, sample_flier
from mothtrap.simulation.insects import sample_insect

_LEFT = EventCamera(kept=0.2, noise_hz=0.02)
_RIGHT = sample_right_camera(_LEFT, np.random.default_rng(0))
_GROUPS = ("moth", "honey bee", "moth", "bumble bee")


def get_simulated_calibration() -> Calibration:
    """Return the calibration of the simulated pair."""
    return compute_calibration(_LEFT, _RIGHT)


class SimulatedEventCamera:
    """A `LiveEventCamera` that never blocks."""

    sensor = _LEFT.sensor
    lost_packets = 0

    def __init__(self, is_right: bool = False) -> None:
        self._camera = _RIGHT if is_right else _LEFT
        self._now_us = 0
        self._events = make_events()

    def read(self) -> Events:
        """Return the next 100 ms of events."""
        second, offset_us = divmod(self._now_us, 1_000_000)
        if not offset_us:
            rng = np.random.default_rng(second)
            insect = replace(sample_insect(_GROUPS[second % len(_GROUPS)], rng), speed_m_s=rng.uniform(0.8, 1.5))
            flier = sample_flier(insect, _LEFT, rng, middle_s=0.25, max_duration_s=0.4, depth_m=(0.8, 1.3))
            self._events = record([flier], self._camera, 1.0, rng)
            self._events["t"] += self._now_us
        start, stop = np.searchsorted(self._events["t"], [self._now_us, self._now_us + BATCH_US])
        self._now_us += BATCH_US
        return self._events[start:stop]

    def close(self) -> None:
        """Do nothing: there is no device."""
        pass
