"""Quantises an outside classifier, and checks the bundle against the original."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from mothlab.datasets.files import list_visible_files
from mothlab.training.classifier_bundle import build_classifier_bundle
from mothlab.training.model_import.normalisation import NORMALISATIONS
from mothlab.training.model_import.source_models import SourceModel
from mothlab.training.model_import.tflite_graph import TfliteGraph
from mothtrap.errors import InputError
from mothtrap.frames import Image
from mothtrap.inference.bundle import Bundle
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.native_logging import suppress_native_logs
from mothtrap.inference.preprocessing import CropSettings, prepare_crop
from mothtrap.inference.region import Region
from mothtrap.io.images import IMAGE_SUFFIXES, read_image
from mothtrap.io.progress import track_progress

MIN_AGREEMENT = 0.97
CONFIDENT_PROBABILITY = 0.5
MIN_CROP_COUNT = 10

_MAX_CROP_COUNT = 400
_MAX_CALIBRATION_COUNT = 100
_MIN_COMPARED_COUNT = 10
# Most of a ResNet-50's int8 error arises in its small first layers, which hold 1% of its weights.
_DYNAMIC_QUANTISATIONS = {
    "int8 weights, with activations quantised for each image": 0,
    "int8 weights, except in layers of under 50,000": 50_000,
}
# An int8 MobileNetV2 of 98 M multiply-adds takes 37 M instructions on an emulated Cortex-A72. Float layers take more.
_INSTRUCTIONS_PER_MULTIPLY_ADD = 0.38


@dataclass(frozen=True)
class ImportedModel:
    """A bundle that agrees with the original model, and the evidence for that."""

    bundle: Bundle
    quantisation: str
    agreement: float
    """The fraction of the compared crops on which both have the same top-1 label."""
    compared_count: int
    confident_fraction: float
    """The fraction of the test crops on which the original is confident."""
    multiply_add_count: int

    def describe(self) -> str:
        """Return the quantisation, agreement and cost as text."""
        return (
            f"Quantisation: {self.quantisation}.\n"
            f"Top-1 agreement with the original: {self.agreement:.1%} of the {self.compared_count} crops on which the "
            "original is most confident, none of which was used for calibration.\n"
            f"Cost of one pass: {self.multiply_add_count / 1e6:,.0f} M multiply-adds, or about "
            f"{self.multiply_add_count * _INSTRUCTIONS_PER_MULTIPLY_ADD / 1e9:.2f} G instructions on a Pi 4 "
            f"(modelled), with {len(self.bundle.tflite) / 1e6:.1f} MB of weights."
        )


def read_calibration_crops(directory: Path) -> list[Image]:
    """Return a seeded sample of the images below `directory`, in random order."""
    paths = list_visible_files(directory, IMAGE_SUFFIXES)
    if len(paths) < MIN_CROP_COUNT:
        raise InputError(f"{directory} holds {len(paths)} images. Calibration needs at least {MIN_CROP_COUNT} crops.")
    return [read_image(paths[index]) for index in np.random.default_rng(0).permutation(len(paths))[:_MAX_CROP_COUNT]]


def import_model(
    source: SourceModel,
    labels: Sequence[str],
    crops: Sequence[Image],
    *,
    name: str,
    normalisation: str,
    settings: CropSettings,
    region: Region | None,
) -> ImportedModel:
    """Return `source` in the fastest int8 form that agrees with it. Raise `InputError` if none does."""
    transform = NORMALISATIONS[normalisation]
    calibration_count = min(len(crops) // 2, _MAX_CALIBRATION_COUNT)
    calibration_crops, test_crops = crops[:calibration_count], crops[calibration_count:]
    expected = np.stack(
        [
            _to_probabilities(source.predict(transform.apply(prepare_crop(crop, settings))))
            for crop in track_progress(test_crops, "Running the original")
        ]
    )
    confidences = expected.max(axis=1)
    is_confident = confidences >= CONFIDENT_PROBABILITY
    compared = np.argsort(-confidences)[: max(int(is_confident.sum()), min(_MIN_COMPARED_COUNT, len(test_crops) // 2))]

    batches = [transform.apply(prepare_crop(crop, settings)) for crop in calibration_crops]
    failures = []
    for quantisation, graph in _quantise(source, batches):
        graph.prepend_normalisation(transform.gain, transform.offset)
        bundle = build_classifier_bundle(
            name, graph.serialise(), labels, calibration_crops, input=settings, region=region
        )
        classifier = MothClassifier(bundle)
        actual = [classifier.compute_label_probabilities(test_crops[index]).argmax() for index in compared]
        agreement = float(np.mean(actual == expected[compared].argmax(axis=1)))
        if agreement >= MIN_AGREEMENT:
            result = ImportedModel(
                bundle, quantisation, agreement, len(compared), float(is_confident.mean()), graph.count_multiply_adds()
            )
            card = (
                f"# {name}\n\nAn imported classifier of {len(labels):,} labels, with {settings.size_px} px input and "
                f"{normalisation} normalisation. The original's licence, training data and limits apply.\n\n"
                f"{result.describe()}\n\nIts accuracy on a trap has not been measured: use `mothlab evaluate`.\n"
            )
            return replace(result, bundle=replace(bundle, card=card))
        failures.append(f"{agreement:.0%} with {quantisation}")
    raise InputError(
        f"The int8 network does not agree with the original on {MIN_AGREEMENT:.0%} of {len(compared)} crops "
        f"({'; '.join(failures)}), so nothing was written. The original is confident on {is_confident.mean():.0%} of "
        "the crops: if that is low, check --normalise, and calibrate on insects that the model knows."
    )


def _to_probabilities(output: NDArray[Any]) -> NDArray[np.float64]:
    values = output.ravel().astype(np.float64)
    is_normalised = values.min() >= 0 and values.max() <= 1 and values.sum() <= 1.1  # int8 outputs are rounded
    return values if is_normalised else np.asarray(softmax(values))


def _quantise(source: SourceModel, batches: Sequence[NDArray[np.float32]]) -> Iterator[tuple[str, TfliteGraph]]:
    """Yield the int8 forms of `source` with their descriptions, fastest first."""
    graph = TfliteGraph(source.tflite)
    graph.select_outputs(source.output_position)
    if graph.has_int8_weights:
        yield "the file's own", graph
        return
    yield "int8 weights and activations", TfliteGraph(_quantise_activations(graph, batches))
    # Fixed activation ranges ruin networks with SiLU or squeeze-and-excitation layers, such as EfficientNet.
    float_tflite = graph.serialise()
    for description, min_weight_count in _DYNAMIC_QUANTISATIONS.items():
        graph = TfliteGraph(float_tflite)
        graph.quantise_weights(min_weight_count)
        yield description, graph


def _quantise_activations(graph: TfliteGraph, batches: Sequence[NDArray[np.float32]]) -> bytes:
    # These are the two steps of TFLiteConverter's quantisation, which itself accepts no TFLite file.
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    inputs = [
        [np.ascontiguousarray(batch.transpose(0, 3, 1, 2)) if graph.is_channels_first else batch] for batch in batches
    ]
    with warnings.catch_warnings(action="ignore"), suppress_native_logs():
        return bytes(mlir_quantize(Calibrator(graph.serialise()).calibrate(lambda: iter(inputs))))
