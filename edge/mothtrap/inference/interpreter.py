"""Runs a TFLite network that has named inputs and outputs."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from mothtrap.inference.heads import Floats
from mothtrap.inference.native_logging import suppress_native_logs

Inputs = Mapping[str, NDArray[Any]]
"""One example's arrays by input name, with no batch axis."""
Embedder = Callable[[Inputs], Floats]

_LIMITS = {dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in (np.int8, np.uint8, np.int16)}


class Network:
    """A single-threaded LiteRT interpreter. It is not thread-safe."""

    def __init__(self, tflite: bytes) -> None:
        self._interpreter: Any = cast(Any, Interpreter)(model_content=tflite, num_threads=1)
        with suppress_native_logs():
            signature = self._interpreter.get_signature_runner()
            self._inputs = signature.get_input_details()
            self._outputs = dict(sorted(signature.get_output_details().items()))
            del signature  # LiteRT rejects allocate_tensors while a runner refers to the interpreter
            self._interpreter.allocate_tensors()

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input by name, without the batch axis."""
        return {name: tuple(map(int, details["shape"][1:])) for name, details in self._inputs.items()}

    @property
    def output_size(self) -> int:
        """The length of the vector that a call returns."""
        return sum(int(details["shape"].prod()) for details in self._outputs.values())

    def run(self, inputs: Inputs) -> dict[str, Floats]:
        """Return the dequantised outputs for one example, sorted by name and without the batch axis."""
        for name, details in self._inputs.items():
            self._interpreter.set_tensor(details["index"], quantise_input(inputs[name], details)[np.newaxis])
        self._interpreter.invoke()
        return {name: self._read_output(details) for name, details in self._outputs.items()}

    def __call__(self, inputs: Inputs) -> Floats:
        """Return the outputs for one example as one vector: `embedding`, then `logits` if the network has them."""
        return np.concatenate(list(self.run(inputs).values()), axis=None)

    def _read_output(self, details: Mapping[str, Any]) -> Floats:
        scale, zero_point = details["quantization"]
        values = self._interpreter.get_tensor(details["index"])[0].astype(np.float32)
        return np.asarray((values - zero_point) * np.float32(scale or 1))


def quantise_input(values: NDArray[Any], details: Mapping[str, Any]) -> NDArray[Any]:
    """Convert `values` to the type and scale of the input tensor that LiteRT's `details` describe."""
    scale, zero_point = details["quantization"]
    dtype = details["dtype"]
    if not scale or (scale, zero_point, dtype) == (1, 0, values.dtype):  # float input, or uint8 pixels with unit scale
        return np.ascontiguousarray(values, dtype)
    min_value, max_value = _LIMITS[dtype]
    return np.asarray(np.minimum(np.maximum(np.rint(values / scale) + zero_point, min_value), max_value), dtype)
