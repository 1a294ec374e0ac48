"""Classification of a flight from its densest segments and its measurements."""

import msgspec
import numpy as np
from msgspec.structs import replace

from mothtrap.config.model import ModelSettings
from mothtrap.errors import InputError
from mothtrap.events.segment import Segment
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.identification import Identification, TaxonResolver
from mothtrap.inference.point_clouds import (
    CloudSettings,
    FlightMeasurements,
    build_blank_inputs,
    build_cloud,
    build_network_inputs,
)
from mothtrap.inference.wingbeat_ranges import is_wingbeat_plausible
from mothtrap.records.flight import Flight

_MAX_NON_INSECT_PROBABILITY = 0.3  # for an untrusted model, which confuses bats with butterflies


class FlightClassifier:
    """The classifier of a `FlightPipeline`. Not thread-safe.

    A model that has seen only simulation reports its prediction as `best_group` and leaves `group` unknown, unless
    `settings.trust_simulated_model` is set.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self._bundle = read_bundle(settings.flight_bundle or get_shipped_bundle_path("flights"), "flights")
        manifest = self._bundle.manifest
        self.name = self._bundle.version
        self._settings = msgspec.convert(manifest.input, CloudSettings)
        self._resolver = TaxonResolver(manifest.labels, manifest.calibration)
        self._checks_wingbeat = settings.check_wingbeat and manifest.trained_on_simulation
        self._has_seen_insects = not manifest.trained_on_simulation or manifest.taught_on_real_data
        self._reports_group = self._has_seen_insects or settings.trust_simulated_model
        self._groups = [label.name for label in manifest.labels if label.role == "insect"]
        self.network = self._bundle.open_network()
        if self.network.input_shapes != {
            name: values.shape for name, values in build_blank_inputs(self._settings).items()
        }:
            raise InputError(f"In the bundle {self.name}, the network input shapes do not match the manifest.")

    def __call__(self, flight: Flight, segments: list[Segment]) -> Flight:
        """Return `flight` with its model, groups and confidence. An unknown flight has no confidence."""
        flight = replace(flight, model=self.name, trained_on_simulation=self._bundle.manifest.trained_on_simulation)
        allowed_groups = [
            group
            for group in self._groups
            if not self._checks_wingbeat or is_wingbeat_plausible(group, flight.wingbeat_hz)
        ]
        identification = self.identify_segments(flight, segments) if allowed_groups else None
        if identification is None or identification.best_species not in allowed_groups:
            return flight
        if identification.non_insect_probability > (0.5 if self._reports_group else _MAX_NON_INSECT_PROBABILITY):
            return flight
        is_identified = identification.taxon in allowed_groups
        # To a simulation-trained model, a real non-insect often resembles no label, so its best label is no evidence.
        if is_identified or self._has_seen_insects:
            flight = replace(flight, best_group=identification.best_species)
        if is_identified and self._reports_group:
            flight = replace(flight, group=identification.taxon, confidence=round(identification.confidence, 3))
        return flight

    def identify_segments(self, flight: Flight, segments: list[Segment]) -> Identification | None:
        """Accumulate segments until confident, without the wingbeat check. Return None if all are too sparse.

        Truncated or merged segments are used only if the flight has no others.
        """
        measurements = FlightMeasurements.from_flight(flight)
        usable_segments = [segment for segment in segments if len(segment.events) >= self._settings.min_event_count]
        embeddings, identification = [], None
        for segment in [segment for segment in usable_segments if segment.is_whole] or usable_segments:
            cloud = build_cloud(segment.events, self._settings, flight.wingbeat_hz)
            embeddings.append(self.network(build_network_inputs(cloud, measurements, self._settings)))
            identification = self._resolver.resolve(self._bundle.head.compute_similarities(np.stack(embeddings)))
            if identification.is_confident:
                break
        return identification
