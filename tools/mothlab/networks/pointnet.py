"""PointNet++ with multi-scale grouping. The kernels find the groups, so the network only gathers and pools."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mothlab.networks.layers import Gather
from mothlab.networks.recipe import Recipe
from mothlab.networks.tensorflow_setup import keras
from mothtrap.inference.interpreter import Inputs

layers = keras.layers


class Widths(NamedTuple):
    """The layer widths of a PointNet++ variant."""

    first: Sequence[Sequence[int]]
    """For each radius, the layers that all its points go through."""
    between: Sequence[int]
    second: Sequence[Sequence[int]]
    third: Sequence[int]
    dense: tuple[int, int]
    normalised: bool


SLIM = Widths([[12], [12]], [48, 48], [[48, 48], [48, 48]], [96, 96], (128, 96), normalised=False)
PAPER = Widths(
    [[32, 32, 64], [64, 64, 128], [64, 96, 128]],
    [],
    [[64, 64, 128], [128, 128, 256], [128, 128, 256]],
    [256, 512, 1024],
    (512, 256),
    normalised=True,
)


def build_recipe(architecture: str, sample: Inputs) -> Recipe:
    """Return the untrained network and training settings of `architecture`, for inputs shaped like `sample`."""
    if architecture == "paper":
        return Recipe(
            build_pointnet(sample, PAPER), weight_decay=4e-4, batch_size=8, dropout=0.5, cosine_classifier=False
        )
    return Recipe(build_pointnet(sample, SLIM), learning_rate=4e-3, weight_decay=0.05, batch_size=48, dropout=0.1)


def build_pointnet(sample: Inputs, widths: Widths) -> keras.Model:
    """Three levels and two dense layers. Training adds the third dense layer, and the bundle's head replaces it."""
    inputs = {name: keras.Input(values.shape, dtype=str(values.dtype), name=name) for name, values in sample.items()}

    def apply_activation(x: Any) -> Any:
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x) if widths.normalised else x)

    def apply_mlp(x: Any, sizes: Sequence[int], zeroed_input_count: int = 0) -> Any:
        for index, size in enumerate(sizes):
            x = apply_activation(_apply_dense(x, size, 0 if index else zeroed_input_count))
        return x

    centres = inputs["centres"]
    pooled = [_pool_max(apply_mlp(inputs[f"points_{scale}"], sizes, 1)) for scale, sizes in enumerate(widths.first)]
    if "contents" in inputs:
        features = apply_mlp(_concatenate([*pooled, centres, inputs["contents"]]), widths.between, len(widths.first))
    else:
        features = apply_mlp(_concatenate(pooled), widths.between)
    pooled = []
    for scale, (size, *sizes) in enumerate(widths.second):
        # The first layer is linear, so it is applied to each point once, and not once for each group that it is in.
        grouped = Gather()(_apply_dense(features, size), inputs[f"members_{scale}"]) + _apply_dense(
            inputs[f"offsets_{scale}"], size
        )
        pooled.append(_pool_max(apply_mlp(apply_activation(grouped), sizes)))
    top = apply_mlp(_concatenate([*pooled, centres[:, : pooled[0].shape[1]]]), widths.third)
    global_features = _pool_max(top)
    if "measures" in inputs:
        global_features = _concatenate(
            [global_features, keras.ops.mean(top, axis=1), keras.ops.mean(features, axis=1), inputs["measures"]]
        )
    x = _apply_dense(global_features, widths.dense[0], len(sample.get("measures", ())))
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    return keras.Model(inputs, layers.ReLU()(layers.BatchNormalization(momentum=0.9)(_apply_dense(x, widths.dense[1]))))


def _apply_dense(x: Any, size: int, zeroed_input_count: int = 0) -> Any:
    """The last `zeroed_input_count` inputs start at zero weight, so inputs absent in training have no effect."""
    layer = layers.Dense(size, kernel_initializer="he_uniform")
    result = layer(x)
    kernel = layer.kernel.numpy()
    kernel[len(kernel) - zeroed_input_count :] = 0
    layer.kernel.assign(kernel)
    return result


def _pool_max(x: Any) -> Any:
    return keras.ops.max(x, axis=-2)


def _concatenate(parts: Sequence[Any]) -> Any:
    return layers.Concatenate()(parts)
