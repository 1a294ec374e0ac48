"""Builds a bundle from a trained network: converts it, fits the head, compares int8 with float, and calibrates."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mothlab.datasets.examples import Split, collect_labels, compute_fingerprint
from mothlab.training.calibration import fit_calibration
from mothlab.training.conversion import TrainedNetwork
from mothlab.training.heads import fit_head
from mothlab.training.model_task import ModelTask
from mothlab.training.runs import Run
from mothtrap.errors import MothtrapError
from mothtrap.inference.bundle import Bundle, Manifest
from mothtrap.inference.heads import Floats, Head
from mothtrap.inference.interpreter import Network
from mothtrap.io.atomic_write import write_atomically
from mothtrap.io.progress import track_progress

_CALIBRATION_SAMPLE_COUNT = 128
_MIN_COMPARISON_COUNT = 40
_MAX_EMBEDDING_ERROR = 0.5


class QuantisationResult(NamedTuple):
    """A bundle without its card, and what it outputs for the validation examples."""

    bundle: Bundle
    validation_views: list[Floats]
    agreement: list[bool]
    """Whether int8 and float have the same top label, for each compared example."""


class StepCache:
    """Caches the result of each slow step on disk, so that an interrupted job resumes."""

    def __init__(self, output_directory: Path, source: Path, run: Run, split: Split) -> None:
        digest = hashlib.sha256(msgspec.json.encode([run, compute_fingerprint(split.training)]))
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            digest.update(file.read_bytes() if file.is_file() else b"")
        self._directory = output_directory.resolve().with_name(
            f".{output_directory.resolve().name}-{digest.hexdigest()[:12]}"
        )

    def get_or_compute(self, name: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return the cached result `name`, calling `compute` if it is absent."""
        path = self._directory / f"{name}.npy"
        if not path.exists():
            result = compute()
            with write_atomically(path) as temp_path:
                np.save(temp_path, result)
        return np.asarray(np.load(path))

    def clear(self) -> None:
        """Delete the cache."""
        shutil.rmtree(self._directory)


def quantise_network(
    source: Path,
    name: str,
    run: Run,
    task: ModelTask,
    split: Split,
    step_cache: StepCache,
    pass_count: int,
    min_agreement: float,
) -> QuantisationResult:
    """Convert `source`, and fit the head to `pass_count` int8 embeddings of each augmented example."""
    rng = np.random.default_rng(run.seed)
    order = np.resize(rng.permutation(len(split.training)), _CALIBRATION_SAMPLE_COUNT)
    samples = [task.augment_example(split.training[index], rng) for index in order]
    trained = TrainedNetwork(source, samples[0])
    tflite = step_cache.get_or_compute("tflite", lambda: np.frombuffer(trained.to_int8(samples), np.uint8)).tobytes()
    network, original = Network(tflite), Network(trained.to_float32())
    labels = collect_labels(split.training)
    indices = {label: index for index, label in enumerate(labels)}
    embeddings = [_embed_training(task, network, split, step_cache, run.seed, index) for index in range(pass_count)]
    head = fit_head(np.concatenate(embeddings), np.array([indices[item.label] for item in split.training]))

    extra = [split.training[index] for index in order if split.training[index].path]
    compared = [*split.validation, *extra][: max(len(split.validation), _MIN_COMPARISON_COUNT)]
    views = [task.embed_example(network, example) for example in track_progress(compared, "Running int8")]
    float_views = [task.embed_example(original, example) for example in track_progress(compared, "Running float")]
    agreement = _check_agreement(head, views, float_views, min_agreement)

    views = views[: len(split.validation)]
    augmented_views = [
        task.embed_augmented_example(network, example, rng)
        for example in track_progress(split.validation, "Calibrating")
    ]
    similarities = np.stack([head.compute_similarities(example_views) for example_views in views + augmented_views])
    manifest = Manifest(
        kind=run.kind,
        name=name,
        input=task.settings,
        calibration=fit_calibration(
            similarities, np.tile([indices[item.label] for item in split.validation], 2), labels
        ),
        labels=labels,
        held_out=run.held_out,
        trained_on_simulation=task.is_simulated,
    )
    return QuantisationResult(Bundle(manifest, tflite, head, card=""), views, agreement)


def _embed_training(
    task: ModelTask, network: Network, split: Split, step_cache: StepCache, seed: int, index: int
) -> Floats:
    rng = np.random.default_rng([seed, index, 1])
    examples = track_progress(split.training, f"Fitting the head, pass {index + 1}")
    return step_cache.get_or_compute(
        f"pass-{index}", lambda: np.stack([network(task.augment_example(item, rng)) for item in examples])
    )


def _check_agreement(
    head: Head, int8: Sequence[Floats], original: Sequence[Floats], min_agreement: float
) -> list[bool]:
    """Compare embeddings too: a head fitted to a degenerate network can give both networks one label."""
    int8_centred, float_centred = (
        np.concatenate(views) - np.concatenate(views).mean(axis=0) for views in (int8, original)
    )
    error = np.linalg.norm(int8_centred - float_centred) / max(float(np.linalg.norm(float_centred)), 1e-12)
    tops = np.array([[head.compute_similarities(views).argmax() for views in network] for network in (int8, original)])
    agreement: list[bool] = (tops[0] == tops[1]).tolist()
    if np.mean(agreement) < min_agreement or error > _MAX_EMBEDDING_ERROR:
        raise MothtrapError(
            f"The int8 network disagrees with the float one, so no bundle was written. They give the same top label "
            f"for {np.mean(agreement):.0%}, where the limit is {min_agreement:.0%}. Their embeddings differ by "
            f"{error:.0%} of the spread between examples, where the limit is {_MAX_EMBEDDING_ERROR:.0%}."
        )
    return agreement
