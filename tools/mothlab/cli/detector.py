"""`mothlab train`, `quantise` and `evaluate` for `--kind detector`."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import click
import msgspec
import numpy as np

from mothlab.datasets.box_annotations import LabelledFrame, read_labelled_frames
from mothlab.datasets.detector_scenes import compose_scene
from mothlab.evaluation.detection import count_matches, evaluate_frames, format_counts_table, measure_agreement
from mothlab.training.detector_runs import hold_out_frames, load_scene_sources
from mothlab.training.model_card import replace_section
from mothlab.training.runs import NETWORK_FILE, RUN_FILE, Run, read_run, start_run
from mothtrap.errors import InputError
from mothtrap.inference.bundle import (
    CARD_FILE,
    Bundle,
    Manifest,
    check_replaceable,
    get_shipped_bundle_path,
    read_bundle,
    write_bundle,
)
from mothtrap.inference.heads import Head
from mothtrap.inference.insect_detector import DetectorNetwork, DetectorSettings, InsectDetector
from mothtrap.io.atomic_write import write_atomically

_BACKBONE = "mobilenet-v2"
_CALIBRATION_SCENE_COUNT, _CALIBRATION_SCENE_PX = 64, 192


def run_detector_training(
    data: Path,
    output_directory: Path,
    *,
    architecture: str | None,
    sheets: Sequence[Path],
    insect_directories: Sequence[Path],
    start_from: Path | None,
    epochs: int,
    learning_rate: float | None,
    validation_fraction: float,
    seed: int,
) -> None:
    """Fine-tune `start_from` or the shipped detector on `data`. With `architecture`, start from ImageNet instead."""
    if architecture not in (None, _BACKBONE):
        raise InputError(f"The detector has no architecture {architecture!r}. The only one is {_BACKBONE}.")
    if start_from and (start_from / RUN_FILE).exists():
        _read_finished_run(start_from)
    elif start_from:
        read_bundle(start_from, "detector")
    elif not architecture:
        start_from = get_shipped_bundle_path("detector")
    frames = read_labelled_frames(data)
    run = Run(
        kind="detector",
        data=str(data),
        sheets=tuple(map(str, sheets)),
        input={"insects": list(map(str, insect_directories))},
        architecture=_BACKBONE,
        start_from=str(start_from) if start_from else None,
        epochs=epochs,
        learning_rate=learning_rate,
        seed=seed,
        held_out=hold_out_frames(frames, validation_fraction),
    )
    sources = load_scene_sources(run, frames)
    start_run(run, output_directory)
    click.echo(_describe_data(run, frames))
    from mothlab.training.detector_trainer import train_detector  # imports TensorFlow

    train_detector(run, sources, output_directory, click.echo)
    click.echo(f"Done. Next: mothlab quantise {output_directory} --out BUNDLE")


def run_detector_quantisation(
    run_directory: Path,
    output_directory: Path,
    *,
    data: Path | None,
    name: str | None,
    credit: str | None,
    licence: str | None,
    min_agreement: float,
) -> None:
    """Write the int8 bundle of a run. Raise `InputError` if its F1 against float is under `min_agreement`."""
    check_replaceable(output_directory)
    run = _read_finished_run(run_directory)
    frames = read_labelled_frames(data or Path(run.data))
    sources, rng = load_scene_sources(run, frames), np.random.default_rng(run.seed)
    images = [compose_scene(sources, rng, _CALIBRATION_SCENE_PX).image for _ in range(_CALIBRATION_SCENE_COUNT)]
    import mothlab.networks.detector  # noqa: F401  # imports TensorFlow, and registers the network's custom layer
    from mothlab.training.conversion import TrainedNetwork

    network = TrainedNetwork(run_directory / NETWORK_FILE, {"image": images[0]}, flatten_output=False)
    tflite = network.to_int8([{"image": image} for image in images])
    agreement = measure_agreement(DetectorNetwork(tflite), DetectorNetwork(network.to_float32()), images)
    if agreement < min_agreement:
        raise InputError(f"int8 agrees with float at an F1 of {agreement:.3f}, under --min-agreement {min_agreement}.")
    name = name or output_directory.resolve().name
    origin = f"the model {Path(run.start_from).name}" if run.start_from else "ImageNet weights"
    card = f"# {name}\n"
    for title, text in {
        "Model": f"An insect detector, trained for {run.epochs} epochs with seed {run.seed} from {origin}. Its int8 "
        f"detections agree with float at an F1 of {agreement:.3f} on the calibration scenes.",
        "Data": _describe_data(run, frames),
        "Credit": credit or "Not stated.",
        "What the data's licence states": licence or "Not stated.",
        "Limits": "Fine-tuning on one trap can make the detector worse on others.",
    }.items():
        card = replace_section(card, title, text)
    settings = msgspec.to_builtins(DetectorSettings())
    manifest = Manifest(kind="detector", name=name, input=settings, held_out=run.held_out)
    written = write_bundle(Bundle(manifest, tflite, Head.create_empty(), card), output_directory)
    click.echo(f"Wrote {written.version} to {output_directory}.")
    if validation := [frame for frame in frames if frame.name in run.held_out.validation]:
        models = {written.version: output_directory, "shipped": get_shipped_bundle_path("detector")}
        counts = {key: count_matches(evaluate_frames(InsectDetector(path), validation)) for key, path in models.items()}
        table = format_counts_table("model", counts)
        _add_card_section(output_directory, "Figures on the validation frames", table)
        click.echo(f"On the {len(validation)} validation frames:\n{table}")


def run_detector_evaluation(
    model: Path, data: Path, *, part: str | None, output_directory: Path | None, update_card: bool
) -> None:
    """Print the bundle's precision, recall and F1 on `data`, for each directory of frames and in total."""
    frames, held_out = read_labelled_frames(data), read_bundle(model, "detector").manifest.held_out
    validation = [frame for frame in frames if held_out and frame.name in held_out.validation]
    if part not in (None, "all") and not validation:
        raise InputError(f"--part {part}: the bundle {model} held out none of the frames in {data}.")
    is_validation = bool(validation) and part != "all"
    frames = validation if is_validation else frames
    matches = evaluate_frames(InsectDetector(model), frames, output_directory)
    groups = groupby(
        sorted(zip(frames, matches, strict=True), key=lambda pair: pair[0].path.parent),
        lambda pair: Path(pair[0].name).parent.as_posix(),
    )
    counts = {directory: count_matches(match for _, match in pairs) for directory, pairs in groups}
    table = format_counts_table("frames", (counts if len(counts) > 1 else {}) | {"all": count_matches(matches)})
    scope = f"{len(frames)} {'validation ' * is_validation}frames of {data.resolve().name}"
    click.echo(f"On {scope}:\n{table}")
    if update_card:
        _add_card_section(model, f"Figures on {scope}", table)


def _read_finished_run(directory: Path) -> Run:
    run = read_run(directory)
    if run.kind != "detector":
        raise InputError(f"{directory} is not a run of mothlab train --kind detector.")
    if not (directory / NETWORK_FILE).exists():
        raise InputError(f"The run {directory} has not finished. Repeat its mothlab train command.")
    return run


def _describe_data(run: Run, frames: Sequence[LabelledFrame]) -> str:
    training = [frame for frame in frames if frame.name not in run.held_out.validation]
    return (
        f"{len(training)} frames with {sum(len(frame.boxes) for frame in training)} insects for training, "
        f"and {len(frames) - len(training)} for validation."
    )


def _add_card_section(bundle: Path, title: str, text: str) -> None:
    card = replace_section(read_bundle(bundle).card, title, text)
    with write_atomically(bundle / CARD_FILE) as temp_path:
        temp_path.write_text(card, encoding="utf-8")
