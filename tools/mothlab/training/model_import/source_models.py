"""Loads an outside classifier in its own runtime, and converts it to TFLite without quantisation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from mothlab.networks.tensorflow_setup import keras, tf
from mothlab.training.conversion import open_converter
from mothtrap.errors import InputError
from mothtrap.inference.interpreter import quantise_input
from mothtrap.inference.native_logging import suppress_native_logs

type Batch = NDArray[np.float32]
"""One normalised image, with the shape (1, height, width, 3)."""

_TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")


@dataclass(frozen=True)
class SourceModel:
    """An outside classifier."""

    size_px: int
    predict: Callable[[Batch], NDArray[Any]]
    """Returns the logits or probabilities of the original model, in its own runtime."""
    tflite: bytes
    output_position: int = 0
    """Which output of `tflite` has one value for each label."""


def load_source_model(path: Path, label_count: int, size_px: int | None, architecture: str | None) -> SourceModel:
    """Load the ONNX, TFLite, Keras or PyTorch file `path`. `size_px` is needed only if the file does not fix it."""
    suffix = path.suffix.lower()
    try:
        if suffix in _TORCH_SUFFIXES:
            return _load_torch(path, label_count, size_px, architecture)
        if suffix == ".onnx":
            return _load_onnx(path, label_count, size_px)
        if suffix == ".tflite":
            return _load_tflite(path, label_count, size_px)
        if suffix in (".keras", ".h5"):
            return _load_keras(path, label_count, size_px)
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # each runtime has its own exception types
        raise InputError(f"{path} cannot be imported as a {suffix} classifier: {error}") from error
    raise InputError(f"{path} is not .onnx, .tflite, .keras, .h5 or PyTorch weights ({', '.join(_TORCH_SUFFIXES)}).")


def _resolve_input(shapes: Sequence[Sequence[Any]], size_px: int | None) -> tuple[int, bool]:
    """Return the input's side, and whether its layout is NCHW."""
    if len(shapes) != 1 or len(shapes[0]) != 4 or 3 not in (shapes[0][1], shapes[0][3]):
        raise InputError(
            f"The model must have one RGB image input, but its input shapes are {list(map(list, shapes))}."
        )
    is_channels_first = shapes[0][3] != 3
    sides = {side for side in (shapes[0][2:] if is_channels_first else shapes[0][1:3]) if isinstance(side, int)}
    sides |= {size_px} if size_px else set()
    if len(sides) != 1:
        reason = f"its sides and --size give {sorted(sides)}" if sides else "it does not fix a size: set --size"
        raise InputError(f"The model needs one square input size, but {reason}.")
    return sides.pop(), is_channels_first


def _find_output(sizes: Sequence[int], label_count: int) -> int:
    if label_count not in sizes:
        raise InputError(
            f"The label list has {label_count} labels, but the model's outputs have the sizes {list(sizes)}."
        )
    return sizes.index(label_count)


def _convert_function(function: Callable[[Any], Any], size_px: int, variables: object = None) -> bytes:
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec((1, size_px, size_px, 3)))
    with open_converter(concrete, variables) as converter:
        return bytes(converter.convert())


def _load_onnx(path: Path, label_count: int, size_px: int | None) -> SourceModel:
    import onnx
    import onnxruntime

    from mothlab.training.model_import.onnx_translation import FeatureMap, translate_graph

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    size_px, is_channels_first = _resolve_input([tensor.shape for tensor in session.get_inputs()], size_px)

    def run(image: Batch) -> Any:
        return session.run(
            None, {session.get_inputs()[0].name: image.transpose(0, 3, 1, 2) if is_channels_first else image}
        )

    position = _find_output(
        [output.size for output in run(np.zeros((1, size_px, size_px, 3), np.float32))], label_count
    )
    model, name = onnx.load(path), session.get_outputs()[position].name
    tflite = _convert_function(
        lambda image: translate_graph(model, FeatureMap(image) if is_channels_first else image, name), size_px
    )
    return SourceModel(size_px, lambda image: run(image)[position], tflite)


def _load_torch(path: Path, label_count: int, size_px: int | None, architecture: str | None) -> SourceModel:
    if not architecture:
        raise InputError(f"{path} holds only weights. Name their timm or torchvision network with --architecture.")
    from mothlab.training.model_import.onnx_translation import FeatureMap, translate_graph
    from mothlab.training.model_import.torch_models import TorchClassifier

    classifier = TorchClassifier(path, architecture, label_count)
    size_px = size_px or classifier.default_size_px
    model = classifier.export_onnx(size_px)
    name = model.graph.output[0].name
    tflite = _convert_function(lambda image: translate_graph(model, FeatureMap(image), name), size_px)
    return SourceModel(size_px, classifier.predict, tflite)


def _load_keras(path: Path, label_count: int, size_px: int | None) -> SourceModel:
    model = keras.models.load_model(path, compile=False)
    size_px, _ = _resolve_input([tensor.shape for tensor in model.inputs], size_px)
    position = _find_output([math.prod(tensor.shape[1:]) for tensor in model.outputs], label_count)

    def predict(image: Any) -> Any:
        return keras.tree.flatten(model(image, training=False))[position]

    tflite = _convert_function(predict, size_px, [variable.value for variable in model.variables])
    return SourceModel(size_px, lambda image: np.asarray(predict(image)), tflite)


def _load_tflite(path: Path, label_count: int, size_px: int | None) -> SourceModel:
    tflite = path.read_bytes()
    with suppress_native_logs():
        interpreter: Any = Interpreter(model_content=tflite)  # type: ignore[no-untyped-call]
        interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    size_px, is_channels_first = _resolve_input([details["shape"].tolist() for details in inputs], size_px)
    position = _find_output([int(details["shape"].prod()) for details in outputs], label_count)

    def predict(image: Batch) -> NDArray[Any]:
        values = image.transpose(0, 3, 1, 2) if is_channels_first else image
        interpreter.set_tensor(inputs[0]["index"], quantise_input(values, inputs[0]))
        interpreter.invoke()
        scale, zero_point = outputs[position]["quantization"]
        return np.asarray(
            (interpreter.get_tensor(outputs[position]["index"]).astype(float) - zero_point) * (scale or 1)
        )

    return SourceModel(size_px, predict, tflite, position)
