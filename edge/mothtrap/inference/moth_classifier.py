"""Classifies an insect from coarse to fine: its order first, and its species only if the bundle may know it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.frames import Image
from mothtrap.inference.bundle import Bundle, Manifest, get_shipped_bundle_path, read_bundle
from mothtrap.inference.crop_classifier import CropClassifier, run_passes
from mothtrap.inference.heads import Floats
from mothtrap.inference.identification import HIGH_CONFIDENCE, NON_INSECT_CONFIDENCE, Candidate, Identification
from mothtrap.inference.preprocessing import iter_pass_inputs
from mothtrap.inference.region import Location, get_zone_name
from mothtrap.inference.species_list import read_species_list
from mothtrap.inference.taxonomy import MOTH_ORDER

if TYPE_CHECKING:
    from mothtrap.config import Config

# The species network runs if the orders of its labels, or an undecided non-insect, have at least this probability.
_GATE_PROBABILITY = 0.1
# Further passes seldom raise an allowed species from below this probability to its threshold.
_MIN_PROMISING_PROBABILITY = 0.1
_UNKNOWN_LOCATION = Location()


class ViewEmbedding(NamedTuple):
    """The network outputs for one view."""

    order_output: Floats
    species_output: Floats | None
    """None if the crop is too small, or probably not of an order that the bundle has labels for."""


class CropDescription(NamedTuple):
    """What a review page shows of one crop."""

    identification: Identification
    candidates: list[Candidate]
    embedding: Floats
    """A unit vector, for similarity search."""


class MothClassifier:
    """The order bundle and a moth bundle, on one thread.

    Args:
        bundle: A moth bundle or its directory. By default, the shipped bundle.
        species_list: A file of the species at the site. No other moth species or genus is reported.
        location: The trap's position or time zone. Outside the bundle's region and without `species_list`, only
            taught species and genera are reported.
        order_bundle: An order bundle or its directory. By default, the shipped bundle.

    Attributes:
        name: The version of the moth bundle, as stored in records.
        notices: One-line messages for the user about the region and the species list.
    """

    def __init__(
        self,
        bundle: Path | Bundle | None = None,
        species_list: Path | None = None,
        location: Location = _UNKNOWN_LOCATION,
        order_bundle: Path | Bundle | None = None,
    ) -> None:
        if not isinstance(bundle, Bundle):
            bundle = read_bundle(bundle or get_shipped_bundle_path("moths"), "moths")
        if not isinstance(order_bundle, Bundle):
            order_bundle = read_bundle(order_bundle or get_shipped_bundle_path("orders"), "orders")
        manifest = bundle.manifest
        self.name = bundle.version
        allowed, self.notices = _compute_allowed_mask(manifest, species_list, location)
        self._orders, self._species = CropClassifier(order_bundle), CropClassifier(bundle, allowed)
        self._is_reportable = allowed & [label.role == "insect" for label in manifest.labels]
        # The order network was not trained on a user's own classes, so it must not overrule them.
        taught = set(manifest.taught_labels)
        self._overrides_order = np.array([not manifest.is_gated or label.name in taught for label in manifest.labels])
        orders = {label.order or MOTH_ORDER for label in manifest.labels if label.role == "insect"}
        order_labels = order_bundle.manifest.labels
        known_orders = {label.order for label in order_labels}
        self._opens_gate = np.array(
            [label.order in orders or (label.role == "decoy" and not orders <= known_orders) for label in order_labels]
        )
        self._is_non_insect = np.array([label.role == "mark" for label in order_labels])
        self._has_non_insect_labels = any(label.role == "mark" for label in manifest.labels)

    @classmethod
    def from_config(cls, config: "Config", timezone: tzinfo | None = None, *, bundle: Path | None = None) -> Self:
        """Create the classifier of `config`. `timezone` applies if [trap] has none, and `bundle` replaces [model]'s."""
        trap, model = config.trap, config.model
        location = Location(trap.latitude, trap.longitude, get_zone_name(trap.timezone or timezone))
        return cls(bundle or model.bundle, model.species_list, location, model.order_bundle)

    def embed_view(self, crop: Image) -> ViewEmbedding:
        """Run the networks on an RGB `crop` of one insect, with further passes only while the result may change."""
        orders, species = self._orders, self._species
        order_output = run_passes(orders.network, crop, orders.settings, self._is_order_decided)
        if not species.is_large_enough(crop) or not self._needs_species_network(order_output):
            return ViewEmbedding(order_output, None)
        return ViewEmbedding(
            order_output, run_passes(species.network, crop, species.settings, self._is_species_decided)
        )

    def classify_views(self, views: Sequence[ViewEmbedding]) -> Identification:
        """Combine one or more views of one insect, without running a network."""
        coarse = self._orders.resolver.resolve(
            *self._orders.head.compute_scores(np.stack([view.order_output for view in views]))
        )
        outputs = [view.species_output for view in views if view.species_output is not None]
        if not outputs:
            return replace(coarse, best_species="")
        scores = self._species.head.compute_scores(np.stack(outputs))
        fine, probabilities = (
            self._species.resolver.resolve(*scores),
            self._species.resolver.compute_probabilities(*scores),
        )
        if self._overrides_order[probabilities.argmax()] and (
            fine.rank != "unknown" or fine.is_confident or fine.is_non_insect
        ):
            return fine
        if fine.is_non_insect and coarse.order is None:
            return fine
        is_confident = coarse.is_confident and not self._is_promising(probabilities)
        if fine.rank in ("species", "genus", "family") and (
            (fine.order or MOTH_ORDER) == coarse.order or (fine.rank != "family" and coarse.order is None)
        ):
            is_confident |= fine.is_confident
            return replace(fine, is_confident=is_confident, non_insect_probability=coarse.non_insect_probability)
        return replace(coarse, best_species=fine.best_species, is_confident=is_confident)

    def classify(self, crop: Image) -> Identification:
        """Classify the insect in an RGB crop or photo."""
        return self.classify_views([self.embed_view(crop)])

    def describe_crop(self, crop: Image, candidate_count: int = 5) -> CropDescription:
        """Classify `crop`, and also return up to `candidate_count` alternative taxa and an embedding."""
        view, orders, species = self.embed_view(crop), self._orders, self._species
        candidates = orders.resolver.list_candidates(*orders.head.compute_scores(view.order_output), candidate_count)
        if (output := view.species_output) is None:
            output = self._run_species_pass(crop)
        else:
            candidates += species.resolver.list_candidates(*species.head.compute_scores(output), candidate_count)
        candidates.sort(key=lambda candidate: -candidate.probability)
        return CropDescription(self.classify_views([view]), candidates[:candidate_count], species.head.project(output))

    def compute_label_probabilities(self, crop: Image) -> Floats:
        """Return the probability of each label of the moth bundle from one pass, whatever the crop's size or order."""
        return self._species.compute_probabilities(self._run_species_pass(crop))

    def _run_species_pass(self, crop: Image) -> Floats:
        return self._species.network({"image": next(iter_pass_inputs(crop, self._species.settings))})

    def _needs_species_network(self, order_output: Floats) -> bool:
        probabilities = self._orders.compute_probabilities(order_output)
        may_be_non_insect = _GATE_PROBABILITY <= probabilities[self._is_non_insect].sum() < NON_INSECT_CONFIDENCE
        return bool(
            self._overrides_order.any()
            or probabilities[self._opens_gate].sum() >= _GATE_PROBABILITY
            or (may_be_non_insect and self._has_non_insect_labels)
        )

    def _is_order_decided(self, output: Floats) -> bool:
        return bool(self._orders.compute_probabilities(output).max() >= HIGH_CONFIDENCE)

    def _is_species_decided(self, output: Floats) -> bool:
        probabilities = self._species.compute_probabilities(output)
        return bool(probabilities.max() >= HIGH_CONFIDENCE) or not self._is_promising(probabilities)

    def _is_promising(self, probabilities: Floats) -> bool:
        return bool(probabilities[self._is_reportable].max(initial=0) >= _MIN_PROMISING_PROBABILITY)


