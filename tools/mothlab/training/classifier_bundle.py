"""Builds a bundle around a network that has its own classifier layer."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from mothlab.datasets.taxonomy import LabelParser
from mothlab.training.calibration import DEFAULT_CALIBRATION
from mothlab.training.heads import fit_projection
from mothtrap.errors import InputError
from mothtrap.frames import Image
from mothtrap.inference.bundle import Bundle, Manifest
from mothtrap.inference.interpreter import Network
from mothtrap.inference.preprocessing import CropSettings, prepare_crop
from mothtrap.inference.region import Region
from mothtrap.inference.taxonomy import Label

_MIN_CROP_PX = 48


def build_classifier_bundle(
    name: str,
    tflite: bytes,
    label_names: Sequence[str | Label],
    calibration_crops: Iterable[Image],
    *,
    input: CropSettings,
    region: Region | None = None,
    card: str = "",
) -> Bundle:
    """Return a moth bundle that classifies by the network's logits, in one pass, and can be taught further classes.

    Args:
        name: What records call the model.
        tflite: A network with the input `image`, and the outputs `embedding` and `logits`.
        label_names: One for each logit. A name gets its ranks from the shipped taxonomy.
        calibration_crops: Unlabelled crops, whose mean embedding centres the space in which classes are taught.
        input: The network's preprocessing.
        region: Where the species occur.
        card: The model card.

    Raises:
        InputError: If the number of labels is not the number of logits.
    """
    network, parser = Network(tflite), LabelParser()
    outputs = [network.run({"image": prepare_crop(crop, input)}) for crop in calibration_crops]
    if (logit_count := outputs[0]["logits"].size) != len(label_names):
        raise InputError(f"The network has {logit_count} logits, but there are {len(label_names)} labels.")
    embeddings = np.stack([output["embedding"].ravel() for output in outputs])
    settings = msgspec.structs.replace(input, max_pass_count=1, min_crop_px=input.min_crop_px or _MIN_CROP_PX)
    labels = tuple(label if isinstance(label, Label) else parser.parse(label) for label in label_names)
    manifest = Manifest(
        kind="moths",
        name=name,
        input=msgspec.to_builtins(settings),
        calibration=DEFAULT_CALIBRATION,
        labels=labels,
        logit_count=logit_count,
        region=region,
        is_gated=any(label.order for label in labels),
    )
    return Bundle(manifest, tflite, fit_projection(embeddings), card)
