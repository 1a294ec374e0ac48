"""The two small fitted classifiers of the flight tracker: the track filter and the link model."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mothtrap.errors import InputError
from mothtrap.io.atomic_write import write_atomically

type Floats = NDArray[np.float32]


class Perceptron(NamedTuple):
    """A ReLU network with one hidden layer. Inputs are clipped to their training range."""

    feature_names: NDArray[np.str_]
    limits: Floats
    hidden_weights: Floats
    hidden_bias: Floats
    output_weights: Floats
    output_bias: Floats

    def compute_logits(self, features: ArrayLike) -> Floats:
        """Return the class logits for `features`, whose last axis follows `feature_names`."""
        inputs = np.minimum(np.maximum(np.asarray(features, np.float32), self.limits[0]), self.limits[1])
        hidden = np.maximum(inputs @ self.hidden_weights + self.hidden_bias, 0)
        return np.asarray(hidden @ self.output_weights + self.output_bias)


class TrackerModel(NamedTuple):
    """The result of `mothlab fit-tracker`."""

    track_filter: Perceptron
    link_model: Perceptron


def write_tracker_model(path: Path, model: TrackerModel) -> None:
    """Write `model` atomically as a NumPy archive."""
    arrays = {
        f"{part}.{name}": values
        for part, network in model._asdict().items()
        for name, values in network._asdict().items()
    }
    with write_atomically(path) as temp_path, temp_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read_tracker_model(path: Path | None = None) -> TrackerModel:
    """Read the model at `path`, or the shipped one. Raise `InputError` if the file is missing or not a model."""
    if path is None:
        return _read_shipped_model()
    try:
        with np.load(path) as arrays:
            return TrackerModel(
                *(
                    Perceptron(*(arrays[f"{part}.{name}"] for name in Perceptron._fields))
                    for part in TrackerModel._fields
                )
            )
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"tracker_model {path} is not a file from mothlab fit-tracker: {error}") from error


@cache
def _read_shipped_model() -> TrackerModel:
    return read_tracker_model(Path(str(files("mothtrap.models"))) / "flight_tracker.npz")
