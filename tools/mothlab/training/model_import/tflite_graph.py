"""Edits a TFLite classifier into a bundle's network: RGB pixels in, an embedding and logits out."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import ai_edge_litert.schema_py_generated as schema
import numpy as np
from ai_edge_litert.tools import flatbuffer_utils
from numpy.typing import NDArray

from mothtrap.errors import InputError

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType
_DENSE_OPS = (_OP.FULLY_CONNECTED, _OP.CONV_2D)
_SOFTMAX_OPS = (_OP.SOFTMAX, _OP.LOG_SOFTMAX)
_VALUE_PRESERVING_OPS = (_OP.QUANTIZE, _OP.DEQUANTIZE, _OP.RESHAPE, _OP.SQUEEZE)


class TfliteGraph:
    """A mutable TFLite model with one image input."""

    def __init__(self, tflite: bytes) -> None:
        self._model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(tflite))
        self._graph = self._model.subgraphs[0]

    def serialise(self) -> bytes:
        """Return the model as a TFLite file."""
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self._model))

    @property
    def is_channels_first(self) -> bool:
        """Whether the input layout is NCHW."""
        return bool(self._graph.tensors[self._graph.inputs[0]].shape[3] != 3)

    @property
    def has_int8_weights(self) -> bool:
        """Whether any convolution or dense layer is already quantised."""
        return any(weights.type in (_TYPE.INT8, _TYPE.UINT8) for weights in self._get_dense_weights())

    def count_multiply_adds(self) -> int:
        """Return the multiply-adds of all convolutions and dense layers in one pass."""
        count = 0
        for operator in self._graph.operators:
            if (code := self._get_code(operator)) in (*_DENSE_OPS, _OP.DEPTHWISE_CONV_2D):
                weights, output = (
                    self._graph.tensors[index].shape for index in (operator.inputs[1], operator.outputs[0])
                )
                window = weights[1:3] if code == _OP.DEPTHWISE_CONV_2D else weights[1:]
                count += math.prod(map(int, output)) * math.prod(map(int, window))
        return count

    def select_outputs(self, output_position: int) -> None:
        """Replace the outputs by `logits`, the given output before any softmax, and `embedding`, its layer's input."""
        producers = {int(index): operator for operator in self._graph.operators for index in operator.outputs}
        logits = ancestor = int(self._graph.outputs[output_position])
        while ancestor in producers and self._get_code(producers[ancestor]) in _VALUE_PRESERVING_OPS:
            ancestor = int(producers[ancestor].inputs[0])
        if ancestor in producers and self._get_code(producers[ancestor]) in _SOFTMAX_OPS:
            logits = int(producers[ancestor].inputs[0])
        embedding, required, queue = None, set(), deque([logits])
        while queue:
            if (operator := producers.get(queue.popleft())) and id(operator) not in required:
                required.add(id(operator))
                queue.extend(map(int, operator.inputs))
                if embedding is None and self._get_code(operator) in _DENSE_OPS:
                    embedding = int(operator.inputs[0])
        if embedding is None:
            raise InputError("The model has no dense or convolutional layer before its output.")
        self._graph.operators = [operator for operator in self._graph.operators if id(operator) in required]
        # The calibrator rejects a model that lists an operator code which no operator uses.
        used_indexes = sorted({operator.opcodeIndex for operator in self._graph.operators})
        self._model.operatorCodes = [self._model.operatorCodes[index] for index in used_indexes]
        for operator in self._graph.operators:
            operator.opcodeIndex = used_indexes.index(operator.opcodeIndex)
        self._graph.outputs = [self._flatten(embedding), self._flatten(logits)]
        self._write_signature()

    def quantise_weights(self, min_weight_count: int) -> None:
        """Store layers of `min_weight_count` weights or more as int8. LiteRT quantises their inputs for each image."""
        for tensor in self._get_dense_weights():
            buffer = self._model.buffers[tensor.buffer]
            if tensor.type == _TYPE.FLOAT32 and buffer.data is not None and math.prod(tensor.shape) >= min_weight_count:
                weights = np.frombuffer(bytes(buffer.data), np.float32).reshape(tensor.shape[0], -1)
                scales = np.maximum(np.abs(weights).max(axis=1), 1e-12) / 127
                buffer.data = np.rint(weights / scales[:, None]).astype(np.int8).view(np.uint8).ravel()
                tensor.type, tensor.quantization = _TYPE.INT8, _create_quantisation(scales.tolist())

    def prepend_normalisation(self, gain: NDArray[np.float32], offset: NDArray[np.float32]) -> None:
        """Replace the input by uint8 NHWC pixels, which are multiplied by `gain` and added to `offset`."""
        original_operators, self._graph.operators = self._graph.operators, []
        target_index = int(self._graph.inputs[0])
        target = self._graph.tensors[target_index]
        is_channels_first = self.is_channels_first
        shape = [int(target.shape[axis]) for axis in ((0, 2, 3, 1) if is_channels_first else range(4))]
        image = self._add_tensor(shape, _TYPE.UINT8, _create_quantisation([1.0]))
        value = self._add_operator(_OP.DEQUANTIZE, [image], self._add_tensor(shape))
        value = self._add_operator(_OP.MUL, [value, self._add_constant(gain)], self._add_tensor(shape))
        value = self._add_operator(_OP.ADD, [value, self._add_constant(offset)], self._add_tensor(shape))
        if is_channels_first:
            permutation = self._add_constant(np.array([0, 3, 1, 2], np.int32))
            value = self._add_operator(_OP.TRANSPOSE, [value, permutation], self._add_tensor(target.shape))
        if target.type == _TYPE.FLOAT32:
            self._graph.operators[-1].outputs = [target_index]
        else:
            if target.quantization is None or target.quantization.scale is None:
                target.quantization = _create_quantisation([1.0])
            self._add_operator(_OP.QUANTIZE, [value], target_index)
        self._graph.operators += original_operators
        self._graph.inputs = [image]
        self._write_signature()

    def _get_code(self, operator: Any) -> int:
        return int(
            flatbuffer_utils.get_builtin_code_from_operator_code(self._model.operatorCodes[operator.opcodeIndex])
        )

    def _get_dense_weights(self) -> list[Any]:
        operators = (operator for operator in self._graph.operators if self._get_code(operator) in _DENSE_OPS)
        return [self._graph.tensors[operator.inputs[1]] for operator in operators]

    def _flatten(self, index: int) -> int:
        tensor = self._graph.tensors[index]
        if len(tensor.shape) == 2:
            return index
        shape = np.array([1, math.prod(map(int, tensor.shape))], np.int32)
        output = self._add_tensor(shape.tolist(), tensor.type, tensor.quantization)
        return self._add_operator(_OP.RESHAPE, [index, self._add_constant(shape)], output)

    def _add_tensor(self, shape: Sequence[int], data_type: int = _TYPE.FLOAT32, quantisation: Any = None) -> int:
        index = len(self._graph.tensors)
        tensor = schema.TensorT(shape=list(shape), type=data_type, name=f"import_{index}", quantization=quantisation)
        self._graph.tensors.append(tensor)
        return index

    def _add_constant(self, values: NDArray[Any]) -> int:
        index = self._add_tensor(values.shape, _TYPE.INT32 if values.dtype == np.int32 else _TYPE.FLOAT32)
        self._graph.tensors[index].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def _add_operator(self, code: int, inputs: list[int], output: int) -> int:
        operator = schema.OperatorT(opcodeIndex=len(self._model.operatorCodes), inputs=inputs, outputs=[output])
        self._model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        self._graph.operators.append(operator)
        return output

    def _write_signature(self) -> None:
        def map_tensors(names: Sequence[str], indexes: Sequence[int]) -> list[Any]:
            return [schema.TensorMapT(name, int(index)) for name, index in zip(names, indexes, strict=True)]

        inputs = map_tensors(["image"], self._graph.inputs)
        outputs = map_tensors(["embedding", "logits"], self._graph.outputs)
        self._model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default")]


def _create_quantisation(scales: list[float]) -> Any:
    return schema.QuantizationParametersT(scale=scales, zeroPoint=[0] * len(scales))
