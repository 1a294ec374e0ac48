import csv
import shutil

import numpy as np
import pytest

from mothlab.datasets.cutmix import apply_cutmix
from mothlab.networks import mobilenet as networks
from mothlab.networks.recipe import Recipe
from mothlab.networks.tensorflow_setup import keras
from mothlab.training import trainer as training
from mothlab.training.conversion import TrainedNetwork
from mothlab.training.grid_search import list_combinations
from mothlab.training.model_task import create_task
from mothlab.training.runs import read_run
from mothtrap.inference.interpreter import Network
from mothtrap.inference.moth_classifier import MothClassifier
from tests.support.toy_moths import (
    KNOWN_COLOURS,
    TOY_BUNDLE,
    build_toy_keras_model,
    draw_toy_moth,
    run_mothlab,
    save_image,
    write_class_directories,
)


@pytest.fixture
def data(tmp_path):
    return write_class_directories(tmp_path / "data")


def predict_known_colours(bundle):
    classifier = MothClassifier(bundle)
    return [classifier.classify(draw_toy_moth(colour, seed=77)).best_species for colour in KNOWN_COLOURS.values()]


def make_toy_timm_weights():
    """A stem, a depthwise-separable block, a halving block, a residual block and a head, under timm's names."""
    rng, weights = np.random.default_rng(0), {}
    layers = [("conv_stem", "bn1", (8, 3, 3, 3)), ("conv_head", "bn2", (32, 8, 1, 1))]
    layers += [
        ("blocks.0.0.conv_dw", "blocks.0.0.bn1", (8, 1, 3, 3)),
        ("blocks.0.0.conv_pw", "blocks.0.0.bn2", (8, 8, 1, 1)),
    ]
    for block in ("blocks.3.0", "blocks.3.1"):
        shapes = {"conv_pw": (16, 8, 1, 1), "conv_dw": (16, 1, 3, 3), "conv_pwl": (8, 16, 1, 1)}
        layers += [(f"{block}.{name}", f"{block}.bn{n}", shape) for n, (name, shape) in enumerate(shapes.items(), 1)]
    for name, norm, shape in layers:
        weights[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        for part, mean in {"weight": 1, "bias": 0.2, "running_mean": 0, "running_var": 1.2}.items():
            weights[f"{norm}.{part}"] = rng.normal(mean, 0.1, shape[0]).astype(np.float32)
    return weights


def test_baseline_cnn_matches_published_size_and_search_space():
    task = create_task("moths", {})
    paper = task.architectures["paper"]
    trials = list_combinations(paper.search_space, seed=0)
    recipe = create_task("moths", paper.settings).build_recipe("paper", trials[0])
    assert training.add_classifier(recipe, 10, None).count_params() == 2_197_578
    assert len({tuple(trial.values()) for trial in trials}) == 64


def test_batch_norm_folding_preserves_output(monkeypatch):
    images = {
        "image": np.stack([draw_toy_moth(colour, side_px=32) for colour in KNOWN_COLOURS.values()]).astype(np.float32)
    }
    partly_folded = networks.build_inverted_residual_network(make_toy_timm_weights())
    monkeypatch.setattr(networks, "_FIRST_TRAINED_STAGE", 0)
    unfolded = networks.build_inverted_residual_network(make_toy_timm_weights())
    assert len(unfolded.layers) > len(partly_folded.layers)
    np.testing.assert_allclose(partly_folded(images), unfolded(images), atol=1e-5)


def test_cutmix_weights_labels_by_area():
    images = np.broadcast_to(np.arange(20, dtype=np.uint8)[:, None, None, None], (20, 100, 100, 3))
    inputs, labels = apply_cutmix(({"image": images}, np.eye(20, dtype=np.float32)), np.random.default_rng(0))
    foreign = (inputs["image"] != images).mean(axis=(1, 2, 3))
    assert 0 < np.count_nonzero(foreign) < 20
    np.testing.assert_allclose(labels[np.arange(20), np.arange(20) - 1] * 0.45, foreign, atol=0.01)
    np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)


