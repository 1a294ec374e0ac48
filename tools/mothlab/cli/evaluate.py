"""The `mothlab evaluate` command."""

from pathlib import Path
from typing import get_args

import click
import numpy as np

from mothlab.evaluation import classification as evaluation
from mothlab.evaluation import flight_tables as tables
from mothlab.evaluation.classification import Prediction
from mothlab.training.model_card import format_metrics_table, replace_section
from mothlab.training.model_task import create_task
from mothtrap.inference.bundle import CARD_FILE, Bundle, Kind, TeachableKind, get_shipped_bundle_path, read_bundle
from mothtrap.inference.heads import Floats
from mothtrap.inference.interpreter import Embedder, Network
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.io.atomic_write import write_atomically
from mothtrap.io.images import read_image
from mothtrap.io.progress import track_progress

_EXISTING_PATH = click.Path(exists=True, path_type=Path)


def _apply_both_stages(bundle: Bundle, predictions: list[Prediction]) -> list[Prediction]:
    """Replace each identification with that of `mothtrap classify`."""
    classifier = MothClassifier(bundle)
    return [
        item._replace(identification=classifier.classify(read_image(path))) if (path := item.example.path) else item
        for item in track_progress(predictions, "Classifying orders")
    ]


def _print_details(predictions: list[Prediction]) -> None:
    if (error := evaluation.compute_calibration_error(predictions)) is not None:
        click.echo(f"  calibration error: {error:.1%}")
    if table := tables.compare_predictions_with_paper(predictions):
        click.echo(table)


@click.command()
@click.argument("data", type=_EXISTING_PATH)
@click.option(
    "--model", type=click.Path(path_type=Path), metavar="BUNDLE", help="A bundle to use instead of the shipped one."
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="A directory for tables and plots.")
@click.option(
    "--part",
    type=click.Choice(["test", "validation", "all"]),
    help="By default the test part of the data that the bundle was trained on, and all of any other.",
)
@click.option("--varied", "augmented", is_flag=True, help="Augment each example as in training.")
@click.option("--float", "float_model", type=_EXISTING_PATH, help="Also measure the network that was quantised.")
@click.option(
    "--teach",
    "support_count",
    metavar="N",
    type=click.IntRange(1),
    help="Also teach each unseen class from N examples.",
)
@click.option("--card", is_flag=True, help="Write the figures into the bundle's card.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option(
    "--kind",
    type=click.Choice([*get_args(TeachableKind), "detector"]),
    default="moths",
    help="Selects the shipped bundle.",
)
def command(
    data: Path,
    model: Path | None,
    out: Path | None,
    part: str | None,
    augmented: bool,
    float_model: Path | None,
    support_count: int | None,
    card: bool,
    seed: int,
    kind: Kind,
) -> None:
    """Evaluate a bundle on labelled DATA with the trap's inference code. Classes that it lacks count as unseen."""
    model = model or get_shipped_bundle_path(kind)
    bundle = read_bundle(model)
    if bundle.manifest.kind == "detector":
        from mothlab.cli.detector import run_detector_evaluation

        run_detector_evaluation(model, data, part=part, output_directory=out, update_card=card)
        return
    task = create_task(bundle.manifest.kind, bundle.manifest.input)
    scope, examples = evaluation.select_examples(bundle, task.read_examples(data, bundle.manifest.labels), part)
    scope += ", varied as in the field" * augmented

    def embed_examples(network: Embedder) -> list[Floats]:
        rng = np.random.default_rng(seed)
        return [
            task.embed_augmented_example(network, example, rng) if augmented else task.embed_example(network, example)
            for example in track_progress(examples, "Classifying")
        ]

    views = embed_examples(bundle.open_network())
    predictions = evaluation.predict_examples(bundle, examples, views)
    if bundle.manifest.kind == "moths" and not augmented:
        predictions = _apply_both_stages(bundle, predictions)
    metrics = evaluation.compute_metrics(predictions)
    if bundle.manifest.kind == "flights":
        metrics |= tables.compute_accuracy_by_event_count(predictions)
    if support_count:
        metrics |= evaluation.compute_few_shot_metrics(bundle, predictions, views, support_count, seed)
    if float_model:
        from mothlab.training.conversion import TrainedNetwork  # imports TensorFlow

        network = Network(
            TrainedNetwork(float_model, task.augment_example(examples[0], np.random.default_rng(seed))).to_float32()
        )
        metrics |= evaluation.compute_quantisation_metrics(
            predictions, evaluation.predict_examples(bundle, examples, embed_examples(network))
        )
    click.echo(f"{bundle.version} on {scope}, with 95% intervals:")
    click.echo("\n".join(f"  {title}: {fraction}" for title, fraction in metrics.items()))
    _print_details(predictions)
    if out:
        from mothlab.evaluation.classification_report import write_report

        write_report(predictions, metrics, out)
        click.echo(f"Tables and plots are in {out}.")
    if card:
        with write_atomically(model / CARD_FILE) as temp_path:
            temp_path.write_text(
                replace_section(bundle.card, f"Figures on {scope}", format_metrics_table(metrics)), encoding="utf-8"
            )
