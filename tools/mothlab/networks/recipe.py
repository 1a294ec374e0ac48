"""A network together with its training hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mothlab.datasets.examples import Batch

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Recipe:
    """An untrained network and its training hyperparameters."""

    embedder: "keras.Model"
    """Maps the inputs of `ModelTask.augment_example` to one vector."""
    optimiser: str = "adam"
    learning_rate: float = 1e-3
    weight_decay: float | None = None
    batch_size: int = 32
    dropout: float = 0.3
    cosine_classifier: bool = True
    """Use a cosine classifier with label smoothing and cosine decay. Otherwise use a dense layer."""
    mix: Callable[[Batch, np.random.Generator], Batch] | None = None
    """Mixes the examples and labels of a batch, for `mothlab train --mix`."""