def _compute_allowed_mask(
    manifest: Manifest, species_list_path: Path | None, location: Location
) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    """Return which labels may be reported as a species or genus, and the notices that explain it."""
    is_foreign = manifest.region is not None and manifest.region.excludes(location)
    taught = set(manifest.taught_labels)
    if species_list_path:
        species_list = read_species_list(species_list_path)
        # A list of moths says nothing of other orders, unless they are outside their region too.
        restricted = [
            label
            for label in manifest.labels
            if label.genus and (label.order in (MOTH_ORDER, None) or (is_foreign and label.name not in taught))
        ]
        excluded = {label for label in restricted if not species_list.contains_label(label)}
        if len(excluded) == len(restricted) and not species_list.has_known_name:
            raise InputError(
                f"{species_list_path} names none of the model's species, and no other known moth. "
                "Write one name per line, as in Noctua pronuba."
            )
        notices = species_list.describe_matches(restricted)
    elif manifest.region and is_foreign:
        excluded = {label for label in manifest.labels if label.genus and label.name not in taught}
        notices = [
            f"This site is outside the model's region ({manifest.region.name}), so only taught species and genera are "
            "reported. To report others, give a species list."
        ]
    else:
        excluded, notices = set(), []
    return np.array([label not in excluded for label in manifest.labels]), tuple(notices)
