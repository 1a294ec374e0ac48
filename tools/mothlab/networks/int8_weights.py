"""Initialises the dense layers of a Keras model from its int8 TFLite conversion, for fine-tuning."""

import re
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mothlab.networks.tensorflow_setup import keras


def load_int8_weights(model: keras.Model, network_file: Path) -> None:
    """Copy the dequantised weights into `model`. Raise `ValueError` unless the dense layers correspond one to one.

    The converter folds batch normalisation into the weights; the model's own starts again from the identity.
    """
    network = schema.ModelT.InitFromPackedBuf(network_file.read_bytes())
    graph, weights = network.subgraphs[0], {}

    def dequantise(index: int, dtype: type) -> np.ndarray:
        tensor = graph.tensors[index]
        values: np.ndarray = np.frombuffer(network.buffers[tensor.buffer].data, dtype).reshape(tensor.shape)
        return np.asarray(values.T * tensor.quantization.scale, np.float32)

    for operator in graph.operators:
        if network.operatorCodes[operator.opcodeIndex].builtinCode == schema.BuiltinOperator.FULLY_CONNECTED:
            _, kernel, bias = operator.inputs
            name = graph.tensors[operator.outputs[0]].name.decode()
            weights[_get_layer_number(name)] = [dequantise(kernel, np.int8), dequantise(bias, np.int32)]
    layers = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    layers.sort(key=lambda layer: _get_layer_number(layer.name))
    for layer, number in zip(layers, sorted(weights), strict=True):
        layer.set_weights(weights[number])


def _get_layer_number(name: str) -> float:
    """Keras numbers its layers in order of creation. The converter keeps the names, except that of the output."""
    return int(found[1] or 0) if (found := re.search(r"dense(?:_(\d+))?", name)) else np.inf
