"""Builds tracklets from event batches, links those of one object, and releases the finished tracks of insects."""

from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from mothtrap.errors import InputError
from mothtrap.events.batching import Batch
from mothtrap.flight.clustering import AdaptiveClusterer
from mothtrap.flight.flicker import FlickerMonitor
from mothtrap.flight.image_path import get_positions_px
from mothtrap.flight.overlaps import extrapolate_occluded_ends, is_wing_of
from mothtrap.flight.track_features import TRACK_FEATURES, compute_track_features
from mothtrap.flight.track_filter import MIN_SAMPLES, TrackClass, classify_track
from mothtrap.flight.tracklet import Tracklet
from mothtrap.flight.tracklet_linking import (
    LINK_FEATURES,
    MAX_GAP_US,
    Candidate,
    compute_link_costs,
    compute_pause_cost,
    create_candidate,
)
from mothtrap.flight.wingbeat import Wingbeat, measure_wingbeat
from mothtrap.inference.tracker_model import Floats, TrackerModel
from mothtrap.kernels.assignment import match
from mothtrap.kernels.clusters import BATCH_US
from mothtrap.kernels.events import Events, Sensor
from mothtrap.kernels.tracker import TrackChunk, Tracker

if TYPE_CHECKING:
    from mothtrap.flight.stereo import StereoRig

_MIN_LINKED_SAMPLES = 4
_CONFIRMED_SAMPLES = 40  # before linking, so that the wingbeat can be compared
_FIRST_REVIEW, _REVIEW_INTERVAL = 20, 160  # in samples
_LINKING_DELAY_US = 4 * BATCH_US
_MAX_ENDED, _MAX_RELEASED, _MAX_BUFFERED_POINTS = 256, 24, 3_000_000


@dataclass
class _ActiveTrack:
    tracklet: Tracklet
    is_awaiting_link: bool = True
    next_review: float = _FIRST_REVIEW
    """The sample count at which to test whether the track is clutter."""


