"""The `ModelTask` of moth classifiers."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
from numpy.random import Generator

from mothlab.datasets.examples import Example
from mothlab.datasets.moth_augmentation import Sprite, synthesise_crop
from mothlab.datasets.moth_images import read_image_dataset
from mothlab.datasets.synthetic_negatives import SYNTHETIC_CLASSES, draw_synthetic_sprite
from mothlab.networks.recipe import Recipe
from mothlab.training.model_task import Architecture
from mothtrap.frames import Image
from mothtrap.inference.crop_classifier import run_passes
from mothtrap.inference.heads import Floats
from mothtrap.inference.interpreter import Embedder, Inputs
from mothtrap.inference.preprocessing import CropSettings, prepare_crop
from mothtrap.inference.taxonomy import Label
from mothtrap.io.images import ImageFile, read_image

_PAPER_SEARCH: dict[str, Sequence[Any]] = {
    "first_kernel": (5, 3),
    "last_kernel": (3, 1),
    "first_depth": (32, 64),
    "last_depth": (64, 128),
    "dense_size": (512, 256),
    "optimiser": ("adam", "sgd"),
}

_MAX_SPRITE_PX = 448
_SYNTHETIC_FRACTION = 0.08
_STRIDE_PX = 32
# Progressive resizing reduces the training cost. Each pair is (final progress, fraction of size_px).
_RESIZE_SCHEDULE = ((0.35, 7 / 9), (0.75, 8 / 9), (1.0, 1.0))


@lru_cache(maxsize=4000)  # at most 2.4 GB
def _load_sprite(path: Path) -> Sprite:
    image = ImageFile(path).decode(min_side_px=_MAX_SPRITE_PX)
    if (scale := _MAX_SPRITE_PX / max(image.shape)) < 1:
        size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
        image = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
    return Sprite.from_image(image)


class MothTask:
    """Loads, augments and embeds moth images."""

    is_simulated = False
    architectures: Mapping[str, Architecture] = {
        "mobilenet-v2": Architecture(),
        "efficientnet-lite0": Architecture(),
        "paper": Architecture({"size_px": 128}, _PAPER_SEARCH),
    }

    def __init__(self, settings: Mapping[str, Any], sheets: Sequence[Path]) -> None:
        self._crop_settings = msgspec.convert(settings, CropSettings)
        self.settings: dict[str, Any] = msgspec.to_builtins(self._crop_settings)
        self._sheets = [read_image(sheet) for sheet in sheets]
        self._neighbour_paths: list[Path] = []
        self._uses_progressive_resizing = False

    def read_examples(
        self, source: Path, known_labels: Sequence[Label] = (), *, skip_unlabelled: bool = False
    ) -> list[Example]:
        """Read a labelled image data set."""
        return read_image_dataset(source, known_labels, skip_unlabelled=skip_unlabelled)

    def create_synthetic_examples(self, real_examples: Sequence[Example]) -> list[Example]:
        """Return drawn negatives. Their textures and all neighbours come from `real_examples`."""
        self._neighbour_paths = [
            example.path for example in real_examples if example.path and example.label.role == "insect"
        ]
        count = max(round(len(real_examples) * _SYNTHETIC_FRACTION / len(SYNTHETIC_CLASSES)), 2)
        return [Example(None, label) for label in SYNTHETIC_CLASSES for _ in range(count)]

    def build_recipe(self, architecture: str, hyperparameters: Mapping[str, Any]) -> Recipe:
        """Build the network of `architecture`."""
        from mothlab.networks import baseline_cnn, mobilenet

        if architecture == "paper":
            return baseline_cnn.build_baseline_recipe(self._crop_settings.size_px, **hyperparameters)
        self._uses_progressive_resizing = True
        return mobilenet.build_pretrained_recipe(architecture)

    def augment_example(self, example: Example, rng: Generator, progress: float = 1.0) -> Inputs:
        """Return a crop of a synthetic trap view of `example`."""
        settings = self._crop_settings
        if (
            self._uses_progressive_resizing
            and (fraction := next(fraction for until, fraction in _RESIZE_SCHEDULE if progress <= until)) < 1
        ):
            settings = msgspec.structs.replace(
                settings, size_px=_STRIDE_PX * round(settings.size_px * fraction / _STRIDE_PX)
            )
        crop = prepare_crop(self._synthesise_crop(example, settings.size_px, rng), settings)
        return {"image": crop[:, ::-1] if rng.random() < 0.5 else crop}

    def embed_example(self, network: Embedder, example: Example) -> Floats:
        """Return the network output for `example`, averaged over all the passes that the trap may run."""
        assert example.path
        return run_passes(network, read_image(example.path), self._crop_settings)[np.newaxis]

    def embed_augmented_example(self, network: Embedder, example: Example, rng: Generator) -> Floats:
        """Return the network output for a synthetic trap crop of `example`."""
        crop = self._synthesise_crop(example, self._crop_settings.size_px, rng)
        return run_passes(network, crop, self._crop_settings)[np.newaxis]

    def _synthesise_crop(self, example: Example, size_px: int, rng: Generator) -> Image:
        paths = self._neighbour_paths
        neighbour = _load_sprite(paths[rng.integers(len(paths))]) if paths else None
        if example.path:
            sprite = _load_sprite(example.path)
        else:
            assert neighbour
            sprite = draw_synthetic_sprite(example.label, neighbour, rng)
        return synthesise_crop(sprite, neighbour or sprite, self._sheets, size_px, rng)


def create_task(settings: Mapping[str, Any], sheets: Sequence[Path]) -> MothTask:
    """Return the moth task."""
    return MothTask(settings, sheets)
