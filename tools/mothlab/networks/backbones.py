"""The pretrained ImageNet backbones, and their weights."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

BACKBONES = {
    "efficientnet-lite0": ("timm/efficientnet_lite0.ra_in1k", "29046ba6cc39eacfd5c7e6ffc1ae6188cfaa7609"),
    "mobilenet-v2": ("timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481"),
}
"""The Hugging Face repository and revision of each architecture."""
IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

Weights = Mapping[str, NDArray[np.float32]]
"""Tensors by their names in timm."""