class TrackManager:
    """Turns event batches into finished insect tracks. Raises `InputError` if `model` expects other features."""

    def __init__(self, sensor: Sensor, rig: "StereoRig | None", max_pause_us: int, model: TrackerModel) -> None:
        if [tuple(network.feature_names) for network in model] != [TRACK_FEATURES, LINK_FEATURES]:
            raise InputError("tracker_model was fitted by another version of mothtrap. Run mothlab fit-tracker again.")
        self.clusterer, self.tracker, self.truncated_track_count = AdaptiveClusterer(sensor), Tracker(sensor), 0
        self._sensor, self._rig, self._max_pause_us, self._model = sensor, rig, max_pause_us, model
        self._right_clusterer = AdaptiveClusterer(sensor) if rig else None
        self._flicker, self._time_step_us = FlickerMonitor(), 1
        self._active: dict[int, _ActiveTrack] = {}
        self._ended: list[Candidate] = []
        self._released: list[Tracklet] = []
        self._now_us: int | None = None

    def update(self, batch: Batch, right: Events) -> list[Tracklet]:
        """Process one batch, and return the insect tracks that are final."""
        insects = []
        if self._now_us is not None and batch.start_us < self._now_us:
            insects = self.finish()
        elif self._now_us is not None and batch.start_us > self._now_us:
            self._end_all_tracks()
        self._now_us = batch.start_us + BATCH_US
        chunks = self.tracker.update(self.clusterer.find_clusters(batch.events, batch.start_us))
        self._flicker.add_histogram(self.clusterer.kernel.background.copy())
        if chunks:
            self._time_step_us = batch.time_step_us
        disparities = {}
        if self._rig and self._right_clusterer:
            disparities = self._rig.match_tracks(chunks, self._right_clusterer.find_clusters(right, batch.start_us))
        for track_id, chunk in chunks.items():
            if track_id not in self._active:
                self._active[track_id] = _ActiveTrack(Tracklet(self._sensor, self._rig, self._measure_wingbeat))
            tracklet = self._active[track_id].tracklet
            was_truncated = tracklet.is_truncated
            tracklet.append_chunk(chunk, disparities.get(track_id))
            self.truncated_track_count += tracklet.is_truncated and not was_truncated
        self._link_and_end_tracks()
        self._remove_clutter_tracks()
        tracklets = self._list_tracklets()
        while sum(tracklet.buffered_point_count for tracklet in tracklets) > _MAX_BUFFERED_POINTS:
            max(tracklets, key=lambda tracklet: tracklet.buffered_point_count).reduce_events()
        return insects + self._release_tracks(self._now_us)

    def finish(self) -> list[Tracklet]:
        """End all tracks, and return those of insects."""
        self._end_all_tracks()
        insects, self._released = self._release_tracks(inf), []
        return insects

    def classify_tracklet(self, tracklet: Tracklet, features: tuple[float, ...]) -> TrackClass:
        """Apply the track filter. Training overrides this with the ground truth."""
        return classify_track(self._model.track_filter, features)

    def compute_link_costs(self, ends: list[Candidate], starts: list[Candidate]) -> Floats:
        """Apply the link model. Training overrides this with the ground truth."""
        return compute_link_costs(self._model.link_model, ends, starts)

    def _measure_wingbeat(self, chunk: TrackChunk) -> Wingbeat:
        return measure_wingbeat(chunk, self._flicker.measure_frequency(), self._time_step_us)

    def _classify(self, tracklet: Tracklet, is_active: bool) -> TrackClass:
        if len(tracklet.isolated_samples) < MIN_SAMPLES:
            return TrackClass.OTHER
        if not is_active:
            tracklet.reduce_events()
        features = compute_track_features(tracklet, self._sensor, self.clusterer, self._time_step_us, is_active)
        return self.classify_tracklet(tracklet, features)

    def _list_tracklets(self) -> list[Tracklet]:
        return [end.tracklet for end in self._ended] + [track.tracklet for track in self._active.values()]

    def _end_all_tracks(self) -> None:
        for track_id in self.tracker.active_ids:
            self.tracker.kernel.terminate_track(track_id)
        self.tracker.active_ids = set()
        self._link_and_end_tracks()

    def _link_and_end_tracks(self) -> None:
        """Link in time order, so that a short tracklet has its predecessor before it is offered as one."""
        while True:
            first_end_us = inf
            for track_id in [track_id for track_id in self._active if track_id not in self.tracker.active_ids]:
                if (track := self._active[track_id]).is_awaiting_link:
                    first_end_us = min(first_end_us, track.tracklet.end_us)
                else:
                    self._end_tracklet(self._active.pop(track_id).tracklet)
            ready = [
                track
                for track_id, track in self._active.items()
                if track.is_awaiting_link
                and (track_id not in self.tracker.active_ids or _is_confirmed(track.tracklet))
                and (track.tracklet.start_us <= first_end_us - 20_000 or track.tracklet.end_us == first_end_us)
            ]
            if not ready:
                return
            for track in ready:
                track.is_awaiting_link = False
            self._link_tracklets([track.tracklet for track in ready])

    def _link_tracklets(self, tracklets: list[Tracklet]) -> None:
        starts = [
            create_candidate(tracklet, False, self._sensor)
            for tracklet in tracklets
            if self._ended and len(tracklet.isolated_samples) >= _MIN_LINKED_SAMPLES
        ]
        if not starts:
            return
        costs = self.compute_link_costs(self._ended, starts)
        for row, end in enumerate(self._ended):
            if end.is_slow and self.clusterer.compute_clutter_fraction(end.tracklet.samples) < 0.5:
                costs[row] = np.minimum(costs[row], [compute_pause_cost(end, s, self._max_pause_us) for s in starts])
        rows, columns = match(costs, 0)
        for row, column in zip(rows[::-1].tolist(), columns[::-1].tolist(), strict=True):
            starts[column].tracklet.prepend_tracklet(self._ended.pop(row).tracklet, starts[column].endpoint.t_us)

    def _end_tracklet(self, tracklet: Tracklet) -> None:
        if len(samples := tracklet.isolated_samples) >= _MIN_LINKED_SAMPLES:
            tracklet.end_us = tracklet.end_us if tracklet.is_truncated else int(samples["t"][-1])
            self._ended.append(create_candidate(tracklet, True, self._sensor))

    def _release_tracks(self, now_us: float) -> list[Tracklet]:
        expired, waiting = [], []
        for index, end in enumerate(self._ended):
            timeout_us = max(MAX_GAP_US, self._max_pause_us * end.is_slow) + _LINKING_DELAY_US
            if now_us > end.tracklet.end_us + timeout_us or index < len(self._ended) - _MAX_ENDED:
                expired.append(end.tracklet)
            else:
                waiting.append(end)
        self._ended = waiting
        insects = [tracklet for tracklet in expired if self._classify(tracklet, False) == TrackClass.INSECT]
        return self._resolve_overlaps(insects, expired) if insects else []

    def _resolve_overlaps(self, insects: list[Tracklet], expired: list[Tracklet]) -> list[Tracklet]:
        first_us = min(tracklet.start_us for tracklet in insects) - MAX_GAP_US
        self._released = [tracklet for tracklet in self._released if tracklet.end_us > first_us]
        others, flights = self._list_tracklets() + self._released, list[Tracklet]()
        for tracklet in sorted(insects, key=lambda tracklet: -tracklet.event_count):
            if whole := next((other for other in flights + others if is_wing_of(tracklet, other)), None):
                whole.event_count += tracklet.event_count
            else:
                flights.append(tracklet)
        for tracklet in flights:
            extrapolate_occluded_ends(tracklet, expired + others, self._sensor)
        self._released = (self._released + flights)[-_MAX_RELEASED:]
        return flights

    def _remove_clutter_tracks(self) -> None:
        """Stop tracking a lamp or a plant and ignore its events, so that insects in front of it are detected."""
        for track_id, track in list(self._active.items()):
            tracklet, sample_count = track.tracklet, track.tracklet.sample_count
            if sample_count < track.next_review or not tracklet.buffered_point_count:
                continue
            track.next_review = sample_count + min(sample_count, _REVIEW_INTERVAL)
            if sample_count < _REVIEW_INTERVAL and not _is_stationary(tracklet):
                continue
            track_class = self._classify(tracklet, True)
            if track_class == TrackClass.INSECT and sample_count >= _REVIEW_INTERVAL:
                track.next_review = inf
            elif track_class in (TrackClass.VEGETATION, TrackClass.FLICKER):
                self.clusterer.add_clutter(tracklet.merge_buffer().points)
                self.tracker.kernel.terminate_track(track_id)
                del self._active[track_id]


def _is_confirmed(tracklet: Tracklet) -> bool:
    return tracklet.sample_count >= _CONFIRMED_SAMPLES and len(tracklet.isolated_samples) >= _CONFIRMED_SAMPLES


def _is_stationary(tracklet: Tracklet) -> bool:
    x, y = get_positions_px(tracklet.samples).T.tolist()
    return float(max(max(x) - min(x), max(y) - min(y))) < 10 + 2 * tracklet.size_px
