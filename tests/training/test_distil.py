import cv2
import numpy as np
import pytest
import timm
import torch

from mothlab.datasets.crop_recipe import load_recipe_data, read_recipe
from mothlab.networks.mobilenet import build_equivalent_network
from mothlab.training import distillation
from mothtrap.errors import InputError
from mothtrap.inference.moth_classifier import MothClassifier
from tests.support.toy_moths import KNOWN_COLOURS, draw_toy_moth, run_mothlab, save_image, write_class_directories

RECIPE = """
kind = "{kind}"
input = {{ size_px = 32 }}
student = "mobilenet-v2"
student_minutes = 1
teacher = "teacher"
teacher_size_px = 32
batch_size = 12
augmentation = {{ min_zoom = 0.9, max_zoom = 1.1, min_resolution_px = 16, colour_strength = 0.2 }}
sources = [
    {{ table = "classes", role = "classes", credit = "Drawn moths", weight = 3 }},
    {{ table = "others/labels.csv", credit = "Other drawings", weight = 1, cut_out = true }},
]
"""


def create_small_backbone(name, **options):
    if name == "teacher":
        options = {"img_size": 32} | options
        return timm.models.VisionTransformer(patch_size=8, embed_dim=16, depth=1, num_heads=1, num_classes=0, **options)
    return timm.models.efficientnet._gen_mobilenet_v2("mobilenetv2_035", 0.35, 0.25, num_classes=0)


def write_recipe(directory, kind):
    write_class_directories(directory / "classes")
    labels = ["Tipulidae", "Coleoptera|Hemiptera", "non-moth", "Orthoptera", "background", "Actias luna"]
    for index in range(len(labels)):
        save_image(draw_toy_moth((20, 20, 20), index), directory / "others" / f"{index}.png")
    rows = "".join(f"{index}.png,{label}\n" for index, label in enumerate(labels))
    (directory / "others" / "labels.csv").write_text(f"file,label\n{rows}")
    (directory / "recipe.toml").write_text(RECIPE.format(kind=kind))
    return directory / "recipe.toml"


def test_labels_become_partial_order_targets_and_sources_keep_their_weights(tmp_path):
    crops, labels, _ = load_recipe_data(read_recipe(write_recipe(tmp_path, "orders")), tmp_path, tmp_path)
    assert [{labels[index].name for index in np.flatnonzero(row)} for row in crops.targets[-6:]] == [
        {"Diptera"},
        {"Coleoptera", "Hemiptera"},
        {"Diptera", "Coleoptera", "Hemiptera", "Hymenoptera", "Trichoptera", "other insect"},
        {"other insect"},
        {"background"},
        {"Lepidoptera"},
    ]
    assert [crops.weights[:-6].sum(), crops.weights[-6:].sum()] == pytest.approx([3, 1])


def test_folds_hold_out_each_date_once(tmp_path):
    recipe = read_recipe(write_recipe(tmp_path, "moths"))
    dates = [
        date for index in range(3) for date in load_recipe_data(recipe, tmp_path, tmp_path, (index, 3)).held_out.test
    ]
    assert sorted(dates) == [f"2024-07-{day:02}" for day in range(1, 13)]


def test_invalid_recipe_is_reported(tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE.format(kind="beetles"))
    with pytest.raises(InputError, match=r"not a valid recipe.*kind"):
        read_recipe(tmp_path / "recipe.toml")


def test_keras_network_equals_torch_network_on_rotated_image():
    torch.manual_seed(0)
    model = distillation.Classifier(create_small_backbone("student"), 3, 64).train()
    image = draw_toy_moth(KNOWN_COLOURS["Noctua pronuba"], side_px=64)
    for _ in range(20):  # so that the normalisation statistics fit the random weights
        model(torch.rand(4, 3, 64, 64))
    expected = model.eval()(torch.from_numpy(cv2.flip(image, -1)).permute(2, 0, 1)[None] / 255)[0].detach().numpy()
    weights = {name: tensor.contiguous().numpy() for name, tensor in model.backbone.state_dict().items()}
    network = build_equivalent_network(weights, with_classifier=False)
    np.testing.assert_allclose(network({"image": image[None].astype(np.float32)}), expected, atol=2e-3)


def test_distilled_bundle_classifies_its_species(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(distillation, "create_backbone", create_small_backbone)
    monkeypatch.setattr(distillation, "_iter_progress", lambda _: np.linspace(0, 1, 70))
    monkeypatch.setattr(distillation, "_FROZEN_STAGE_COUNT", 0)
    # The teacher and the student start from random weights, not pretrained ones.
    monkeypatch.setattr(distillation, "_HEAD_RATE", 0.1)
    monkeypatch.setattr(distillation, "_STUDENT_RATE", 0.02)
    monkeypatch.setattr(distillation, "_CUT_OUT_PATCH_COUNT", 8)
    monkeypatch.setattr("mothlab.cli.distil._MIN_AGREEMENT", 0)
    run_mothlab("distil", write_recipe(tmp_path, "moths"), "--data", tmp_path, "--out", tmp_path / "bundle")
    classifier = MothClassifier(tmp_path / "bundle")
    names = sorted(KNOWN_COLOURS)
    is_correct = [
        names.index(name) == classifier.compute_label_probabilities(draw_toy_moth(colour, seed)).argmax()
        for name, colour in KNOWN_COLOURS.items()
        for seed in range(77, 97)
    ]
    assert np.mean(is_correct) > 0.6  # chance is 1/3
    assert "| Drawn moths | 75% |" in (tmp_path / "bundle" / "card.md").read_text()
