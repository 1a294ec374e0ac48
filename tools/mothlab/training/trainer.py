"""The training loop. Each epoch is seeded by its index, so a resumed run gives the same weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothlab.datasets.examples import Batch, Example, Split, collect_labels
from mothlab.networks.int8_weights import load_int8_weights
from mothlab.networks.recipe import Recipe
from mothlab.networks.tensorflow_setup import keras, tf
from mothlab.training.model_task import ModelTask
from mothlab.training.runs import CHECKPOINT_FILE, HISTORY_FILE, NETWORK_FILE, Run
from mothtrap.errors import InputError, MothtrapError
from mothtrap.inference.heads import normalise_l2
from mothtrap.io.atomic_write import write_atomically
from mothtrap.io.csv_tables import write_csv
from mothtrap.io.progress import show_progress_bar

_COSINE_SCALE = 20.0
_LABEL_SMOOTHING = 0.1
_WARM_UP_FRACTION = 0.04


class Epoch(NamedTuple):
    """One row of `history.csv`."""

    epoch: int
    loss: float
    training_accuracy: float
    validation_accuracy: float
    """On one augmented view per example, so it is lower than the bundle's accuracy."""

    def __str__(self) -> str:
        return (
            f"Epoch {self.epoch}: loss {self.loss:.3f}; of single augmented views, {self.training_accuracy:.1%} right "
            f"in training and {self.validation_accuracy:.1%} in validation"
        )


class _CosineClassifier(keras.layers.Layer):  # type: ignore[misc]
    """Trains embeddings for the cosine similarity that the bundle's head uses."""

    def __init__(self, class_means: NDArray[np.float32]) -> None:
        super().__init__()
        self.directions = self.add_weight(class_means.shape, initializer="zeros")
        self.directions.assign(class_means)

    def call(self, embeddings: Any) -> Any:
        directions = keras.ops.transpose(keras.ops.normalize(self.directions))
        return _COSINE_SCALE * keras.ops.normalize(embeddings) @ directions


