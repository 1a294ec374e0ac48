"""The `ModelTask` for flights. An example is one segment."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.random import Generator

from mothlab.datasets import paper_flights as paper
from mothlab.datasets.examples import Example
from mothlab.datasets.flight_segments import MetadataIndex, read_segments
from mothlab.datasets.flight_tracks import find_tracks, resolve_label
from mothlab.networks.recipe import Recipe
from mothlab.training.model_task import Architecture
from mothtrap.errors import InputError
from mothtrap.inference.heads import Floats
from mothtrap.inference.interpreter import Embedder, Inputs
from mothtrap.inference.point_clouds import (
    AbstractionLevel,
    CloudSettings,
    FlightMeasurements,
    build_blank_inputs,
    build_cloud,
    build_network_inputs,
    normalise_cloud,
    sample_cloud,
)
from mothtrap.inference.taxonomy import Label
from mothtrap.kernels.points import PointCloud

_PAPER = {
    "steady": False,
    "least_events": 2048,
    "first": AbstractionLevel(512, (0.1, 0.2, 0.4), (16, 32, 128)),
    "second": AbstractionLevel(128, (0.2, 0.4, 0.8), (32, 64, 128)),
}
_PAPER_SLIM = {
    "steady": False,
    "first": AbstractionLevel(128, (0.05, 0.15), (16, 32)),
    "second": AbstractionLevel(24, (0.2, 0.5), (8, 16)),
}
_CLOUD_CACHE_SIZE = 40_000  # at most 2.2 GB


class FlightTask:
    """Reads, augments and embeds flight segments. `settings` are the stored fields of `CloudSettings`."""

    architectures: Mapping[str, Architecture] = {
        "slim": Architecture(),
        "paper": Architecture(_PAPER),
        "paper-slim": Architecture(_PAPER_SLIM),
    }

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._config = msgspec.convert(msgspec.to_builtins(settings), CloudSettings)
        self.settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self._config))
        self.is_simulated = False
        self._metadata_index = MetadataIndex()
        self._load_cached = lru_cache(_CLOUD_CACHE_SIZE)(self._load_cloud)

    def read_examples(
        self, source: Path, known_labels: Sequence[Label] = (), *, skip_unlabelled: bool = False
    ) -> list[Example]:
        """Read the labelled segments in `source`. Raise `InputError` if there are none."""
        if not source.exists():
            raise InputError(f"{source} does not exist.")
        split = paper.find_split(source)
        examples = (
            self._read_fragments(split, known_labels)
            if split
            else self._read_tracks(source, known_labels, skip_unlabelled)
        )
        if not examples:
            raise InputError(
                f"{source} holds no labelled flights with {self._config.min_event_count} events in 100 ms. Give a CSV "
                "file with the columns file and species, a directory per group, or the paper's data set."
            )
        return examples

    def _read_fragments(self, split: Path, known_labels: Sequence[Label]) -> list[Example]:
        listed = paper.list_fragments(split)
        self.is_simulated = False
        return [
            Example(path, resolve_label(name, known_labels), track, is_test=test) for path, name, track, test in listed
        ]

    def _read_tracks(self, source: Path, known_labels: Sequence[Label], skip_unlabelled: bool) -> list[Example]:
        tracks = find_tracks(source, self._metadata_index, skip_unlabelled)
        labels = {name: resolve_label(name, known_labels) for name in {track.name for track in tracks}}
        self.is_simulated = any(
            (metadata := self._metadata_index.find_metadata(path)) and metadata.is_simulated for path, *_ in tracks
        )
        return [
            Example(path, labels[name], f"{labels[name].name}/{individual}", part)
            for path, name, individual in tracks
            for part in range(self._count_usable_segments(path))
        ]

    def _count_usable_segments(self, path: Path) -> int:
        if paper.is_fragment(path):
            return 1
        return sum(len(segment) >= self._config.min_event_count for segment in read_segments(path))

    def create_synthetic_examples(self, real_examples: Sequence[Example]) -> list[Example]:
        """Return no examples: `mothlab simulate` writes synthetic flights to disk."""
        return []

    def build_recipe(self, architecture: str, hyperparameters: Mapping[str, Any]) -> Recipe:
        """Build an untrained PointNet++. This imports TensorFlow."""
        from mothlab.networks import pointnet as networks

        return networks.build_recipe(architecture, build_blank_inputs(self._config))

    def prepare_cloud(self, example: Example) -> tuple[PointCloud, FlightMeasurements]:
        """Return the example's cloud, preprocessed as on the trap, and its measurements."""
        return self._load_cached(example.path, example.part)

    def _load_cloud(self, path: Path, part: int) -> tuple[PointCloud, FlightMeasurements]:
        if paper.is_fragment(path):
            return normalise_cloud(
                sample_cloud(paper.read_fragment(path), self._config), self._config, None
            ), FlightMeasurements()
        if len(events := read_segments(path)[part]) < self._config.min_event_count:
            raise InputError(f"{path} has under {self._config.min_event_count} events in 100 ms.")
        measurements = self._metadata_index.get_measurements(path) if self._config.stabilise else FlightMeasurements()
        return build_cloud(events, self._config, measurements.wingbeat_hz), measurements

    def augment_example(self, example: Example, rng: Generator, progress: float = 1.0) -> Inputs:
        """Return one randomly augmented network input."""
        cloud, measurements = self.prepare_cloud(example)
        if self._config.stabilise:
            return build_network_inputs(
                _augment_cloud(cloud, rng), _augment_measurements(measurements, rng), self._config
            )
        cloud = cloud.take(rng.permutation(len(cloud.xyz)))
        stretch = rng.uniform(0.8, 1.25) * np.array([rng.choice([-1, 1]), 1, 1])
        return build_network_inputs(
            cloud._replace(xyz=cloud.xyz * stretch.astype(np.float32)), measurements, self._config
        )

    def embed_example(self, network: Embedder, example: Example) -> Floats:
        """Return the example's embedding, as one row."""
        return network(build_network_inputs(*self.prepare_cloud(example), self._config))[np.newaxis]

    def embed_augmented_example(self, network: Embedder, example: Example, rng: Generator) -> Floats:
        """Return the embedding of one augmented input, as one row."""
        return network(self.augment_example(example, rng))[np.newaxis]


