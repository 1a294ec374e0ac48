import json

import cv2
import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from mothlab.networks.tensorflow_setup import keras, tf
from mothlab.training.model_import.labels import read_labels
from mothlab.training.model_import.source_models import load_source_model
from mothlab.training.model_import.tflite_graph import TfliteGraph
from mothtrap.errors import InputError
from mothtrap.inference.interpreter import Network
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.io.images import read_image

SPECIES = ["Noctua pronuba", "Xestia c-nigrum", "Autographa gamma"]
SIZE_PX = 32


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    """Images whose brightest channel is their class, and is the first character of their name."""
    directory, rng = tmp_path_factory.mktemp("crops"), np.random.default_rng(0)
    for index in range(30):
        image = rng.integers(0, 90, (90, 100, 3), np.uint8)
        image[..., index % 3] += 150
        cv2.imwrite(str(directory / f"{index % 3}-{index}.png"), image[..., ::-1])
    return directory


def create_keras_model():
    model = keras.Sequential(
        [
            keras.Input((SIZE_PX, SIZE_PX, 3)),
            keras.layers.Conv2D(3, 1, activation="relu", use_bias=False),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(3, activation="softmax", use_bias=False),
        ]
    )
    model.set_weights([np.eye(3).reshape(1, 1, 3, 3), 12 * np.eye(3)])
    return model


def save_onnx(network, path, **options):
    torch.onnx.export(network.eval(), (torch.zeros(1, 3, SIZE_PX, SIZE_PX),), path, verbose=False, **options)


def save_model(path):
    if path.suffix == ".keras":
        create_keras_model().save(path)
    elif path.suffix == ".onnx":
        network = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
        network.load_state_dict(
            {"0.weight": torch.eye(3)[..., None, None], "3.weight": 12 * torch.eye(3), "3.bias": torch.zeros(3)}
        )
        save_onnx(network, path)
    else:
        converter = tf.lite.TFLiteConverter.from_keras_model(create_keras_model())
        if path.stem == "int8":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: (
                [np.full((1, SIZE_PX, SIZE_PX, 3), value, np.float32)] for value in (0, 1)
            )
            converter.inference_input_type = converter.inference_output_type = tf.uint8
        path.write_bytes(converter.convert())


def run_import(mothlab, tmp_path, model, crops, labels=SPECIES, **options):
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    inputs = ["--labels", tmp_path / "labels.txt", "--calibration", crops, "--normalise", "unit"]
    return mothlab("import", model, *inputs, "--out", tmp_path / "bundle", **options)


@pytest.mark.parametrize("file_name", ["model.keras", "model.onnx", "float.tflite", "int8.tflite"])
def test_imported_bundle_gives_the_original_answers(mothlab, tmp_path, crops, file_name):
    save_model(tmp_path / file_name)
    assert "agreement with the original: 100.0%" in run_import(mothlab, tmp_path, tmp_path / file_name, crops)
    classifier = MothClassifier(tmp_path / "bundle")
    for path in crops.iterdir():
        probabilities = classifier.compute_label_probabilities(read_image(path))
        assert probabilities[int(path.name[0])] > 0.9


def test_disagreement_writes_nothing(mothlab, tmp_path, crops):
    layers = [keras.layers.Dense(size, use_bias=False, activation="relu") for size in (240, 240, 3)]
    model = keras.Sequential([keras.Input((SIZE_PX, SIZE_PX, 3)), keras.layers.GlobalAveragePooling2D(), *layers])
    # In the large middle layer, the classes differ by less than one int8 step of the weights.
    expansion = np.tile(np.eye(3), 80)
    model.set_weights([expansion, (1e4 + 12 * expansion.T @ expansion) / 80, expansion.T / 80])
    model.save(tmp_path / "model.keras")
    assert "does not agree" in run_import(mothlab, tmp_path, tmp_path / "model.keras", crops, fails=True)
    assert not (tmp_path / "bundle").exists()


def test_label_count_must_match_an_output(mothlab, tmp_path, crops):
    save_model(tmp_path / "model.keras")
    output = run_import(mothlab, tmp_path, tmp_path / "model.keras", crops, SPECIES[:2], fails=True)
    assert "has 2 labels, but the model's outputs have the sizes [3]" in output


class CosineClassifier(nn.Module):
    """Squeeze-and-excitation blocks below two cosine heads, as in lepinet."""

    def __init__(self):
        super().__init__()
        self.backbone = timm.create_model("test_efficientnet", num_classes=0)
        self.heads = nn.ModuleList(nn.Linear(self.backbone.num_features, size, bias=False) for size in (7, 12_000))

    def forward(self, image):
        embedding = nn.functional.normalize(self.backbone(image))
        return tuple(torch.acos(-head(embedding).clamp(-0.999, 0.999)) for head in self.heads)


def assert_translation_matches_original(source):
    graph = TfliteGraph(source.tflite)
    graph.select_outputs(source.output_position)
    graph.prepend_normalisation(np.full(3, 1 / 255, np.float32), np.zeros(3, np.float32))
    image = np.random.default_rng(0).integers(0, 256, (SIZE_PX, SIZE_PX, 3), np.uint8)
    expected = source.predict(image[np.newaxis] / np.float32(255)).ravel()
    actual = Network(graph.serialise()).run({"image": image})["logits"]
    np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.std())


def test_onnx_output_with_one_value_per_label_is_translated(tmp_path):
    torch.manual_seed(0)
    save_onnx(CosineClassifier(), tmp_path / "model.onnx")
    assert_translation_matches_original(load_source_model(tmp_path / "model.onnx", 12_000, None, None))


def test_torch_checkpoint_with_renamed_tensors_is_translated(tmp_path):
    torch.manual_seed(0)
    weights = torchvision.models.resnet18(num_classes=5).state_dict()
    torch.save(
        {"model_state_dict": {f"module.{name}": tensor for name, tensor in weights.items()}}, tmp_path / "model.pth"
    )
    assert_translation_matches_original(load_source_model(tmp_path / "model.pth", 5, SIZE_PX, "resnet18"))
    with pytest.raises(InputError, match="does not fit resnet18 with 6 labels"):
        load_source_model(tmp_path / "model.pth", 6, SIZE_PX, "resnet18")


@pytest.mark.parametrize(
    "document",
    [
        SPECIES,
        {SPECIES[2]: 2, SPECIES[0]: 0, SPECIES[1]: 1},
        {"2": SPECIES[2], "0": SPECIES[0], "1": SPECIES[1]},
        {"note": "", "names": {"species": SPECIES, "genus": []}},
        {"levels": ["species"], "vocabs": {"species": ["1", "2", "3"]}},
    ],
)
def test_json_label_formats(tmp_path, document):
    (tmp_path / "names.json").write_text(json.dumps({"names": {"species": SPECIES}}))
    (tmp_path / "labels.json").write_text(json.dumps(document))
    assert read_labels(tmp_path / "labels.json") == SPECIES


def test_label_indexes_with_a_gap_are_rejected(tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps({"a": 0, "b": 2}))
    with pytest.raises(InputError, match="each index from 0 to 1"):
        read_labels(tmp_path / "labels.json")
