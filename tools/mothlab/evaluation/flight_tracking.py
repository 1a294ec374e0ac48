"""Scores flights against simulated ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mothlab.evaluation.tracking import TrackingScore, score_tracks
from mothtrap.config.events import EventSettings
from mothtrap.flight.pipeline import FlightPipeline, TrackedFlight
from mothtrap.inference.tracker_model import TrackerModel
from mothtrap.kernels.events import Events, Sensor
from mothtrap.kernels.signals import Array
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import PATH_STEP_S, Flier


@dataclass(frozen=True)
class TrueFlight:
    """An insect while its centre is inside the left camera's image."""

    group: str
    t_us: Array
    position_px: Array
    radius_px: Array
    wingbeat_hz: float
    speed_m_s: float
    body_mm: float


type FlightScore = TrackingScore[TrueFlight, TrackedFlight]


def create_true_flight(flier: Flier, camera: EventCamera) -> TrueFlight:
    """Project `flier` into `camera`."""
    insect, position_px = flier.insect, camera.project(flier.path_mm)[0]
    in_view = ((position_px >= 0) & (position_px < camera.sensor)).all(axis=1)
    radius_px = 5 + insect.body_mm * max(0.7, insect.wing_length) * camera.focal_px / flier.path_mm[in_view, 2]
    speed_m_s = float(np.linalg.norm(np.diff(flier.path_mm, axis=0), axis=1).mean() / PATH_STEP_S / 1000)
    t_us = flier.times_s[in_view] * 1e6
    return TrueFlight(
        insect.group, t_us, position_px[in_view], radius_px, insect.wingbeat_hz, speed_m_s, insect.body_mm
    )


def score_flights(fliers: Sequence[Flier], camera: EventCamera, flights: Sequence[TrackedFlight]) -> FlightScore:
    """Match `flights` to `fliers`. A match coincides for 80% of the insect's time in view and of the flight's."""
    truths = [create_true_flight(flier, camera) for flier in fliers]
    overlaps = {
        (row, column): _compute_overlap(truth, tracked)
        for row, truth in enumerate(truths)
        for column, tracked in enumerate(flights)
    }
    return score_tracks(truths, flights, overlaps)


def count_flights(events: Events, sensor: Sensor, model: TrackerModel | None = None) -> int:
    """Return the number of flights in `events`, with `model` or else the shipped tracker model."""
    pipeline = FlightPipeline(EventSettings(), sensor, trap="", stream="", tracker_model=model)
    return len(pipeline.update(events) + pipeline.finish())


def _compute_overlap(truth: TrueFlight, tracked: TrackedFlight) -> float:
    t_us, x, y, _ = tracked.path.T
    flight, duration_us = tracked.flight, np.ptp(truth.t_us)
    error_px = np.hypot(*(truth.position_px - np.column_stack([np.interp(truth.t_us, t_us, z) for z in (x, y)])).T)
    is_match = (error_px < truth.radius_px) & (truth.t_us >= flight.start_us) & (truth.t_us <= flight.end_us)
    # Part of the insect is visible while its centre is just outside the image.
    path_length_px = np.hypot(*np.diff(truth.position_px, axis=0).T).sum() + 1e-9
    margin_us = min(2 * truth.radius_px.mean() / path_length_px, 0.2) * duration_us
    return float(is_match.mean() * min(1, duration_us / max(flight.end_us - flight.start_us - margin_us, 1)))
