"""Drawn moths that differ by colour, and a network small enough to tell them apart in a test."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import cv2
import msgspec
import numpy as np
from click.testing import CliRunner

from mothlab.cli import main
from mothtrap.inference.bundle import read_bundle, write_bundle

TOY_BUNDLE = Path(__file__).parents[1] / "fixtures" / "bundle-v1"
KNOWN_COLOURS = {
    "Noctua pronuba": (170, 40, 30),
    "Xestia c-nigrum": (30, 50, 170),
    "Geometra papilionaria": (40, 150, 50),
}
UNSEEN_COLOURS = {"Mythimna pallens": (200, 40, 200)}


def draw_toy_moth(colour, seed=0, side_px=96, angle_deg=None):
    rng = np.random.default_rng(seed)
    image = np.full((side_px, side_px, 3), 200, np.uint8)
    size = side_px * rng.uniform(0.7, 0.8), side_px * rng.uniform(0.35, 0.45)
    angle_deg = rng.uniform(0, 180) if angle_deg is None else angle_deg
    cv2.ellipse(image, ((side_px / 2, side_px / 2), size, angle_deg), (colour + rng.normal(0, 6, 3)).tolist(), -1)
    return image


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image[..., ::-1])[1].tobytes())
    return path


def write_class_directories(directory, colours=KNOWN_COLOURS, count=12, seed=0):
    """One image of each class on each of `count` nights."""
    for name, colour in colours.items():
        for index in range(count):
            night = date(2024, 7, 1) + timedelta(index)
            save_image(
                draw_toy_moth(colour, seed + index),
                directory / name.lower().replace(" ", "_") / f"{night:%Y%m%d}-1.png",
            )
    return directory


def write_toy_bundle(directory, **manifest_changes):
    bundle = read_bundle(TOY_BUNDLE)
    write_bundle(replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **manifest_changes)), directory)
    return directory


def build_toy_keras_model(size_px=32):
    """Random colour filters, pooled, under a softmax layer as a user's classifier would have."""
    from mothlab.networks.tensorflow_setup import keras

    keras.utils.set_random_seed(1)
    layers = keras.layers
    features = [
        layers.Rescaling(1 / 128, -1.5),
        layers.Conv2D(48, 1, activation="relu"),
        layers.GlobalAveragePooling2D(),
    ]
    return keras.Sequential([keras.Input((size_px, size_px, 3)), *features, layers.Dense(3, activation="softmax")])


def run_mothlab(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
