"""A grid search over an architecture's hyperparameters, with one resumable run for each combination."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from mothlab.training.runs import NETWORK_FILE, Run, start_run
from mothtrap.io.csv_tables import write_csv

SEARCH_FILE = "search.csv"


def list_combinations(space: Mapping[str, Sequence[Any]], seed: int) -> list[dict[str, Any]]:
    """Return the default combination, then the others in random order, so that any prefix is unbiased."""
    default, *others = (dict(zip(space, values, strict=True)) for values in product(*space.values()))
    return [default, *(others[index] for index in np.random.default_rng(seed).permutation(len(others)))]


def run_grid_search(
    run: Run, trials: list[dict[str, Any]], directory: Path, train: Callable[[Run, Path], float]
) -> Path:
    """Train each trial, copy the best network to `directory`, and return that trial's directory.

    `train` returns a trial's validation accuracy.
    """
    accuracies = {}
    for index, hyperparameters in enumerate(trials, 1):
        trial, trial_directory = replace(run, hyperparameters=hyperparameters), directory / f"trial-{index:02}"
        start_run(trial, trial_directory)
        accuracies[trial_directory] = train(trial, trial_directory)
    rows = [
        [path.name, *hyperparameters.values(), score]
        for (path, score), hyperparameters in zip(accuracies.items(), trials, strict=True)
    ]
    write_csv(directory / SEARCH_FILE, ["trial", *trials[0], "validation_accuracy"], rows)
    best = max(accuracies, key=accuracies.__getitem__)
    shutil.copyfile(best / NETWORK_FILE, directory / NETWORK_FILE)
    return best
