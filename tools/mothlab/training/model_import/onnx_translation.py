"""Translates a convolutional ONNX graph to TensorFlow operations, with feature maps in TFLite's NHWC layout."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from mothlab.networks.tensorflow_setup import tf
from mothtrap.errors import InputError

type Attributes = dict[str, Any]

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True)
class FeatureMap:
    """An NCHW value of the ONNX graph, stored as an NHWC tensor so that convolutions need no transposes."""

    nhwc: Any


def translate_graph(model: onnx.ModelProto, image: Any, output_name: str) -> Any:
    """Return the tensor `output_name` of `model` for the input `image`, a tensor or a `FeatureMap`.

    Raises `InputError` for an operator without a translation.
    """
    values: dict[str, Any] = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values[next(tensor.name for tensor in model.graph.input if tensor.name not in values)] = image
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for node in model.graph.node:
        inputs = [values[name] if name else None for name in node.input]
        if node.op_type == "Shape":  # all shapes are static, so an array of the same shape can stand in
            inputs = [np.broadcast_to(np.float32(0), tuple(_to_tensor(inputs[0]).shape))]
        if all(value is None or isinstance(value, np.ndarray | np.generic) for value in inputs):
            outputs = ReferenceEvaluator(node, opsets=opsets).run(None, dict(zip(node.input, inputs, strict=True)))
        elif node.op_type in _OPERATORS:
            attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
            outputs = [_OPERATORS[node.op_type](attributes, *inputs)]
        else:
            raise InputError(
                f"The ONNX operator {node.op_type} (node {node.name!r}) is not supported. "
                "Only convolutional classifiers with float weights can be imported."
            )
        values.update(zip(node.output, outputs, strict=False))
        if output_name in node.output:
            break
    return _to_tensor(values[output_name])


def _to_tensor(value: Any) -> Any:
    """Return `value` in the layout of the ONNX graph."""
    if not isinstance(value, FeatureMap):
        return value
    batch_size, height, width, channel_count = value.nhwc.shape
    if height == width == 1:
        return tf.reshape(value.nhwc, (batch_size, channel_count, 1, 1))
    return tf.transpose(value.nhwc, _TO_NCHW)


def _to_nhwc(value: Any) -> Any:
    if isinstance(value, FeatureMap):
        return value.nhwc
    if isinstance(value, np.ndarray | np.generic):
        return value if value.ndim == 0 else value.reshape((1,) * (4 - value.ndim) + value.shape).transpose(_TO_NHWC)
    return tf.transpose(value, _TO_NHWC)


def _make_elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def translate(attributes: Attributes, *inputs: Any) -> Any:
        if any(isinstance(value, FeatureMap) for value in inputs):
            return FeatureMap(function(attributes, *(None if value is None else _to_nhwc(value) for value in inputs)))
        return function(attributes, *inputs)

    return translate


def _make_layout_dependent(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda attributes, *inputs: function(attributes, *map(_to_tensor, inputs))


def _clip(attributes: Attributes, x: Any, minimum: Any = None, maximum: Any = None) -> Any:
    minimum = float(attributes.get("min", -math.inf) if minimum is None else minimum)
    maximum = float(attributes.get("max", math.inf) if maximum is None else maximum)
    if (minimum, maximum) == (0, 6):
        return tf.nn.relu6(x)
    x = x if minimum == -math.inf else tf.maximum(x, minimum)
    return x if maximum == math.inf else tf.minimum(x, maximum)


def _pad_window(attributes: Attributes, x: Any, kernel_shape: tuple[int, ...], value: float = 0) -> tuple[Any, str]:
    """Return `x` with any explicit padding applied, and TensorFlow's name for the remaining padding."""
    if attributes.get("auto_pad") == b"SAME_UPPER":
        return x, "SAME"
    top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
    if not (top or left or bottom or right):
        return x, "VALID"
    is_centred = (top, left) == (bottom, right) and (2 * top + 1, 2 * left + 1) == tuple(kernel_shape)
    if is_centred and max(*attributes.get("strides", (1, 1)), *attributes.get("dilations", (1, 1))) == 1:
        return x, "SAME"
    return tf.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=value), "VALID"


