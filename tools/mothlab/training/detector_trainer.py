"""Trains the detector, from ImageNet weights, a bundle or an earlier run."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mothlab.datasets.detector_scenes import SceneSources
from mothlab.datasets.detector_targets import DetectorBatch, generate_batches
from mothlab.networks.detector import (
    build_detector,
    compute_detection_loss,
    freeze_early_stages,
    load_backbone_weights,
    load_quantised_weights,
)
from mothlab.networks.mobilenet import download_weights
from mothlab.networks.tensorflow_setup import keras
from mothlab.training.runs import NETWORK_FILE, Run
from mothtrap.errors import InputError
from mothtrap.inference.bundle import read_bundle
from mothtrap.io.atomic_write import write_atomically

STEPS_PER_EPOCH = 25

_CHECKPOINT_FILE = "checkpoint.keras"
_PRETRAINING_RATE, _FINE_TUNING_RATE = 2e-3, 2e-4
_WARMUP_FRACTION = 0.06


def train_detector(run: Run, sources: SceneSources, directory: Path, report: Callable[[str], None]) -> None:
    """Train or resume `run`, with a checkpoint in `directory` after each epoch, and write the final network there."""
    keras.utils.set_random_seed(run.seed)
    checkpoint = directory / _CHECKPOINT_FILE
    if checkpoint.exists():
        model = keras.models.load_model(checkpoint)
    else:
        model = _initialise_detector(run)
        compile_detector(model)
    epochs = range(int(model.optimizer.iterations) // STEPS_PER_EPOCH, run.epochs)

    def save_model(path: Path) -> None:
        with write_atomically(path) as temp_path:
            model.save(temp_path)

    def finish_epoch(epoch_count: int, loss: float) -> None:
        save_model(checkpoint)
        report(f"Epoch {epoch_count} of {run.epochs}: loss {loss:.3f}")

    if epochs:
        batches = generate_batches(sources, np.random.default_rng([run.seed, epochs.start]))
        learning_rate = run.learning_rate or (_FINE_TUNING_RATE if run.start_from else _PRETRAINING_RATE)
        fit_detector(model, batches, epochs, learning_rate, finish_epoch)
    save_model(directory / NETWORK_FILE)


def compile_detector(model: keras.Model) -> None:
    """Attach the loss and AdamW to `model`."""
    optimiser = keras.optimizers.AdamW(weight_decay=0.02, beta_2=0.99, global_clipnorm=5.0)
    model.compile(optimiser, compute_detection_loss)


def fit_detector(
    model: keras.Model,
    batches: Iterator[DetectorBatch],
    epochs: range,
    learning_rate: float,
    on_epoch_end: Callable[[int, float], None],
) -> None:
    """Train the compiled `model`, with a linear warm-up to `learning_rate` and a cosine decay that ends with `epochs`.

    `epochs` starts above 0 to resume. `on_epoch_end` receives the number of completed epochs and the last one's loss.
    """

    def get_learning_rate(epoch: int) -> float:
        progress = (epoch + 0.5) / epochs.stop
        return learning_rate * min(progress / _WARMUP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2

    callbacks = [
        keras.callbacks.LearningRateScheduler(get_learning_rate),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: on_epoch_end(epoch + 1, logs["loss"])),
    ]
    model.fit(
        batches,
        initial_epoch=epochs.start,
        epochs=epochs.stop,
        steps_per_epoch=STEPS_PER_EPOCH,
        callbacks=callbacks,
        shuffle=False,
        verbose=0,
    )


def _initialise_detector(run: Run) -> keras.Model:
    if not run.start_from:
        model = build_detector()
        load_backbone_weights(model, download_weights(run.architecture))
        return model
    source = Path(run.start_from)
    if (source / NETWORK_FILE).exists():
        model = keras.models.load_model(source / NETWORK_FILE, compile=False)
    else:
        model = build_detector()
        try:
            load_quantised_weights(model, read_bundle(source, "detector").tflite)
        except ValueError as error:
            raise InputError(f"Cannot start from {source}: {error}") from error
    freeze_early_stages(model)
    return model
