"""`mothlab import`."""

from pathlib import Path
from typing import Literal

import click

from mothlab.training.model_import.labels import read_labels
from mothlab.training.model_import.normalisation import NORMALISATIONS
from mothtrap.inference.bundle import check_replaceable, write_bundle
from mothtrap.inference.preprocessing import CropSettings
from mothtrap.inference.region import REGIONS

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_LOW_CONFIDENT_FRACTION = 0.25


@click.command()
@click.argument("model", type=_FILE)
@click.option("--labels", "labels_path", required=True, type=_FILE, help="The label of each output, as text or JSON.")
@click.option(
    "--calibration",
    "calibration_directory",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory of unlabelled insect crops, ideally 200 or more.",
)
@click.option(
    "--normalise",
    "normalisation",
    required=True,
    type=click.Choice(NORMALISATIONS),
    help="The input range: ImageNet's mean and deviation, 0 to 1, -1 to 1, or 0 to 255.",
)
@click.option("--out", "output_directory", required=True, type=click.Path(path_type=Path), help="The bundle to write.")
@click.option("--architecture", help="For PyTorch weights: the timm or torchvision name, such as resnet50.")
@click.option(
    "--size", "size_px", type=click.IntRange(16, 1024), help="The input side in pixels, if the file has none."
)
@click.option(
    "--fit",
    type=click.Choice(["stretch", "pad", "centre_crop"]),
    default="stretch",
    show_default=True,
    help="How the model's training made a crop square.",
)
@click.option("--region", type=click.Choice(REGIONS, case_sensitive=False), help="Where the model's species occur.")
def command(
    model: Path,
    labels_path: Path,
    calibration_directory: Path,
    normalisation: str,
    output_directory: Path,
    architecture: str | None,
    size_px: int | None,
    fit: Literal["stretch", "pad", "centre_crop"],
    region: str | None,
) -> None:
    """Convert the classifier MODEL (ONNX, TFLite, Keras, or timm or torchvision weights) to an int8 bundle.

    Nothing is written unless the bundle's answers agree with the original's.
    """
    check_replaceable(output_directory)
    labels = read_labels(labels_path)

    from mothlab.training.model_import.importer import import_model, read_calibration_crops  # loads TensorFlow
    from mothlab.training.model_import.source_models import load_source_model

    crops = read_calibration_crops(calibration_directory)
    source = load_source_model(model, len(labels), size_px, architecture)
    imported = import_model(
        source,
        labels,
        crops,
        name=output_directory.resolve().name,
        normalisation=normalisation,
        settings=CropSettings(size_px=source.size_px, fit=fit, sheet_grey=None),
        region=REGIONS[region] if region else None,
    )
    bundle = write_bundle(imported.bundle, output_directory)
    click.echo(f"Wrote {bundle.version} to {output_directory}: {len(labels):,} labels, {source.size_px} px input.")
    click.echo(imported.describe())
    if imported.confident_fraction < _LOW_CONFIDENT_FRACTION:
        click.echo(
            f"Warning: the original is confident on only {imported.confident_fraction:.0%} of the crops. "
            "Check --normalise, --size and --fit against its training.",
            err=True,
        )
