import numpy as np
import pytest

from mothtrap.inference.heads import Head
from mothtrap.inference.identification import RankCalibration, TaxonResolver
from mothtrap.inference.taxonomy import Label


def make_label(name, family="Noctuidae", is_species=True):
    return Label(name, name if is_species else None, name.split()[0], family, "Lepidoptera")


LABELS = {
    "pronuba": make_label("Noctua pronuba"),
    "comes": make_label("Noctua comes"),
    "xestia": make_label("Xestia c-nigrum"),
    "amphipyra": make_label("Amphipyra pyramidea/berberea", is_species=False),
    "mesapamea": make_label("Mesapamea sp.", is_species=False),
    "idaea": make_label("Idaea aversata", "Geometridae"),
    "wasp": Label("Vespula vulgaris", "Vespula vulgaris", "Vespula", "Vespidae", "Hymenoptera"),
    "beetle": Label("drawn beetle", role="decoy"),
    "screw": Label("drawn screw", role="mark"),
}
FINE, COARSE = RankCalibration(20, 0.45, 0.6), RankCalibration(20, 0.35, 0.9)


def resolve(allowed=None, **similarities):
    resolver = TaxonResolver(
        list(LABELS.values()), {"species": FINE, "genus": FINE, "family": COARSE, "order": COARSE}, allowed
    )
    return resolver.resolve(np.array([similarities.get(key, 0) for key in LABELS], np.float32))


@pytest.mark.parametrize(
    ("similarities", "taxon", "rank", "is_confident"),
    [
        ({"pronuba": 0.8}, "Noctua pronuba", "species", True),
        ({"pronuba": 0.5}, "Noctua pronuba", "species", False),
        ({"pronuba": 0.7, "comes": 0.69}, "Noctua", "genus", False),
        ({"pronuba": 0.7, "xestia": 0.69}, "Noctuidae", "family", False),
        ({"pronuba": 0.7, "idaea": 0.69}, "Lepidoptera", "order", False),
        ({"amphipyra": 0.8}, "Amphipyra", "genus", True),
        ({"pronuba": 0.3}, "unknown", "unknown", False),
        ({"pronuba": 0.55, "beetle": 0.8}, "unknown", "unknown", True),
    ],
)
def test_finest_supported_rank_is_reported(similarities, taxon, rank, is_confident):
    identification = resolve(**similarities)
    assert (identification.taxon, identification.rank, identification.is_confident, identification.is_non_insect) == (
        taxon,
        rank,
        is_confident,
        False,
    )
    assert identification.best_species == LABELS[next(iter(similarities))].name


def test_confidence_is_probability_of_reported_taxon():
    assert resolve(pronuba=0.45, comes=0.45).confidence == pytest.approx(2 / 3, abs=0.001)


def test_non_insect_requires_high_probability():
    assert resolve(screw=0.7).is_non_insect
    assert not resolve(screw=0.35).is_non_insect
    assert not resolve(screw=0.6, beetle=0.58).is_non_insect


def test_view_pooling_ignores_uninformative_and_duplicate_views():
    axes = np.eye(3, dtype=np.float32)
    head = Head(np.zeros(3, np.float32), axes, axes[:2], np.arange(2, dtype=np.int32))
    assert head.compute_similarities(axes[[0, 2]])[0] > 0.99
    fair = np.array([[1, 0, 1]], np.float32)
    assert head.compute_similarities(np.repeat(fair, 5, axis=0)) == pytest.approx(head.compute_similarities(fair))


def test_allowed_mask_restricts_species_but_not_family():
    allowed = np.array([key == "pronuba" or label.order != "Lepidoptera" for key, label in LABELS.items()])
    assert resolve(allowed, comes=0.7, pronuba=0.69).taxon == "Noctua pronuba"
    assert resolve(allowed, xestia=0.9, pronuba=0.6).taxon == "Noctuidae"
    assert resolve(allowed, wasp=0.8).taxon == "Vespula vulgaris"


def test_logits_are_summed_up_taxonomy_and_prototypes_take_precedence():
    labels = [*list(LABELS.values())[:3], LABELS["wasp"]]
    resolver = TaxonResolver(labels, {"species": FINE, "genus": FINE, "family": COARSE, "order": COARSE})
    logits = np.log(np.array([0.45, 0.45, 0.1], np.float32))
    distant, near = (np.array([-np.inf] * 3 + [similarity], np.float32) for similarity in (0, 0.8))
    by_logits = resolver.resolve(distant, logits)
    assert (by_logits.taxon, by_logits.family, by_logits.order) == ("Noctua", "Noctuidae", "Lepidoptera")
    assert by_logits.confidence == pytest.approx(0.9, abs=0.001)
    assert resolver.resolve(near, logits).taxon == "Vespula vulgaris"


def test_decoy_counts_towards_its_family_but_is_never_best_species():
    labels = [LABELS["pronuba"], Label("other Crambidae", None, None, "Crambidae", "Lepidoptera", "decoy")]
    resolver = TaxonResolver(labels, {"species": FINE, "genus": FINE, "family": COARSE, "order": COARSE})
    identification = resolver.resolve(np.array([0.5, 0.8], np.float32))
    assert (identification.taxon, identification.best_species) == ("Crambidae", "Noctua pronuba")
