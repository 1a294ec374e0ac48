"""The interface between the shared training tools and one kind of model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, get_args

import numpy as np

from mothlab.datasets.examples import Example
from mothlab.networks.recipe import Recipe
from mothtrap.errors import InputError
from mothtrap.inference.bundle import Kind, TeachableKind, get_shipped_bundle_path, read_bundle
from mothtrap.inference.heads import Floats
from mothtrap.inference.interpreter import Embedder, Inputs
from mothtrap.inference.taxonomy import Label


@dataclass(frozen=True)
class Architecture:
    """The settings and hyperparameter search space of one network architecture."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """Overrides of the task's default settings."""
    search_space: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values to try for each hyperparameter of `ModelTask.build_recipe`."""


class ModelTask(Protocol):
    """Data loading, augmentation and network construction for one kind of model."""

    settings: dict[str, Any]
    """The preprocessing settings, stored as `input` in the manifest."""
    is_simulated: bool
    """Whether the data last read by `read_examples` is simulated."""
    architectures: Mapping[str, Architecture]
    """The first is the default."""

    def read_examples(
        self, source: Path, known_labels: Sequence[Label] = (), *, skip_unlabelled: bool = False
    ) -> list[Example]:
        """Read labelled data. `known_labels` provides spellings and ranks."""

    def create_synthetic_examples(self, real_examples: Sequence[Example]) -> list[Example]:
        """Return examples without a file, to add to the training set."""

    def build_recipe(self, architecture: str, hyperparameters: Mapping[str, Any]) -> Recipe:
        """Build a network. Only this imports TensorFlow."""

    def augment_example(self, example: Example, rng: np.random.Generator, progress: float = 1.0) -> Inputs:
        """Return one augmented input. Its shapes may grow with training `progress`, from 0 to 1."""

    def embed_example(self, network: Embedder, example: Example) -> Floats:
        """Return one embedding per view, using the trap's inference code."""

    def embed_augmented_example(self, network: Embedder, example: Example, rng: np.random.Generator) -> Floats:
        """Return the embeddings of an augmented copy of `example`."""


def create_task(kind: Kind, settings: Mapping[str, Any], sheets: Sequence[Path] = ()) -> ModelTask:
    """Return the task of `kind`. `sheets` are images of empty sheets, used as backgrounds."""
    if kind not in get_args(TeachableKind):
        raise InputError(f"This command takes a bundle of the kind moths or flights, not {kind}.")
    task: ModelTask = import_module(f"mothlab.training.{kind[:-1]}_task").create_task(settings, sheets)
    return task


def get_shipped_labels(kind: Kind) -> Sequence[Label]:
    """Return the shipped bundle's labels, which provide the ranks that new data omits."""
    shipped = get_shipped_bundle_path(kind)
    return read_bundle(shipped).manifest.labels if shipped.is_dir() else ()
