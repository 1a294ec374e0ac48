"""The detector network: MobileNetV2 to stride 32, a top-down pyramid to stride 4, and a centre-point head."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from mothlab.networks.tensorflow_setup import keras
from mothtrap.inference.insect_detector import LOG_DISTANCE_SCALE, UNIT_DISTANCE_PX

layers, ops = keras.layers, keras.ops

# Output channels, block count and stride of MobileNetV2's stages. Its last stage is omitted, for the bundle's size.
_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2))
# The backbone stage, channel count and depthwise kernel size of each pyramid level, from stride 32 to stride 4.
_PYRAMID = ((5, 112, 5), (4, 80, 5), (2, 56, 5), (1, 48, 3))
_PIXEL_MEAN, _PIXEL_STD = 114.5, 57.6  # of ImageNet, averaged over the channels
_EARLY_LAYER_PREFIXES = ("conv_stem", "blocks.0", "blocks.1", "blocks.2")
_NORM_EPSILON = 1e-5
_INITIAL_LOGIT = -4.0


def build_detector() -> keras.Model:
    """Return an untrained network for RGB images, 0 to 255, whose sides are any multiples of 32."""
    image = keras.Input((None, None, 3), name="image")
    features = layers.Rescaling(1 / _PIXEL_STD, -_PIXEL_MEAN / _PIXEL_STD)(image)
    features = _add_convolution(features, "conv_stem", 32, 3, stride=2)
    stage_outputs = []
    for stage, (channel_count, block_count, stride) in enumerate(_STAGES):
        for index in range(block_count):
            features = _add_inverted_residual(
                features, f"blocks.{stage}.{index}", channel_count, 1 if index else stride
            )
        stage_outputs.append(features)
    for level, (stage, channel_count, kernel_size) in enumerate(_PYRAMID):
        lateral = _add_convolution(stage_outputs[stage], f"lateral{level}", channel_count, is_linear=bool(level))
        if level:
            # Unlike a resize, depth-to-space has no output size in the graph, so the input can be resized on the trap.
            upsampled = _add_convolution(features, f"upsample{level}", 4 * channel_count, is_linear=True)
            lateral = layers.ReLU(6.0)(lateral + _DepthToSpace()(upsampled))
        features = lateral
        for index in range(2):
            features = _add_convolution(features, f"pyramid{level}.{index}.conv_dw", None, kernel_size, is_linear=True)
            features = _add_convolution(features, f"pyramid{level}.{index}.conv_pw", channel_count)
    head = layers.Conv2D(5, 1, name="head", dtype="float32")
    model = keras.Model(image, head(features))
    head.set_weights([0.1 * head.get_weights()[0], np.array([_INITIAL_LOGIT, 0, 0, 0, 0])])
    return model


def load_backbone_weights(model: keras.Model, weights: Mapping[str, NDArray[np.float32]]) -> None:
    """Copy timm's MobileNetV2 `weights` into the backbone of `model`."""
    position_in_block: dict[str, int] = defaultdict(int)
    for layer in _get_convolutions(model):
        if (kernel := weights.get(f"{layer.name}.weight")) is None:
            continue
        layer.set_weights([kernel.transpose((2, 3, 0, 1) if layer.name.endswith("_dw") else (2, 3, 1, 0))])
        prefix = layer.name.rpartition("conv_")[0]
        position_in_block[prefix] += 1
        norm = f"{prefix}bn{position_in_block[prefix]}"
        statistics = [weights[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")]
        model.get_layer(f"{layer.name}.norm").set_weights(statistics)


def load_quantised_weights(model: keras.Model, tflite: bytes) -> None:
    """Set the weights of `model` from its int8 conversion, so that a bundle can be fine-tuned.

    Conversion folded each normalisation into its convolution. It is restored as a fixed per-channel scale and shift.
    Raise `ValueError` if `tflite` has another architecture.
    """
    stored = _read_convolutions(tflite)
    for layer in _get_convolutions(model):
        if not (candidates := stored[tuple(layer.kernel.shape)]):
            raise ValueError(f"it has no weights for the layer {layer.name}")
        kernel, bias = candidates.popleft()
        if layer.use_bias:
            layer.set_weights([kernel, bias])
            continue
        axes = (0, 1, 3) if isinstance(layer, layers.DepthwiseConv2D) else (0, 1, 2)
        norms = np.sqrt(np.square(kernel).sum(axis=axes, keepdims=True)) + 1e-8
        layer.set_weights([kernel / norms])
        norm = model.get_layer(f"{layer.name}.norm")
        norm.set_weights([norms.ravel(), bias, np.zeros_like(bias), np.full_like(bias, 1 - _NORM_EPSILON)])


def freeze_early_stages(model: keras.Model) -> None:
    """Freeze the backbone up to stride 8, which takes most of the training time, and all normalisation."""
    for layer in model.layers:
        if layer.name.startswith(_EARLY_LAYER_PREFIXES) or isinstance(layer, layers.BatchNormalization):
            layer.trainable = False


@keras.saving.register_keras_serializable("mothlab")  # type: ignore[untyped-decorator]
def compute_detection_loss(targets: Any, outputs: Any) -> Any:
    """Return the quality focal loss of the centre map plus the GIoU loss of the boxes, for each insect in the batch.

    `targets` has the channels that `mothlab.datasets.detector_targets.encode_targets` describes.
    """
    centres, centre_weights, distances, box_weights = (
        targets[..., 0],
        targets[..., 1],
        targets[..., 2:6],
        targets[..., 6],
    )
    logits = outputs[..., 0]
    centre_loss = ops.binary_crossentropy(centres, logits, from_logits=True) * ops.square(centres - ops.sigmoid(logits))
    predicted = UNIT_DISTANCE_PX * ops.exp(LOG_DISTANCE_SCALE * ops.clip(outputs[..., 1:], -24, 24))

    def compute_area(edges: Any) -> Any:
        return (edges[..., 0] + edges[..., 2]) * (edges[..., 1] + edges[..., 3])

    intersection = compute_area(ops.minimum(predicted, distances))
    union = compute_area(predicted) + compute_area(distances) - intersection
    box_loss = 2 - intersection / union - union / compute_area(ops.maximum(predicted, distances))
    return ops.sum(centre_weights * centre_loss + 2 * box_weights * box_loss) / ops.maximum(ops.sum(box_weights), 1)


@keras.saving.register_keras_serializable("mothlab")
class _DepthToSpace(keras.layers.Layer):  # type: ignore[misc]
    def call(self, features: Any) -> Any:
        return ops.depth_to_space(features, 2)

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (shape[0], *(side and 2 * side for side in shape[1:3]), shape[3] // 4)


def _add_inverted_residual(block_input: Any, name: str, channel_count: int, stride: int) -> Any:
    if name == "blocks.0.0":  # the first block has no expansion
        features = _add_convolution(block_input, f"{name}.conv_dw", None, 3)
        return _add_convolution(features, f"{name}.conv_pw", channel_count, is_linear=True)
    features = _add_convolution(block_input, f"{name}.conv_pw", 6 * block_input.shape[-1])
    features = _add_convolution(features, f"{name}.conv_dw", None, 3, stride=stride)
    features = _add_convolution(features, f"{name}.conv_pwl", channel_count, is_linear=True)
    return features + block_input if block_input.shape[-1] == channel_count else features


def _add_convolution(
    features: Any, name: str, channel_count: int | None, kernel_size: int = 1, stride: int = 1, is_linear: bool = False
) -> Any:
    """Add a convolution, depthwise if `channel_count` is None, with batch normalisation and ReLU6."""
    options = {"kernel_size": kernel_size, "strides": stride, "padding": "same", "use_bias": False, "name": name}
    layer = layers.Conv2D(channel_count, **options) if channel_count else layers.DepthwiseConv2D(**options)
    features = layers.BatchNormalization(momentum=0.97, epsilon=_NORM_EPSILON, name=f"{name}.norm")(layer(features))
    return features if is_linear else layers.ReLU(6.0)(features)


def _get_convolutions(model: keras.Model) -> list[Any]:
    return [layer for layer in model.layers if isinstance(layer, layers.Conv2D | layers.DepthwiseConv2D)]


def _read_convolutions(tflite: bytes) -> dict[tuple[int, ...], deque[tuple[NDArray[Any], NDArray[Any]]]]:
    """Return the dequantised kernels and biases by Keras kernel shape. Those of one shape depend on each other."""
    model = schema.ModelT.InitFromPackedBuf(tflite, 0)
    graph = model.subgraphs[0]
    convolution_codes = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)

    def dequantise(index: int, dtype: type) -> NDArray[Any]:
        tensor = graph.tensors[index]
        values: NDArray[Any] = np.frombuffer(model.buffers[tensor.buffer].data, dtype).reshape(tensor.shape)
        shape = [-1 if axis == tensor.quantization.quantizedDimension else 1 for axis in range(values.ndim)]
        return np.asarray(values * tensor.quantization.scale.reshape(shape), np.float32)

    convolutions: dict[tuple[int, ...], deque[tuple[NDArray[Any], NDArray[Any]]]] = defaultdict(deque)
    for operator in graph.operators:
        if model.operatorCodes[operator.opcodeIndex].builtinCode in convolution_codes:
            kernel = np.moveaxis(dequantise(operator.inputs[1], np.int8), 0, -1)
            convolutions[kernel.shape].append((kernel, dequantise(operator.inputs[2], np.int32)))
    return convolutions