def _convolve(attributes: Attributes, x: Any, weights: Any, bias: Any = None) -> FeatureMap:
    x, padding = _pad_window(attributes, _to_nhwc(x), weights.shape[2:])
    strides, dilations = (1, *attributes.get("strides", (1, 1)), 1), attributes.get("dilations", (1, 1))
    kernel, group_count = weights.transpose(2, 3, 1, 0), attributes.get("group", 1)
    if group_count > 1 and group_count == x.shape[3]:
        kernel = kernel.reshape(*kernel.shape[:2], group_count, -1)
        y = tf.nn.depthwise_conv2d(x, kernel, strides, padding, dilations=dilations)
    else:
        y = tf.nn.conv2d(x, kernel, strides, padding, dilations=dilations)
    return FeatureMap(y if bias is None else y + bias)


def _pool_maximum(attributes: Attributes, x: Any) -> FeatureMap:
    x, size, strides = _to_nhwc(x), attributes["kernel_shape"], attributes.get("strides", (1, 1))
    pads = list(attributes.get("pads", (0, 0, 0, 0)))
    if attributes.get("ceil_mode"):
        for axis in (0, 1):
            pads[axis + 2] += -(x.shape[axis + 1] + pads[axis] + pads[axis + 2] - size[axis]) % strides[axis]
    # Zero padding, which int8 can represent, equals padding with -inf after a ReLU.
    padding_value = 0 if x.op.type in ("Relu", "Relu6") else -1e4
    x, padding = _pad_window(attributes | {"pads": pads}, x, size, padding_value)
    return FeatureMap(tf.nn.max_pool2d(x, size, strides, padding))


def _pool_average(attributes: Attributes, x: Any) -> FeatureMap:
    x, size, strides = _to_nhwc(x), attributes["kernel_shape"], attributes.get("strides", (1, 1))
    if attributes.get("ceil_mode"):
        return FeatureMap(tf.nn.avg_pool2d(x, size, strides, "SAME"))
    x, padding = _pad_window(attributes, x, (0, 0) if attributes.get("count_include_pad") else size)
    return FeatureMap(tf.nn.avg_pool2d(x, size, strides, padding))


def _make_reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def translate(attributes: Attributes, x: Any, axes: Any = None) -> Any:
        axes = [int(axis) for axis in (attributes["axes"] if axes is None else axes)]
        keeps_axes = bool(attributes.get("keepdims", 1))
        if isinstance(x, FeatureMap) and {axis % 4 for axis in axes} == {2, 3}:
            y = reduce(x.nhwc, (1, 2), keeps_axes)
            return FeatureMap(y) if keeps_axes else y
        return reduce(_to_tensor(x), axes, keeps_axes)

    return translate


