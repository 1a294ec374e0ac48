"""Fits the flight tracker's link model and track filter to tracks whose true source is known."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, override

import numpy as np
from numpy.random import Generator
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from mothlab.datasets.tracker_scenes import Scene, SceneObject, compose_hover_scene, compose_scene
from mothtrap.config.events import EventSettings
from mothtrap.errors import InputError
from mothtrap.events.batching import Batcher
from mothtrap.flight.track_features import TRACK_FEATURES
from mothtrap.flight.track_filter import TrackClass
from mothtrap.flight.tracker import TrackManager
from mothtrap.flight.tracklet import Tracklet
from mothtrap.flight.tracklet_linking import LINK_FEATURES, Candidate, compare_wingbeats, compute_link_features
from mothtrap.inference.tracker_model import Floats, Perceptron, TrackerModel
from mothtrap.io.progress import track_progress
from mothtrap.kernels.clusters import SLICE_US, Rows
from mothtrap.kernels.events import Events, Sensor, make_events

_BACKGROUND = -1
_ENDPOINT_SAMPLES = 8
_NEAR_LOG_DISTANCE2 = 6.0  # pairs beyond it are easy negatives, and are subsampled
_MAX_EXAMPLES_PER_CLASS = 25  # per scene, so that a busy recording does not dominate


class Example(NamedTuple):
    """One feature vector, its class, and the real recording in its scene."""

    features: tuple[float, ...]
    label: int
    recording: str


class _LabellingManager(TrackManager):
    """Tracks a scene with its ground truth in place of the track filter, and of a missing link model."""

    def __init__(self, scene: Scene, link_model: Perceptron | None, rng: Generator) -> None:
        unused = [np.empty(0, np.float32)] * 5
        placeholders = [Perceptron(np.array(names), *unused) for names in (TRACK_FEATURES, LINK_FEATURES)]
        model = TrackerModel(placeholders[0], link_model or placeholders[1])
        super().__init__(scene.sensor, None, round(EventSettings().max_pause_s * 1e6), model)
        self.examples: list[Example] = []
        self._scene, self._rng, self._labels_links = scene, rng, link_model is None
        self._fliers = [flier for flier in scene.fliers if len(flier.events) > 1]
        self._rates = [len(flier.events) * SLICE_US / (np.ptp(flier.events["t"]) + 1) for flier in self._fliers]

    def _find_owner(self, samples: Rows) -> tuple[int, float]:
        """Return the flier that explains most `samples` by position and event rate, and the fraction on it."""
        owner, best_fraction, best_error = _BACKGROUND, 0.0, np.inf
        for index, (flier, rate) in enumerate(zip(self._fliers, self._rates, strict=True)):
            t_us, *columns = flier.path.T
            x, y, radius = (np.interp(samples["t"], t_us, column) for column in columns)
            distance = np.hypot(samples["x"] - x, samples["y"] - y) / radius
            distance[(samples["t"] < t_us[0] - 2 * SLICE_US) | (samples["t"] > t_us[-1] + 2 * SLICE_US)] = np.inf
            fraction = float(np.mean(distance < 1))
            error = np.minimum(distance, 2).mean() + 0.2 * abs(np.log(samples["events"].mean() / rate))
            if fraction > 0.3 and error < best_error:
                owner, best_fraction, best_error = index, fraction, error
        return owner, best_fraction

    @override
    def classify_tracklet(self, tracklet: Tracklet, features: tuple[float, ...]) -> TrackClass:
        samples, label = tracklet.isolated_samples, self._scene.background_class
        owner, fraction = self._find_owner(samples)
        if owner != _BACKGROUND:
            if fraction < 0.7:
                return TrackClass.OTHER
            is_fragment = samples["events"].mean() < 0.15 * self._rates[owner]
            label = TrackClass.OTHER if is_fragment else self._fliers[owner].track_class
        if not self._labels_links:
            self.examples.append(Example(features, label, self._scene.recording))
        # The fitted filter does not remove clutter at its first review, so longer clutter tracks are needed too.
        return label if self._rng.random() < 0.5 else TrackClass.OTHER

    @override
    def compute_link_costs(self, ends: list[Candidate], starts: list[Candidate]) -> Floats:
        if not self._labels_links:
            return super().compute_link_costs(ends, starts)
        features, is_allowed = compute_link_features(ends, starts)
        is_allowed &= (features[..., 0] < _NEAR_LOG_DISTANCE2) | (self._rng.random(is_allowed.shape) < 0.2)
        end_owners = {
            row: self._find_owner(ends[row].tracklet.isolated_samples[-_ENDPOINT_SAMPLES:])[0]
            for row in np.flatnonzero(is_allowed.any(axis=1)).tolist()
        }
        start_owners = [self._find_owner(start.tracklet.isolated_samples[:_ENDPOINT_SAMPLES])[0] for start in starts]
        costs = np.full(is_allowed.shape, np.inf, np.float32)
        for row, column in np.argwhere(is_allowed).tolist():
            pair, is_same = features[row, column], end_owners[row] == start_owners[column]
            if is_same and end_owners[row] == _BACKGROUND:
                continue
            if is_same:
                costs[row, column] = pair[0] - 100
            self.examples.append(Example(tuple(pair.tolist()), is_same, self._scene.recording))
            if pair[0] < _NEAR_LOG_DISTANCE2:
                pair[-2:] = compare_wingbeats(ends[row].tracklet, starts[column].tracklet)
                self.examples.append(Example(tuple(pair.tolist()), is_same, self._scene.recording))
        return costs


def collect_training_set(
    objects: Mapping[str, Sequence[SceneObject]],
    recordings: Mapping[str, tuple[Events, Sensor]],
    link_model: Perceptron | None,
    scene_count: int,
    seed: int,
) -> list[Example]:
    """Track random scenes. Return their candidate links if `link_model` is None, and otherwise their tracks."""
    examples = []
    for index in track_progress(range(scene_count), "Tracking scenes"):
        rng = np.random.default_rng([seed, link_model is not None, index])
        examples += _collect_examples(compose_scene(objects, recordings, rng), link_model, rng)
    return examples + (_collect_hover_examples(link_model, scene_count // 10, seed) if link_model else [])


def _collect_hover_examples(link_model: Perceptron, scene_count: int, seed: int) -> list[Example]:
    rngs = (np.random.default_rng([seed, 2, index]) for index in range(scene_count))
    return [example for rng in rngs for example in _collect_examples(compose_hover_scene(rng), link_model, rng)]


def _collect_examples(scene: Scene, link_model: Perceptron | None, rng: Generator) -> list[Example]:
    manager, batcher = _LabellingManager(scene, link_model, rng), Batcher(EventSettings().max_events_per_s)
    for batch in [*batcher.add_events(scene.events), *batcher.flush()]:
        manager.update(batch, make_events())
    manager.finish()
    if link_model is None:
        return manager.examples
    shuffled = [manager.examples[index] for index in rng.permutation(len(manager.examples))]
    return [e for label in TrackClass for e in [e for e in shuffled if e.label == label][:_MAX_EXAMPLES_PER_CLASS]]


def fit_link_model(examples: Iterable[Example]) -> Perceptron:
    """Fit the log odds that two tracklet ends belong to one insect."""
    return _fit_perceptron(list(examples), LINK_FEATURES, class_count=2, hidden_size=12)


def fit_track_filter(examples: Iterable[Example]) -> Perceptron:
    """Fit the probabilities of `TrackClass`."""
    return _fit_perceptron(list(examples), TRACK_FEATURES, class_count=len(TrackClass), hidden_size=40)


def _fit_perceptron(examples: list[Example], names: tuple[str, ...], class_count: int, hidden_size: int) -> Perceptron:
    """Average the logits of three networks, which is one network with their hidden layers side by side."""
    features, labels = np.array([e.features for e in examples], np.float32), np.array([e.label for e in examples])
    if len(np.unique(labels)) != class_count:
        raise InputError("The scenes do not contain every class. Increase --scenes.")
    limits = np.quantile(features, [0.001, 0.999], axis=0).astype(np.float32)
    features = features.clip(*limits)
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 1e-6
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        networks = [
            MLPClassifier(hidden_size, alpha=0.03, learning_rate_init=0.003, max_iter=60, random_state=seed).fit(
                (features - mean) / deviation, labels
            )
            for seed in range(3)
        ]
    hidden_weights = np.hstack([network.coefs_[0] for network in networks]) / deviation[:, None]
    hidden_bias = np.hstack([network.intercepts_[0] for network in networks]) - mean @ hidden_weights
    output_weights = np.vstack([network.coefs_[1] for network in networks]) / len(networks)
    output_bias = np.mean([network.intercepts_[1] for network in networks], axis=0)
    return Perceptron(np.array(names), limits, hidden_weights, hidden_bias, output_weights, output_bias)
