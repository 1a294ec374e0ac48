"""The `mothlab train` command."""

from pathlib import Path
from typing import Any, Literal, get_args

import click

from mothlab.datasets.examples import TEST_FRACTION, VALIDATION_FRACTION, choose_held_out_groups, collect_labels
from mothlab.training.grid_search import SEARCH_FILE, list_combinations, run_grid_search
from mothlab.training.model_task import create_task, get_shipped_labels
from mothlab.training.runs import NETWORK_FILE, Run, start_run
from mothtrap.errors import InputError
from mothtrap.inference.bundle import TeachableKind

_EXISTING_PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


@click.command(context_settings={"show_default": True})
@click.argument("data", type=_EXISTING_PATH)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The run directory.")
@click.option(
    "--kind", type=click.Choice([*get_args(TeachableKind), "detector"]), default="moths", help="The network to train."
)
@click.option(
    "--architecture",
    help="For moths: mobilenet-v2 (the default), efficientnet-lite0 or paper. For flights: slim, paper or paper-slim. "
    "For the detector: mobilenet-v2 starts from ImageNet weights instead of the shipped detector.",
)
@click.option("--epochs", type=click.IntRange(0), default=30, help="0 keeps a pretrained network as it is.")
@click.option(
    "--sheet", "sheets", multiple=True, type=_EXISTING_PATH, help="A photo of an empty sheet to put moths on."
)
@click.option(
    "--insects",
    "insect_directories",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True),
    help="For the detector: photos of single insects on a plain background, to paste on the frames.",
)
@click.option("--size-px", type=click.IntRange(32, 1024), help="The side of the crops, if not the architecture's.")
@click.option(
    "--start-from", type=_EXISTING_PATH, help="A finished run, or a detector or flight bundle, to train further."
)
@click.option("--learning-rate", type=click.FloatRange(0, 1, min_open=True), help="Overrides the architecture's rate.")
@click.option("--mix", is_flag=True, help="Apply CutMix, against overfitting in long runs.")
@click.option("--search", "trial_count", type=click.IntRange(1), metavar="N", help="Try N of the paper's 64 networks.")
@click.option(
    "--leave-out", type=click.IntRange(0), default=0, metavar="N", help="Hold out N species, to test on unseen classes."
)
@click.option(
    "--validation-share",
    "validation_fraction",
    type=click.FloatRange(0.01, 0.4),
    default=VALIDATION_FRACTION,
    help="The fraction held out for validation.",
)
@click.option(
    "--test-share",
    "test_fraction",
    type=click.FloatRange(0, 0.4),
    default=TEST_FRACTION,
    help="The fraction held out for testing.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0)
def command(
    data: Path,
    out: Path,
    kind: TeachableKind | Literal["detector"],
    architecture: str | None,
    sheets: tuple[Path, ...],
    insect_directories: tuple[Path, ...],
    size_px: int | None,
    start_from: Path | None,
    trial_count: int | None,
    validation_fraction: float,
    test_fraction: float,
    **settings: Any,
) -> None:
    """Train a network on DATA: a directory per class, a labels CSV, or a trap's results with reviewed visits.

    For --kind detector, DATA is frames with boxes as CSV, COCO or YOLO.

    Give the same command again to resume after an interruption. Then make a bundle with mothlab quantise.
    """
    if kind == "detector":
        from mothlab.cli.detector import run_detector_training

        if any([size_px, trial_count, settings.pop("mix"), settings.pop("leave_out"), test_fraction != TEST_FRACTION]):
            raise InputError("--size-px, --search, --mix, --leave-out and --test-share do not apply to the detector.")
        run_detector_training(
            data,
            out,
            architecture=architecture,
            sheets=sheets,
            insect_directories=insect_directories,
            start_from=start_from,
            validation_fraction=validation_fraction,
            **settings,
        )
        return
    if insect_directories:
        raise InputError("--insects applies only to --kind detector.")
    architectures = create_task(kind, {}).architectures
    architecture = architecture or next(iter(architectures))
    if architecture not in architectures:
        raise InputError(f"There is no architecture {architecture!r}. Choose from {', '.join(architectures)}.")
    space = architectures[architecture].search_space
    if trial_count and not (space and settings["epochs"]):
        raise InputError("--search needs at least one epoch, and an architecture with choices: --architecture paper.")
    size = {"size_px": size_px} if size_px else {}
    task = create_task(kind, {**architectures[architecture].settings, **size}, sheets)
    examples = task.read_examples(data, get_shipped_labels(kind))
    run = Run(
        kind=kind,
        data=str(data),
        sheets=tuple(map(str, sheets)),
        input=task.settings,
        architecture=architecture,
        start_from=str(start_from) if start_from else None,
        held_out=choose_held_out_groups(examples, settings["seed"], validation_fraction, test_fraction),
        **settings,
    )
    split = run.split_dataset(task, examples)
    start_run(run, out)
    real_examples = [example for example in split.training if example.path]
    click.echo(
        f"{len(collect_labels(real_examples))} classes: {len(real_examples)} examples to train on, "
        f"{len(split.validation)} for validation and {len(split.test)} for the test."
    )
    from mothlab.training.trainer import train_network  # imports TensorFlow, so only after the arguments are validated

    def train_run(run: Run, directory: Path) -> float:
        history = train_network(run, task, split, directory, click.echo)
        return history[-1].validation_accuracy if history else 0.0

    if trial_count:
        best = run_grid_search(run, list_combinations(space, run.seed)[:trial_count], out, train_run)
        click.echo(f"The best is {best.name}. All are in {out / SEARCH_FILE}.")
    else:
        train_run(run, out)
    if any(example.is_test for example in split.test):
        from mothlab.evaluation.flight_tables import compare_network_with_paper

        click.echo(compare_network_with_paper(out / NETWORK_FILE, task, split))
    click.echo(f"Done. Next: mothlab quantise {out} --out BUNDLE")