class _BatchLoader:
    def __init__(self, task: ModelTask, split: Split, size: int) -> None:
        self._task = task
        self.size = min(size, len(split.training))
        self.indices = {label: epoch_index for epoch_index, label in enumerate(collect_labels(split.training))}
        self._one_hot = np.eye(len(self.indices), dtype=np.float32)

    def iter_batches(self, examples: Sequence[Example], rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        for start in range(0, len(examples), self.size):
            chosen = examples[start : start + self.size]
            inputs = [self._task.augment_example(example, rng, progress) for example in chosen]
            stacked = {name: np.stack([item[name] for item in inputs]) for name in inputs[0]}
            yield stacked, self._one_hot[[self.indices[example.label] for example in chosen]]


def train_network(
    run: Run, task: ModelTask, split: Split, directory: Path, report: Callable[[Epoch], None]
) -> list[Epoch]:
    """Train, resuming from any checkpoint in `directory`, and save the embedding network there."""
    keras.utils.set_random_seed(run.seed)
    recipe = task.build_recipe(run.architecture, run.hyperparameters)
    recipe = replace(
        recipe, learning_rate=run.learning_rate or recipe.learning_rate, mix=recipe.mix if run.mix else None
    )
    if run.start_from:
        _copy_weights(Path(run.start_from), recipe.embedder)
    history = (
        _fit_network(run, recipe, _BatchLoader(task, split, recipe.batch_size), split, directory, report)
        if run.epochs
        else []
    )
    with write_atomically(directory / NETWORK_FILE) as temp_path:
        recipe.embedder.save(temp_path)
    return history


def _copy_weights(earlier_run: Path, embedder: keras.Model) -> None:
    try:
        if (int8_file := earlier_run / "network.tflite").is_file():
            load_int8_weights(embedder, int8_file)
        else:
            embedder.load_weights(earlier_run / NETWORK_FILE)
    except (ValueError, OSError) as error:
        raise InputError(f"{earlier_run} holds no finished network of the same architecture to start from.") from error


def _fit_network(
    run: Run, recipe: Recipe, loader: _BatchLoader, split: Split, directory: Path, report: Callable[[Epoch], None]
) -> list[Epoch]:
    step_count = len(split.training) // loader.size
    # A checkpoint overwrites the initial classifier, so one example per class is enough to set its shape.
    resuming = (directory / CHECKPOINT_FILE).exists()
    initial_examples = (
        list({example.label: example for example in split.training}.values()) if resuming else split.training
    )
    model = add_classifier(recipe, len(loader.indices), lambda: _embed_all(recipe, loader, initial_examples, run.seed))
    _compile_model(model, recipe, step_count * run.epochs)
    history = _load_checkpoint(model, directory / CHECKPOINT_FILE)
    with show_progress_bar("Training", step_count * (run.epochs - len(history))) as advance:
        for epoch_index in range(len(history), run.epochs):
            rng = np.random.default_rng([run.seed, epoch_index])
            progress = (epoch_index + 1) / run.epochs
            order = [
                split.training[index] for index in rng.permutation(len(split.training))[: step_count * loader.size]
            ]
            metrics = []
            for batch in loader.iter_batches(order, rng, progress):
                metrics.append(model.train_on_batch(*(recipe.mix(batch, rng) if recipe.mix else batch)))
                advance(1)
            loss, accuracy = np.mean(metrics, axis=0)
            if not np.isfinite(loss):
                raise MothtrapError(f"Training diverged in epoch {epoch_index + 1}. Try another --seed.")
            validation = loader.iter_batches(split.validation, np.random.default_rng(run.seed), progress)
            is_correct = np.concatenate([model.predict_on_batch(x).argmax(1) == y.argmax(1) for x, y in validation])
            history.append(
                Epoch(epoch_index + 1, *(round(float(value), 4) for value in (loss, accuracy, is_correct.mean())))
            )
            _save_checkpoint(model, history, directory)
            report(history[-1])
    return history


def _embed_all(recipe: Recipe, loader: _BatchLoader, examples: Sequence[Example], seed: int) -> tuple[Any, Any]:
    initial_examples = loader.iter_batches(examples, np.random.default_rng(seed), 0.0)
    embeddings, indices = zip(
        *((recipe.embedder.predict_on_batch(x), y.argmax(1)) for x, y in initial_examples), strict=True
    )
    return np.concatenate(embeddings), np.concatenate(indices)


def add_classifier(recipe: Recipe, class_count: int, embed_all: Callable[[], tuple[Any, Any]]) -> keras.Model:
    """Add the training-only layers. A cosine classifier is initialised to the class means."""
    features = recipe.embedder.output
    if recipe.cosine_classifier:
        embeddings, indices = embed_all()
        mean, variance = embeddings.mean(axis=0), embeddings.var(axis=0)
        standardise = keras.layers.BatchNormalization(center=False, scale=False, momentum=0.9, epsilon=0.01)
        features = standardise(features)
        standardise.set_weights([mean, variance])
        standard = (embeddings - mean) / np.sqrt(variance + standardise.epsilon)
        classifier = _CosineClassifier(
            normalise_l2(np.stack([standard[indices == n].mean(axis=0) for n in range(class_count)]))
        )
    else:
        classifier = keras.layers.Dense(class_count)
    return keras.Model(recipe.embedder.input, classifier(keras.layers.Dropout(recipe.dropout)(features)))


def _compile_model(model: keras.Model, recipe: Recipe, step_count: int) -> None:
    learning_rate, smoothing = recipe.learning_rate, 0.0
    if recipe.cosine_classifier:
        warm_up = round(step_count * _WARM_UP_FRACTION)
        learning_rate = keras.optimizers.schedules.CosineDecay(
            0.0, step_count - warm_up, warmup_target=learning_rate, warmup_steps=warm_up + 1
        )
        smoothing = _LABEL_SMOOTHING
    settings = {"learning_rate": learning_rate, "weight_decay": recipe.weight_decay}
    model.compile(
        keras.optimizers.get({"class_name": recipe.optimiser, "config": settings}),
        keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing),
        metrics=["accuracy"],
        jit_compile=bool(tf.config.list_physical_devices("GPU")),  # XLA is ten times slower on a CPU
    )
    model.optimizer.build(model.trainable_variables)


def _get_state_variables(model: keras.Model) -> list[Any]:
    return [*model.variables, *model.optimizer.variables]


def _save_checkpoint(model: keras.Model, history: list[Epoch], directory: Path) -> None:
    with write_atomically(directory / CHECKPOINT_FILE) as temp_path:
        np.savez(temp_path, *(variable.numpy() for variable in _get_state_variables(model)), history=np.array(history))
    write_csv(directory / HISTORY_FILE, Epoch._fields, history)


def _load_checkpoint(model: keras.Model, checkpoint: Path) -> list[Epoch]:
    if not checkpoint.exists():
        return []
    with np.load(checkpoint) as saved:
        for index, variable in enumerate(_get_state_variables(model)):
            variable.assign(saved[f"arr_{index}"])
        return [Epoch(int(epoch_index), *metrics) for epoch_index, *metrics in saved["history"].tolist()]