def _normalise_batch(attributes: Attributes, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
    gain = scale / np.sqrt(variance + attributes.get("epsilon", 1e-5))
    if isinstance(x, FeatureMap) or x.shape.rank == 4:
        return FeatureMap(_to_nhwc(x) * gain + (bias - mean * gain))
    return x * gain + (bias - mean * gain)


def _normalise_layer(attributes: Attributes, x: Any, scale: Any, bias: Any = 0.0) -> Any:
    mean, variance = tf.nn.moments(
        x, list(range(attributes.get("axis", -1) % x.shape.rank, x.shape.rank)), keepdims=True
    )
    return (x - mean) * tf.math.rsqrt(variance + attributes.get("epsilon", 1e-5)) * scale + bias


def _pad(attributes: Attributes, x: Any, pads: Any = None, value: Any = None) -> FeatureMap:
    paddings = np.reshape(attributes["pads"] if pads is None else pads, (2, 4)).T[list(_TO_NHWC)]
    mode = attributes.get("mode", b"constant").decode()
    return FeatureMap(tf.pad(_to_nhwc(x), paddings, mode, 0 if value is None else float(value)))


def _concatenate(attributes: Attributes, *inputs: Any) -> Any:
    if any(isinstance(value, FeatureMap) for value in inputs):
        return FeatureMap(tf.concat([_to_nhwc(value) for value in inputs], _TO_NCHW[attributes["axis"]]))
    return tf.concat(inputs, attributes["axis"])


def _transpose(attributes: Attributes, x: Any) -> Any:
    if isinstance(x, FeatureMap) and tuple(attributes["perm"]) == _TO_NHWC:
        return x.nhwc
    if not isinstance(x, FeatureMap) and tuple(attributes["perm"]) == _TO_NCHW:
        return FeatureMap(x)
    return tf.transpose(_to_tensor(x), attributes["perm"])


def _multiply_matrices(attributes: Attributes, a: Any, b: Any, bias: Any = None) -> Any:
    product = tf.matmul(a, b, bool(attributes.get("transA")), bool(attributes.get("transB")))
    product *= attributes.get("alpha", 1.0)
    return product if bias is None else product + attributes.get("beta", 1.0) * bias


def _reshape_by_axes(numpy_function: Callable[..., Any]) -> Callable[..., Any]:
    def translate(attributes: Attributes, x: Any, axes: Any = None) -> Any:
        axes = attributes.get("axes") if axes is None else axes
        return tf.reshape(x, numpy_function(np.empty(x.shape), None if axes is None else tuple(axes)).shape)

    return translate


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Acos": lambda _, x: tf.atan2(tf.sqrt(1 - x * x), x),
    "Add": lambda _, a, b: tf.add(a, b),
    "Clip": _clip,
    "Div": lambda _, a, b: tf.divide(a, b),
    "Dropout": lambda _, x, *__: x,
    "Erf": lambda _, x: tf.math.erf(x),
    "Gelu": lambda attributes, x: tf.nn.gelu(x, attributes.get("approximate") == b"tanh"),
    "HardSigmoid": lambda attributes, x: (
        tf.nn.relu6(6 * attributes.get("alpha", 0.2) * x + 6 * attributes.get("beta", 0.5)) * (1 / 6)
    ),
    "HardSwish": lambda _, x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "Identity": lambda _, x: x,
    "Cast": lambda _, x: x,  # activations are float32 throughout
    "LeakyRelu": lambda attributes, x: tf.nn.leaky_relu(x, attributes.get("alpha", 0.01)),
    "Mul": lambda _, a, b: tf.multiply(a, b),
    "Neg": lambda _, x: -1.0 * x,
    "Pow": lambda _, a, b: tf.pow(a, np.float32(b)),
    "Relu": lambda _, x: tf.nn.relu(x),
    "Sigmoid": lambda _, x: tf.sigmoid(x),
    "Sqrt": lambda _, x: tf.sqrt(x),
    "Sub": lambda _, a, b: tf.subtract(a, b),
    "Swish": lambda attributes, x: x * tf.sigmoid(attributes.get("alpha", 1.0) * x),
    "Tanh": lambda _, x: tf.tanh(x),
}
_LAYOUT_DEPENDENT: dict[str, Callable[..., Any]] = {
    "Expand": lambda _, x, shape: tf.broadcast_to(x, np.broadcast_shapes(tuple(x.shape), tuple(shape))),
    "Flatten": lambda attributes, x: tf.reshape(x, (math.prod(x.shape[: attributes.get("axis", 1)]), -1)),
    "Gemm": _multiply_matrices,
    "LayerNormalization": _normalise_layer,
    "LogSoftmax": lambda attributes, x: tf.nn.log_softmax(x, attributes.get("axis", -1)),
    "MatMul": lambda _, a, b: tf.tensordot(a, b, 1) if len(b.shape) == 2 else tf.matmul(a, b),
    "Reshape": lambda _, x, shape: tf.reshape(x, [size or x.shape[axis] for axis, size in enumerate(shape)]),
    "Softmax": lambda attributes, x: tf.nn.softmax(x, attributes.get("axis", -1)),
    "Squeeze": _reshape_by_axes(np.squeeze),
    "Unsqueeze": _reshape_by_axes(np.expand_dims),
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _make_elementwise(function) for name, function in _ELEMENTWISE.items()},
    **{name: _make_layout_dependent(function) for name, function in _LAYOUT_DEPENDENT.items()},
    "AveragePool": _pool_average,
    "BatchNormalization": _normalise_batch,
    "Concat": _concatenate,
    "Conv": _convolve,
    "GlobalAveragePool": lambda _, x: FeatureMap(tf.reduce_mean(_to_nhwc(x), (1, 2), True)),
    "GlobalMaxPool": lambda _, x: FeatureMap(tf.reduce_max(_to_nhwc(x), (1, 2), True)),
    "MaxPool": _pool_maximum,
    "Pad": _pad,
    "ReduceL2": _make_reduction(lambda x, axes, keeps_axes: tf.sqrt(tf.reduce_sum(x * x, axes, keeps_axes))),
    "ReduceMean": _make_reduction(tf.reduce_mean),
    "ReduceSum": _make_reduction(tf.reduce_sum),
    "Transpose": _transpose,
}
