"""The `mothlab quantise` command."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from mothlab.datasets.examples import TEST_FRACTION, VALIDATION_FRACTION, choose_held_out_groups, compute_fingerprint
from mothlab.datasets.moth_images import check_class_directories
from mothlab.evaluation.classification import Proportion, compute_metrics, predict_examples
from mothlab.training.model_card import create_card, format_metrics_table, replace_section
from mothlab.training.model_task import create_task, get_shipped_labels
from mothlab.training.runs import NETWORK_FILE, RUN_FILE, Run, read_run
from mothtrap.errors import InputError
from mothtrap.inference.bundle import Kind, TeachableKind, check_replaceable, write_bundle

_MAX_ACCURACY_LOSS = 0.05
_EXISTING_PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


@click.command(context_settings={"show_default": True})
@click.argument("model", type=_EXISTING_PATH)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="BUNDLE", help="The bundle directory.")
@click.option("--data", type=_EXISTING_PATH, help="Labelled data, unless MODEL is a run whose data has not moved.")
@click.option(
    "--kind",
    type=click.Choice([*get_args(TeachableKind), "detector"]),
    default="moths",
    help="Needed unless MODEL is a run.",
)
@click.option("--size-px", type=click.IntRange(32, 1024), help="The side of the crops, unless MODEL is a run.")
@click.option("--name", help="What records call the model, before its checksum. By default, the directory name.")
@click.option("--credit", help="For the card: who made and labelled the data.")
@click.option("--licence", help="For the card: what the data's licence states.")
@click.option("--passes", type=click.IntRange(1), default=4, help="Views of each example to fit the head to.")
@click.option(
    "--min-agreement", type=click.FloatRange(0, 1), default=0.9, help="The minimum top-1 agreement of int8 with float."
)
def command(
    model: Path,
    out: Path,
    data: Path | None,
    kind: Kind,
    size_px: int | None,
    name: str | None,
    credit: str | None,
    licence: str | None,
    passes: int,
    min_agreement: float,
) -> None:
    """Make an int8 bundle of MODEL: a run of mothlab train, a .keras or .h5 file, or a SavedModel."""
    if (model / RUN_FILE).exists() and read_run(model).kind == "detector":
        from mothlab.cli.detector import run_detector_quantisation

        run_detector_quantisation(
            model, out, data=data, name=name, credit=credit, licence=licence, min_agreement=min_agreement
        )
        return
    if kind == "detector":
        raise InputError(f"{model} is not a run of mothlab train --kind detector.")
    check_replaceable(out)
    original_accuracy = None
    if (model / RUN_FILE).exists():
        run, source = read_run(model), model / NETWORK_FILE
        if not source.exists():
            raise InputError(f"The run {model} has not finished. Give its mothlab train command again.")
        task = run.create_task()
        examples = task.read_examples(data or Path(run.data), get_shipped_labels(run.kind))
        if compute_fingerprint(examples) != run.held_out.data_fingerprint:
            click.echo("The data has changed since training. The same dates or individuals are held out.", err=True)
    elif data:
        task, source = create_task(kind, {"size_px": size_px} if size_px else {}), model
        examples = task.read_examples(data, get_shipped_labels(kind))
        held_out = choose_held_out_groups(examples, 0, VALIDATION_FRACTION, TEST_FRACTION)
        if kind == "moths":
            from mothlab.training.external_models import check_external_model  # imports TensorFlow

            check_class_directories(data, examples)
            original_accuracy = check_external_model(model, examples, task.settings["size_px"])
        architecture = f"{model.name}, trained elsewhere and so perhaps on the examples held out here"
        run = Run(
            kind=kind,
            data=str(data),
            input=task.settings,
            architecture=architecture,
            epochs=0,
            seed=0,
            held_out=held_out,
        )
    else:
        raise InputError(f"{model} is not a run of mothlab train, so give its labelled examples with --data.")
    split = run.split_dataset(task, examples)
    name = name or out.resolve().name
    from mothlab.training.quantisation import StepCache, quantise_network  # imports TensorFlow

    step_cache = StepCache(out, source, run, split)
    bundle, views, agreement = quantise_network(source, name, run, task, split, step_cache, passes, min_agreement)
    metrics = compute_metrics(predict_examples(bundle, split.validation, views))
    metrics["int8 agrees with float"] = Proportion.from_outcomes(agreement)
    if original_accuracy is not None and "top-1 accuracy" in metrics:
        accuracy, named = metrics["top-1 accuracy"].value, metrics["named to the finest rank"].value
        if accuracy < original_accuracy - _MAX_ACCURACY_LOSS or named < original_accuracy / 2:
            step_cache.clear()
            raise InputError(
                f"No bundle was written. {model} has an accuracy of {original_accuracy:.1%}, but the bundle would have "
                f"{accuracy:.1%} and name {named:.0%} of the validation examples. Use mothlab import, which keeps the "
                "model's own classifier layer and preprocessing."
            )
    card = create_card(name, run, split, credit=credit, licence=licence, is_simulated=task.is_simulated)
    card = replace_section(card, "Figures on the validation part", format_metrics_table(metrics))
    written = write_bundle(replace(bundle, card=card), out)
    step_cache.clear()
    click.echo("On the validation part:\n" + "\n".join(f"  {title}: {fraction}" for title, fraction in metrics.items()))
    click.echo(f"Wrote {written.version} to {out}.")
