"""One classification stage: a bundle's preprocessing, network, head and taxon resolver."""

from collections.abc import Callable

import msgspec
import numpy as np
from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.frames import Image
from mothtrap.inference.bundle import Bundle
from mothtrap.inference.heads import Floats
from mothtrap.inference.identification import TaxonResolver
from mothtrap.inference.interpreter import Embedder
from mothtrap.inference.preprocessing import CropSettings, iter_pass_inputs


def run_passes(
    network: Embedder, crop: Image, settings: CropSettings, is_decided: Callable[[Floats], bool] = lambda _: False
) -> Floats:
    """Return the mean network output over orientations of `crop`, stopping early when `is_decided` for that mean."""
    inputs = iter_pass_inputs(crop, settings)
    mean = network({"image": next(inputs)})
    for pass_count in range(2, settings.max_pass_count + 1):
        if is_decided(mean):
            break
        mean += (network({"image": next(inputs)}) - mean) / np.float32(pass_count)
    return mean


class CropClassifier:
    """An image bundle on one thread. `allowed` masks the labels whose species and genus may be reported."""

    def __init__(self, bundle: Bundle, allowed: NDArray[np.bool_] | None = None) -> None:
        self.manifest, self.head = bundle.manifest, bundle.head
        self.settings = msgspec.convert(self.manifest.input, CropSettings)
        self.network = bundle.open_network()
        if self.network.input_shapes != {"image": (self.settings.size_px, self.settings.size_px, 3)}:
            raise InputError(
                f"In the bundle {bundle.version}, the network input does not match the manifest's size_px."
            )
        self.resolver = TaxonResolver(self.manifest.labels, self.manifest.calibration, allowed)

    def compute_probabilities(self, outputs: Floats) -> Floats:
        """Return each label's probability, given one network output or a row for each view."""
        return self.resolver.compute_probabilities(*self.head.compute_scores(outputs))

    def is_large_enough(self, crop: Image) -> bool:
        """Return whether `crop` resolves enough detail for this network."""
        return bool(max(crop.shape[:2]) >= (self.settings.min_crop_px or self.settings.size_px / 4))