def _augment_cloud(cloud: PointCloud, rng: Generator) -> PointCloud:
    """Subsample, mirror and rotate `cloud`, and occasionally shuffle or invert its polarities."""
    thinning, mirroring, rotation, polarity_noise = rng.random(4)
    size = len(cloud.xyz)
    kept_count = max(round(size * 0.1 ** max(2.5 * thinning - 1.5, 0.04)), min(size, 150))
    cloud = cloud.take((rng.integers(size) + np.arange(kept_count)) % size)
    angle, (along, across) = rng.normal(0, 0.1 if rotation < 0.92 else 1.5), rng.lognormal(0, 0.035, 2)
    across *= -1 if mirroring < 0.5 else 1
    cos, sin = np.cos(angle), np.sin(angle)
    transform = np.array([[along * cos, along * sin, 0], [-across * sin, across * cos, 0], [0, 0, 1]], np.float32)
    polarity = rng.permutation(cloud.polarity) if polarity_noise < 0.04 else cloud.polarity
    return PointCloud(
        cloud.xyz @ transform,
        -polarity if polarity_noise > 0.95 else polarity,
        cloud.path_length * rng.lognormal(0, 0.15),
    )


def _augment_measurements(measurements: FlightMeasurements, rng: Generator) -> FlightMeasurements:
    """Add log-normal noise to each measurement, and occasionally drop it."""
    factors = rng.lognormal(0, (0.012, 0.4, 0.15)) * (rng.random(3) > (0.01, 0.15, 0.15))
    return FlightMeasurements(
        *(value * factor or None if value else None for value, factor in zip(measurements, factors, strict=True))
    )


def create_task(settings: Mapping[str, Any], sheets: Sequence[Path]) -> FlightTask:
    """Return a `FlightTask`. Raise `InputError` for options that apply only to moths."""
    if sheets or "size_px" in settings:
        raise InputError("--sheet and --size-px are for moths, not flights.")
    return FlightTask(settings)


def load_paper_cloud(example: Example) -> PointCloud:
    """Return the example's cloud with the paper's preprocessing, whatever its event count."""
    return FlightTask({"steady": False, "least_events": 1}).prepare_cloud(example)[0]
