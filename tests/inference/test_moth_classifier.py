"""The two stages, with a real order network whose output is replaced by chosen logits."""

import numpy as np
import pytest

from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.moth_classifier import MothClassifier
from tests.support.toy_moths import KNOWN_COLOURS, draw_toy_moth, write_toy_bundle

RED_MOTH = draw_toy_moth(KNOWN_COLOURS["Noctua pronuba"], angle_deg=0)


def create_classifier(tmp_path, order_name, **manifest_changes):
    """Return a classifier whose order stage is certain of `order_name`, and a list of the stages that it has run."""
    classifier, calls = MothClassifier(write_toy_bundle(tmp_path / "toy", **manifest_changes)), []
    labels, species_network = (
        read_bundle(get_shipped_bundle_path("orders")).manifest.labels,
        classifier._species.network,
    )
    logits = np.array([10 * (label.name == order_name) for label in labels], np.float32)
    classifier._orders.network = lambda _: calls.append("orders") or logits.copy()
    classifier._species.network = lambda inputs: calls.append("species") or species_network(inputs)
    return classifier, calls


@pytest.mark.parametrize(
    ("order_name", "taxon", "order", "expected_calls"),
    [
        ("Lepidoptera", "Noctua pronuba", "Lepidoptera", ["orders", "species"]),
        ("Diptera", "Diptera", "Diptera", ["orders"]),
        ("other insect", "unknown", None, ["orders"]),
        ("background", "unknown", None, ["orders"]),
    ],
)
def test_species_network_runs_only_on_moths(tmp_path, order_name, taxon, order, expected_calls):
    classifier, calls = create_classifier(tmp_path, order_name, is_gated=True)
    identification = classifier.classify(RED_MOTH)
    assert (identification.taxon, identification.order, calls) == (taxon, order, expected_calls)
    assert identification.is_confident
    assert identification.is_non_insect == (order_name == "background")


def test_moth_that_is_too_small_or_unseen_is_lepidoptera(tmp_path):
    classifier, calls = create_classifier(tmp_path, "Lepidoptera", is_gated=True)
    small = classifier.embed_view(np.ascontiguousarray(RED_MOTH[8::16, 8::16]))
    assert calls == ["orders"]
    assert classifier.classify_views([small]).taxon == "Lepidoptera"
    assert classifier.classify_views([small, classifier.embed_view(RED_MOTH)]).taxon == "Noctua pronuba"
    assert classifier.classify(draw_toy_moth((195, 195, 195))).taxon == "Lepidoptera"


@pytest.mark.parametrize("changes", [{"is_gated": False}, {"is_gated": True, "taught_labels": ("Noctua pronuba",)}])
def test_users_own_class_overrides_order_network(tmp_path, changes):
    assert create_classifier(tmp_path, "Diptera", **changes)[0].classify(RED_MOTH).taxon == "Noctua pronuba"


@pytest.mark.parametrize(
    ("order_name", "taxa"), [("Lepidoptera", {"Lepidoptera", "Noctua pronuba"}), ("Diptera", {"Diptera"})]
)
def test_description_has_candidates_and_unit_embedding(tmp_path, order_name, taxa):
    _, candidates, embedding = create_classifier(tmp_path, order_name, is_gated=True)[0].describe_crop(RED_MOTH)
    assert {candidate.taxon for candidate in candidates if candidate.probability > 0.5} == taxa
    assert np.linalg.norm(embedding) == pytest.approx(1)
