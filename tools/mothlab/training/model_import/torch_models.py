"""Builds a timm or torchvision network around saved weights."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
import torchvision
from numpy.typing import NDArray
from safetensors.torch import load_file

from mothtrap.errors import InputError

_STATE_KEYS = ("model_state_dict", "state_dict", "model")
_TORCHVISION_SIZE_PX = 224


class TorchClassifier:
    """The network `architecture` with `label_count` outputs and the weights in `path`."""

    def __init__(self, path: Path, architecture: str, label_count: int) -> None:
        weights = _read_weights(path)
        networks = list(_create_networks(architecture, label_count))
        if not networks:
            raise InputError(f"--architecture {architecture!r} is not the name of a timm or torchvision network.")
        matches = [
            (network, weights) for network in networks if _get_shapes(network.state_dict()) == _get_shapes(weights)
        ]
        # A wrapper module, such as AMI's, renames the tensors but keeps their order.
        matches += [
            (network, dict(zip(network.state_dict(), weights.values(), strict=True)))
            for network in networks
            if list(_get_shapes(network.state_dict()).values()) == list(_get_shapes(weights).values())
        ]
        if not matches:
            expected, actual = _get_shapes(networks[0].state_dict()), _get_shapes(weights)
            name = next(name for name in expected | actual if expected.get(name) != actual.get(name))
            raise InputError(
                f"{path} does not fit {architecture} with {label_count} labels: tensor {name} has the shape "
                f"{actual.get(name)} in the file and {expected.get(name)} in the network."
            )
        self._network, state = matches[0]
        self._network.load_state_dict(state)
        self._network.eval()

    @property
    def default_size_px(self) -> int:
        """The input side for which the architecture was designed."""
        return int(getattr(self._network, "pretrained_cfg", {}).get("input_size", [_TORCHVISION_SIZE_PX])[-1])

    def predict(self, image: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the logits for an NHWC batch."""
        with torch.inference_mode():
            return np.asarray(self._network(torch.from_numpy(image).permute(0, 3, 1, 2)))

    def export_onnx(self, size_px: int) -> onnx.ModelProto:
        """Return the network as an ONNX graph for one image of `size_px`."""
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program: Any = torch.onnx.export(self._network, (torch.zeros(1, 3, size_px, size_px),), verbose=False)
        model: onnx.ModelProto = program.model_proto
        return model


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix.lower() == ".safetensors":
        return dict(load_file(path))
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)  # never runs code from the file
    return dict(next((checkpoint[key] for key in _STATE_KEYS if key in checkpoint), checkpoint))


def _create_networks(architecture: str, label_count: int) -> Iterator[Any]:
    if timm.is_model(architecture):
        yield timm.create_model(architecture, num_classes=label_count, exportable=True)
    if architecture in torchvision.models.list_models(torchvision.models):
        yield torchvision.models.get_model(architecture, num_classes=label_count)


def _get_shapes(state: dict[str, torch.Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in state.items()}
