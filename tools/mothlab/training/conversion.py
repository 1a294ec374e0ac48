"""Converts a Keras model or a SavedModel to full-integer TFLite."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mothlab.networks.layers import Gather
from mothlab.networks.tensorflow_setup import keras, tf
from mothtrap.errors import InputError
from mothtrap.inference.interpreter import Inputs
from mothtrap.inference.native_logging import suppress_native_logs


class TrainedNetwork:
    """A trained network with batch size 1 and static shapes. Dynamic shapes would split XNNPACK's graph."""

    def __init__(
        self, source: Path, sample: Inputs, *, flatten_output: bool = True, keep_classifier: bool = False
    ) -> None:
        self._specs = {
            name: tf.TensorSpec((1, *values.shape), tf.int32 if values.dtype == np.int32 else tf.float32, name)
            for name, values in sample.items()
        }
        try:
            self._model, embed = _load_saved_model(source) if source.is_dir() else _load_keras(source, keep_classifier)
            reshape = partial(tf.reshape, shape=(1, -1)) if flatten_output else tf.identity
            self._function = tf.function(lambda **inputs: {"embedding": reshape(embed(inputs))})
            self._function = self._function.get_concrete_function(**self._specs)
        except (ValueError, OSError, KeyError, TypeError) as error:
            shapes = ", ".join(f"{name} {values.shape}" for name, values in sample.items())
            raise InputError(f"{source} is not a Keras model or SavedModel that takes {shapes}: {error}") from error

    def to_float32(self) -> bytes:
        """Convert without quantisation. LiteRT runs single images far faster than TensorFlow."""
        with open_converter(self._function, self._model) as converter:
            return bytes(converter.convert())

    def _add_batch_axis(self, inputs: Inputs) -> dict[str, NDArray[Any]]:
        return {name: inputs[name][np.newaxis].astype(spec.dtype.as_numpy_dtype) for name, spec in self._specs.items()}

    def to_int8(self, samples: Sequence[Inputs]) -> bytes:
        """Convert to int8, calibrating activation ranges on `samples`."""
        takes_pixels = all(values.dtype == np.uint8 for values in samples[0].values())

        def generate_batches() -> Iterator[dict[str, NDArray[Any]]]:
            batches = [self._add_batch_axis(sample) for sample in samples]
            if takes_pixels:  # calibrating on 0 to 255 gives the input a scale of 1
                for pixels in batches[0].values():
                    pixels[0, 0, :2] = [[0], [255]]
            yield from batches

        with open_converter(self._function, self._model) as converter:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = generate_batches
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = tf.uint8 if takes_pixels else tf.int8
            converter.inference_output_type = tf.int8
            return bytes(converter.convert())


@contextlib.contextmanager
def open_converter(concrete_function: Any, tracked_variables: Any) -> Iterator[Any]:
    """Provide a `TFLiteConverter` for a function and the variables that it reads. Its errors become `InputError`."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(), suppress_native_logs():
        warnings.filterwarnings("ignore", "Statistics for quantized inputs")  # the samples provide them
        warnings.filterwarnings("ignore", r"\s*Warning: tf.lite.Interpreter")  # the converter uses it itself
        holder = tf.Module()
        holder.tracked = tracked_variables
        tf.saved_model.save(holder, directory, signatures=concrete_function)
        try:
            yield tf.lite.TFLiteConverter.from_saved_model(directory)
        except Exception as error:  # the converter's own error class is not public
            raise InputError(f"The network cannot be converted to TFLite: {error}") from error


def _load_keras(path: Path, keep_classifier: bool) -> tuple[Any, Callable[[dict[str, Any]], Any]]:
    """Load a Keras model. Its final softmax layer, which the head replaces, is removed unless `keep_classifier`."""
    model = keras.models.load_model(path, {"Gather": Gather}, compile=False)
    last = model.layers[-1]
    is_classifier = isinstance(last, keras.layers.Dense) and last.activation is keras.activations.softmax
    embedder = keras.Model(model.inputs, last.input if is_classifier and not keep_classifier else model.outputs[0])
    names = [tensor.name for tensor in model.inputs]
    variables = [variable.value for variable in embedder.variables]
    return variables, lambda inputs: embedder(list(_match_input_names(inputs, names).values()), training=False)


def _load_saved_model(directory: Path) -> tuple[Any, Callable[[dict[str, Any]], Any]]:
    """Load a SavedModel whose only output is the embedding."""
    model = tf.saved_model.load(str(directory))
    serve = model.signatures["serving_default"]
    names = list(serve.structured_input_signature[1])
    if len(serve.structured_outputs) != 1:
        raise ValueError("it has several outputs")
    return model, lambda inputs: next(iter(serve(**_match_input_names(inputs, names)).values()))


def _match_input_names(inputs: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Match several inputs by name. A single input may have any name."""
    if len(inputs) == len(names) == 1:
        return dict(zip(names, inputs.values(), strict=True))
    return {name: inputs[name] for name in names}
