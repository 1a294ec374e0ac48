"""MobileNetV2 and EfficientNet-Lite backbones, built from timm's ImageNet weights."""

from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from mothlab.datasets.cutmix import apply_cutmix
from mothlab.networks.backbones import BACKBONES, IMAGENET_MEAN, IMAGENET_STD, Weights
from mothlab.networks.recipe import Recipe
from mothlab.networks.tensorflow_setup import keras
from mothtrap.errors import MothtrapError

_DOWNSAMPLING_STAGES = (1, 2, 3, 5)
# Earlier stages are frozen: they take most of the training time, and their features transfer unchanged.
_FIRST_TRAINED_STAGE = 3
_NORM_EPSILON = 1e-5


def download_weights(architecture: str) -> Weights:
    """Return timm's ImageNet weights of `architecture`, a key of `BACKBONES`."""
    repository, revision = BACKBONES[architecture]
    try:
        return dict(load_file(hf_hub_download(repository, "model.safetensors", revision=revision)))
    except OSError as error:
        raise MothtrapError(
            f"Cannot download the pretrained weights {repository} from Hugging Face: {error}"
        ) from error


def build_pretrained_recipe(architecture: str) -> Recipe:
    """Return the recipe that fine-tunes `architecture`, a key of `BACKBONES`."""
    weights = download_weights(architecture)
    return Recipe(
        build_inverted_residual_network(weights), learning_rate=1e-3, weight_decay=0.05, dropout=0.2, mix=apply_cutmix
    )


def build_inverted_residual_network(weights: Weights) -> keras.Model:
    """Build a network for any input size from the names and shapes of timm's `weights`."""
    image = keras.Input((None, None, 3), name="image")
    scale, offset = 1 / (255 * IMAGENET_STD), -IMAGENET_MEAN / IMAGENET_STD
    features = keras.layers.Rescaling(scale.tolist(), offset.tolist())(image)
    features = _add_convolution(features, weights, "conv_stem", "bn1", trainable=False, stride=2)
    blocks = {tuple(map(int, name.split(".")[1:3])) for name in weights if name.startswith("blocks.")}
    for stage, index in sorted(blocks):
        features = _add_block(features, weights, stage, index)
    features = _add_convolution(features, weights, "conv_head", "bn2", trainable=True)
    return keras.Model({"image": image}, keras.layers.GlobalAveragePooling2D()(features))


def build_equivalent_network(weights: Weights, *, with_classifier: bool) -> keras.Model:
    """Build a network that gives timm's output for the image rotated by 180 degrees.

    At stride 2, PyTorch's padding is the mirror image of Keras's. Rotating every kernel makes the two equal.
    """
    rotated = {name: tensor[..., ::-1, ::-1] if tensor.ndim == 4 else tensor for name, tensor in weights.items()}
    embedder = build_inverted_residual_network(rotated)
    if not with_classifier:
        return embedder
    classifier = keras.layers.Dense(len(weights["classifier.bias"]))
    logits = classifier(embedder.output)
    classifier.set_weights([weights["classifier.weight"].T, weights["classifier.bias"]])
    return keras.Model(embedder.input, logits)


def _add_block(block_input: Any, weights: Weights, stage: int, index: int) -> Any:
    prefix = f"blocks.{stage}.{index}."
    stride = 2 if index == 0 and stage in _DOWNSAMPLING_STAGES else 1
    steps = ["conv_pw", "conv_dw", "conv_pwl"] if f"{prefix}conv_pwl.weight" in weights else ["conv_dw", "conv_pw"]
    features = block_input
    for position, step in enumerate(steps, 1):
        features = _add_convolution(
            features,
            weights,
            prefix + step,
            f"{prefix}bn{position}",
            trainable=stage >= _FIRST_TRAINED_STAGE,
            stride=stride if step == "conv_dw" else 1,
            linear=position == len(steps),
        )
    return (
        keras.layers.Add()([block_input, features]) if stride == 1 and block_input.shape == features.shape else features
    )


def _add_convolution(
    features: Any, weights: Weights, name: str, norm: str, *, trainable: bool, stride: int = 1, linear: bool = False
) -> Any:
    kernel = weights[f"{name}.weight"]
    statistics = [weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
    options = {"strides": stride, "padding": "same", "use_bias": not trainable, "trainable": trainable}
    if name.endswith("_dw"):
        layer, axes = keras.layers.DepthwiseConv2D(kernel.shape[-1], **options), (2, 3, 0, 1)
    else:
        layer, axes = keras.layers.Conv2D(len(kernel), kernel.shape[-1], **options), (2, 3, 1, 0)
    features = layer(features)
    if trainable:
        layer.set_weights([kernel.transpose(axes)])
        normalise = keras.layers.BatchNormalization(momentum=0.95, epsilon=_NORM_EPSILON)
        features = normalise(features)
        normalise.set_weights(statistics)
    else:  # a frozen normalisation folds into the convolution, which saves a pass over the largest tensors
        gain, shift, mean, variance = statistics
        gain = np.asarray(gain / np.sqrt(variance + _NORM_EPSILON))
        layer.set_weights([(kernel * gain[:, None, None, None]).transpose(axes), shift - mean * gain])
    return features if linear else keras.layers.Activation("relu6")(features)
