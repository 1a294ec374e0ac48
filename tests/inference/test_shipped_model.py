import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from mothlab.datasets.examples import TEST_FRACTION, VALIDATION_FRACTION, choose_held_out_groups, split_examples
from mothlab.datasets.moth_images import read_image_dataset
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.species_list import read_species_list
from mothtrap.io.images import read_image


@pytest.fixture(scope="module")
def classifier():
    return MothClassifier()


@pytest.fixture(scope="module")
def bundle():
    return read_bundle(get_shipped_bundle_path("moths"))


def test_bundle_is_small_and_fully_quantised(bundle):
    assert sum(file.stat().st_size for file in get_shipped_bundle_path("moths").iterdir()) < 10e6
    tensors = Interpreter(model_content=bundle.tflite).get_tensor_details()
    assert all(np.issubdtype(tensor["dtype"], np.integer) for tensor in tensors)


def test_bundle_has_200_moths_and_aggregates_have_no_species(bundle):
    moths = {label.name: label for label in bundle.manifest.labels if label.role == "insect"}
    assert len(moths) == 200
    assert {label.order for label in moths.values()} == {"Lepidoptera"}
    for name in ["Amphipyra pyramidea/berberea", "Mesapamea sp.", "Hoplodrina octogenaria"]:
        assert (moths[name].species, moths[name].genus) == (None, name.split()[0])


def test_split_is_reproducible_and_prediction_is_rotation_invariant(bundle, classifier, real_data):
    examples = read_image_dataset(real_data / "eu-moths" / "labels.csv", ())
    assert choose_held_out_groups(examples, 0, VALIDATION_FRACTION, TEST_FRACTION) == bundle.manifest.held_out
    for example in split_examples(examples, bundle.manifest.held_out).validation[::40]:
        photo = read_image(example.path)
        upright, turned = classifier.classify(photo), classifier.classify(np.ascontiguousarray(np.rot90(photo)))
        assert turned.best_species == upright.best_species


def test_bundle_states_region_and_shipped_models_fit_size_limit(bundle):
    assert bundle.manifest.region.name == "Europe"
    assert sum(file.stat().st_size for file in get_shipped_bundle_path("moths").parent.rglob("*")) <= 12e6


def test_real_holes_are_non_insects_and_other_insects_get_no_species(classifier, real_data):
    crops = [file for file in (real_data / "crops" / "mothbox").iterdir() if not file.name.startswith(("moth", "blur"))]
    results = {file.stem: classifier.classify(read_image(file)) for file in crops}
    assert {result.rank for result in results.values()} == {"order", "unknown"}
    non_insects = [stem for stem, result in results.items() if result.is_non_insect]
    assert all("hole" in stem for stem in non_insects)
    assert len(non_insects) >= 5  # of 6 holes


def test_checklist_of_another_continent_admits_no_absent_species(bundle, real_data):
    path = real_data / "checklists" / "quebec-vermont.csv"
    species_list, text = read_species_list(path), path.read_text()
    listed = [label for label in bundle.manifest.labels if label.genus and species_list.contains_label(label)]
    assert listed
    assert [label.name for label in listed if f",{label.species or label.genus}," not in text] == []