def test_resumed_run_matches_uninterrupted_run_and_quantises(data, tmp_path, monkeypatch):
    def build_toy_recipe(architecture):
        return Recipe(
            networks.build_inverted_residual_network(make_toy_timm_weights()), batch_size=14, mix=apply_cutmix
        )

    def save_and_interrupt(*arguments, save=training._save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(networks, "build_pretrained_recipe", build_toy_recipe)
    command = "train", data, "--epochs", 2, "--size-px", 32, "--mix", "--out"
    run_mothlab(*command, tmp_path / "unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(training, "_save_checkpoint", save_and_interrupt)
        run_mothlab(*command, tmp_path / "run", status=1)
    assert "has not finished" in run_mothlab("quantise", tmp_path / "run", "--out", tmp_path / "bundle", status=1)
    resumed = run_mothlab(*command, tmp_path / "run")
    assert "Epoch 2" in resumed
    assert "Epoch 1" not in resumed
    resumed_model, uninterrupted_model = (
        keras.models.load_model(tmp_path / name / "network.keras") for name in ("run", "unbroken")
    )
    for weights, expected in zip(resumed_model.get_weights(), uninterrupted_model.get_weights(), strict=True):
        np.testing.assert_allclose(weights, expected, atol=1e-5)

    run_mothlab("quantise", tmp_path / "run", "--out", tmp_path / "bundle", "--credit", "Drawn by a test")
    assert predict_known_colours(tmp_path / "bundle") == list(KNOWN_COLOURS)
    assert "Drawn by a test" in (tmp_path / "bundle" / "card.md").read_text()
    assert not list(tmp_path.glob(".*"))


def test_grid_search_keeps_best_trial(data, tmp_path):
    run = tmp_path / "run"
    run_mothlab("train", data, "--architecture", "paper", "--size-px", 32, "--search", 2, "--epochs", 1, "--out", run)
    with (run / "search.csv").open() as stream:
        trials = list(csv.DictReader(stream))
    best = max(trials, key=lambda trial: float(trial["validation_accuracy"]))
    assert len(trials) == 2
    assert (run / "network.keras").read_bytes() == (run / best["trial"] / "network.keras").read_bytes()


def test_version_1_run_opens_and_is_not_overwritten(data, tmp_path):
    run = shutil.copytree(TOY_BUNDLE.with_name("run-v1"), tmp_path / "run")
    assert read_run(run).architecture == "paper"
    assert "holds a run with other settings" in run_mothlab("train", data, "--out", run, status=1)


def test_saved_model_bundle_agrees_with_float(data, tmp_path):
    classifier = build_toy_keras_model()
    keras.Model(classifier.inputs[0], classifier.layers[-1].input).export(tmp_path / "saved", verbose=False)
    run_mothlab("quantise", tmp_path / "saved", "--data", data, "--size-px", 32, "--out", tmp_path / "bundle")
    assert predict_known_colours(tmp_path / "bundle") == list(KNOWN_COLOURS)
    output = run_mothlab("evaluate", data, "--model", tmp_path / "bundle", "--float", tmp_path / "saved")
    assert "int8 agrees with float: 100.0%" in output


def test_quantise_rejects_degraded_int8_network(data, tmp_path):
    """One huge constant channel leaves the others no step of the 8-bit range."""
    model = build_toy_keras_model()
    kernel, bias = model.layers[1].get_weights()
    kernel[..., 0], bias[0] = 0, 2000
    model.layers[1].set_weights([kernel, bias])
    model.save(tmp_path / "model.keras")
    arguments = "quantise", tmp_path / "model.keras", "--data", data, "--out", tmp_path / "bundle"
    assert "disagrees with the float one" in run_mothlab(*arguments, "--size-px", 32, status=1)
    assert not (tmp_path / "bundle").exists()
    assert "that takes image (64, 64, 3)" in run_mothlab(*arguments, "--size-px", 64, status=1)


def save_colour_classifier(path, input_scale=1, class_count=3):
    """Classify by the mean colour's largest channel. The network multiplies its input by `input_scale` / 255."""
    layers = keras.layers
    features = [
        layers.Rescaling(input_scale / 255),
        layers.Conv2D(3, 1, activation="relu6"),
        layers.GlobalAveragePooling2D(),
    ]
    model = keras.Sequential([keras.Input((32, 32, 3)), *features, layers.Dense(class_count, activation="softmax")])
    model.layers[1].set_weights([6 * np.eye(3)[None, None], np.zeros(3)])
    model.layers[3].set_weights([10 * np.eye(3, class_count), np.zeros(class_count)])
    model.save(path)
    return path


@pytest.mark.parametrize(
    ("options", "message"),
    [({"input_scale": 255}, "does not take RGB from 0 to 255"), ({"class_count": 4}, "has 4 classes, but the data")],
)
def test_quantise_rejects_model_that_does_not_match_data(data, tmp_path, options, message):
    model = save_colour_classifier(tmp_path / "model.keras", **options)
    assert message in run_mothlab("quantise", model, "--data", data, "--size-px", 32, "--out", tmp_path / "b", status=1)


def test_quantise_rejects_class_without_images(data, tmp_path):
    (data / "actias_luna").mkdir()
    model = save_colour_classifier(tmp_path / "model.keras")
    output = run_mothlab("quantise", model, "--data", data, "--size-px", 32, "--out", tmp_path / "b", status=1)
    assert "have no images: actias_luna" in output


def test_quantise_rejects_bundle_that_is_worse_than_classifier(tmp_path):
    """The classes differ only in the colour of the whole image, which the bundle's white balance removes."""
    tints = {"noctua_pronuba": 0, "xestia_baja": 1, "idaea_aversata": 2}
    for name, channel in tints.items():
        for day in range(1, 13):
            image = draw_toy_moth((90, 90, 90), seed=day) * (1 + 0.05 * np.eye(3)[channel])
            save_image(image.astype(np.uint8), tmp_path / "data" / name / f"202407{day:02}.png")
    model = save_colour_classifier(tmp_path / "model.keras")
    arguments = "--data", tmp_path / "data", "--size-px", 32, "--min-agreement", 0, "--out", tmp_path / "b"
    assert "has an accuracy of 100.0%" in run_mothlab("quantise", model, *arguments, status=1)
    assert not (tmp_path / "b").exists()


def test_conversion_drops_softmax_layer(tmp_path):
    model, image = build_toy_keras_model(), draw_toy_moth(KNOWN_COLOURS["Noctua pronuba"], side_px=32)
    model.save(tmp_path / "model.keras")
    network = Network(TrainedNetwork(tmp_path / "model.keras", {"image": image}).to_float32())
    expected = keras.Model(model.inputs[0], model.layers[-1].input)(image[None].astype(np.float32))[0]
    np.testing.assert_allclose(network({"image": image}), expected, atol=1e-4)
