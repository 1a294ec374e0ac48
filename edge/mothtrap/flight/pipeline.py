"""The flight pipeline, shared by replay, the station, the simulator and the benchmarks."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple
from uuid import NAMESPACE_URL, uuid5

import numpy as np
from msgspec.structs import replace

from mothtrap.config.events import EventSettings
from mothtrap.events.batching import Batch
from mothtrap.events.segment import Segment
from mothtrap.events.synchroniser import StereoSynchroniser
from mothtrap.flight.image_path import get_times_ms, select_fully_visible, smooth_path
from mothtrap.flight.statistics import EventStatistics
from mothtrap.flight.tracker import TrackManager
from mothtrap.flight.tracklet import Tracklet
from mothtrap.inference.tracker_model import TrackerModel, read_tracker_model
from mothtrap.kernels.clusters import SLICE_US
from mothtrap.kernels.events import Events, Sensor
from mothtrap.kernels.signals import Array
from mothtrap.records.flight import Flight
from mothtrap.records.visit import get_night_date

if TYPE_CHECKING:
    from mothtrap.events.calibration import Calibration
    from mothtrap.flight.body_length import BodyLength
    from mothtrap.flight.trajectory import Trajectory

_MAX_MIXED_START_US = 40_000  # earlier mixed samples may belong to the other object

type ClassifyFlight = Callable[[Flight, list[Segment]], Flight]
"""Takes a measured flight and its segments, best first, and returns the flight with its group."""


class TrackedFlight(NamedTuple):
    """A flight record with the data that it was measured from."""

    flight: Flight
    segments: list[Segment]
    """Up to three, in the order of `Segment.rank`."""
    path: Array
    """Rows of time in microseconds, x and y in pixels, and speed: m/s with stereo (NaN if unknown), else px/ms."""
    sizes: "BodyLength | None" = None

    @property
    def segment(self) -> Events | None:
        """The events of the best segment."""
        return self.segments[0].events if self.segments else None

    def add_wall_time(self, sensor_us: int, local_time: datetime) -> "TrackedFlight":
        """Return a copy with wall times, given that `sensor_us` corresponds to `local_time`."""
        start, end = (
            (local_time.astimezone(UTC) + timedelta(microseconds=t_us - sensor_us)).astimezone(local_time.tzinfo)
            for t_us in (self.flight.start_us, self.flight.end_us)
        )
        return self._replace(flight=replace(self.flight, night=get_night_date(start), start=start, end=end))


class FlightPipeline:
    """Finds flights in the events of one camera, or of a stereo pair on one clock.

    A flight is returned about a second after it ends, or after `max_pause_s` if it ends slowly. Its ID derives from
    `trap`, `stream`, and its first position and sensor time. `tracker_model` overrides that of `settings`.
    """

    def __init__(
        self,
        settings: EventSettings,
        sensor: Sensor,
        *,
        trap: str,
        stream: str,
        calibration: "Calibration | None" = None,
        classifier: ClassifyFlight | None = None,
        tracker_model: TrackerModel | None = None,
    ) -> None:
        self._rig = None
        if calibration:
            from mothtrap.flight.stereo import StereoRig

            self._rig = StereoRig(calibration, settings.min_depth_m)
        self._sensor, self._trap, self._stream, self._classifier = sensor, trap, stream, classifier
        tracker_model = tracker_model or read_tracker_model(settings.tracker_model)
        self._track_manager = TrackManager(sensor, self._rig, round(settings.max_pause_s * 1e6), tracker_model)
        self.synchroniser = StereoSynchroniser(settings.max_events_per_s, is_stereo=calibration is not None)

    @property
    def statistics(self) -> EventStatistics:
        """The counts of processed and dropped events."""
        left, right = self.synchroniser.left, self.synchroniser.right
        clusterer, tracker = self._track_manager.clusterer.kernel, self._track_manager.tracker.kernel
        return EventStatistics(
            event_count=left.event_count,
            shed_event_count=sum(stage.shed_event_count for stage in (left, right, clusterer, tracker)),
            hot_pixel_event_count=clusterer.dropped_event_count - clusterer.off_sensor_count,
            off_sensor_event_count=clusterer.off_sensor_count,
            truncated_track_count=self._track_manager.truncated_track_count,
            clock_jump_count=left.clock_jump_count,
            stray_event_count=left.stray_event_count + right.stray_event_count,
            time_step_us=left.max_time_step_us,
        )

    def update(self, left: Events, right: Events | None = None) -> list[TrackedFlight]:
        """Process a chunk of any size, and return finished flights. The arrays must not be modified afterwards."""
        return self._process_batches(self.synchroniser.add_events(left, right))

    def finish(self) -> list[TrackedFlight]:
        """End the stream, and return the remaining flights."""
        return self._process_batches(self.synchroniser.flush()) + [
            self._measure_flight(tracklet) for tracklet in self._track_manager.finish()
        ]

    def _process_batches(self, pairs: Iterator[tuple[Batch, Events]]) -> list[TrackedFlight]:
        return [
            self._measure_flight(tracklet)
            for batch, right in pairs
            for tracklet in self._track_manager.update(batch, right)
        ]

    def _measure_flight(self, tracklet: Tracklet) -> TrackedFlight:
        samples, wingbeat_hz = tracklet.isolated_samples, tracklet.estimate_wingbeat().hz
        path = smooth_path(samples, min(max(1500 / (wingbeat_hz or 1), 30), 60))
        speeds, speed_m_s, sizes = np.hypot(*path.slopes.T), None, None
        if self._rig:
            speeds = np.full(len(samples), np.nan)
            if trajectory := self._estimate_trajectory(tracklet, wingbeat_hz):
                from mothtrap.flight.body_length import estimate_body_length
                from mothtrap.flight.trajectory import compute_median_speed

                speed_m_s = compute_median_speed(trajectory)
                speeds = np.interp(
                    get_times_ms(samples),
                    trajectory.t_ms,
                    np.linalg.norm(trajectory.velocity_m_s, axis=1),
                    np.nan,
                    np.nan,
                )
                sizes = estimate_body_length(
                    np.concatenate([np.empty((0, 3)), *tracklet.extents]), trajectory, self._rig
                )
        rows = np.column_stack([samples["t"], path.values, speeds])
        for t_us, x, y in tracklet.occluded_ends:
            index = int(rows[:, 0].searchsorted(t_us))
            middle_us = t_us // SLICE_US * SLICE_US + SLICE_US // 2
            rows = np.insert(rows, index, (middle_us, x, y, rows[-1 if index else 0, 3]), axis=0)
        first = tracklet.samples[0]
        id_source = f"mothtrap/{self._trap}/{self._stream}/{first['t']}/{first['x']:.0f}/{first['y']:.0f}"
        flight = Flight(
            id=str(uuid5(NAMESPACE_URL, id_source)),
            trap=self._trap,
            start_us=min(int(rows[0, 0]), max(tracklet.start_us, int(samples["t"][0]) - _MAX_MIXED_START_US))
            - SLICE_US // 2,
            end_us=max(int(rows[-1, 0]), tracklet.end_us) + SLICE_US // 2,
            events=tracklet.event_count,
            wingbeat_hz=wingbeat_hz and round(wingbeat_hz, 2),
            speed_m_s=speed_m_s and round(speed_m_s, 3),
            size_mm=round(sizes.best_mm, 1) if sizes else None,
        )
        if self._classifier:
            flight = self._classifier(flight, tracklet.segments)
        return TrackedFlight(flight, tracklet.segments, rows, sizes)

    def _estimate_trajectory(self, tracklet: Tracklet, wingbeat_hz: float | None) -> "Trajectory | None":
        from mothtrap.flight.trajectory import estimate_trajectory

        assert self._rig
        disparities = np.concatenate([np.empty((0, 2)), *tracklet.disparities])
        return estimate_trajectory(
            select_fully_visible(tracklet.samples, self._sensor), disparities, self._rig, wingbeat_hz
        )
