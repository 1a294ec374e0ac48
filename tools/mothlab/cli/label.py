"""The `mothlab label` command."""

from collections import Counter
from pathlib import Path
from typing import get_args

import click
import numpy as np

from mothlab.datasets.examples import Example, collect_labels
from mothlab.training import unlabelled
from mothlab.training.embedding_plot import plot_embeddings
from mothlab.training.label_propagation import (
    MIN_CONFIDENCE,
    UNLABELLED,
    project_tsne,
    propagate_labels,
    select_representative_items,
)
from mothlab.training.model_task import create_task
from mothlab.training.segment_plot import plot_segments
from mothtrap.errors import InputError
from mothtrap.inference.bundle import Kind, TeachableKind, get_shipped_bundle_path, read_bundle
from mothtrap.inference.heads import Floats

_SUGGESTION_COUNT = 40


@click.command(context_settings={"show_default": True})
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new directory.")
@click.option("--labels", type=click.Path(exists=True, path_type=Path), help="A few labels, as mothlab teach reads.")
@click.option("--kind", type=click.Choice(get_args(TeachableKind)), help="If DIRECTORY holds both.")
@click.option(
    "--model", type=click.Path(path_type=Path), metavar="BUNDLE", help="A bundle to use instead of the shipped one."
)
@click.option(
    "--descriptor",
    type=click.Choice(["network", "foldingnet"]),
    default="network",
    help="The bundle's network or, for flights, an autoencoder trained on DIRECTORY.",
)
@click.option("--epochs", type=click.IntRange(1), default=20, help="FoldingNet's training epochs.")
@click.option(
    "--min-confidence", type=click.FloatRange(0, 1), default=MIN_CONFIDENCE, help="The minimum for a row in labels.csv."
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0)
def command(
    directory: Path,
    out: Path,
    labels: Path | None,
    kind: Kind | None,
    model: Path | None,
    descriptor: str,
    epochs: int,
    min_confidence: float,
    seed: int,
) -> None:
    """Embed the moth crops or flight segments in DIRECTORY, such as a trap's results, and propagate labels.

    Without --labels it suggests which items to label first. Five of each class are a good start.
    """
    if existing := [name for name in unlabelled.OUTPUT_FILES if (out / name).exists()]:
        raise InputError(f"{out} already holds {existing[0]}, which you may have edited. Choose a new directory.")
    bundle = read_bundle(model, kind) if model else None
    kind, paths = unlabelled.find_items(directory, bundle.manifest.kind if bundle else kind)
    if descriptor == "foldingnet" and kind != "flights":
        raise InputError("FoldingNet describes flights, not images.")
    bundle = bundle or read_bundle(get_shipped_bundle_path(kind))
    task = create_task(kind, bundle.manifest.input)
    seeds = task.read_examples(labels, bundle.manifest.labels, skip_unlabelled=True) if labels else []
    if len(collect_labels(seeds)) == 1:
        raise InputError(f"{labels} has only one class. Label a few items of each other kind too, if only as unknown.")
    items, embeddings, error_messages = unlabelled.embed_items(
        bundle, task, unlabelled.merge_items(paths, seeds, directory)
    )
    if error_messages:
        click.echo(f"{len(error_messages)} skipped. The first error: {error_messages[0]}", err=True)
    if descriptor == "foldingnet":
        from mothlab.networks.foldingnet import compute_foldingnet_embeddings  # imports TensorFlow
        from mothlab.training.flight_task import load_paper_cloud

        embeddings = compute_foldingnet_embeddings(items, load_paper_cloud, epochs, seed)
    if seeds:
        _write_propagated_labels(items, embeddings, out, min_confidence, seed)
    else:
        _write_suggestions(items, embeddings, out, kind, seed)


def _write_suggestions(items: list[Example], embeddings: Floats, out: Path, kind: Kind, seed: int) -> None:
    positions, representatives = (
        project_tsne(embeddings, seed),
        [items[index] for index in select_representative_items(embeddings, _SUGGESTION_COUNT, seed)],
    )
    plot_embeddings(
        positions, np.full(len(items), UNLABELLED), np.zeros(len(items), bool), [], out / unlabelled.MAP_FILE
    )
    unlabelled.write_items(items, positions, [("", 0)] * len(items), out)
    unlabelled.write_to_label(representatives, out)
    if kind == "flights":
        plot_segments(representatives, out / unlabelled.SEGMENTS_FILE)
    click.echo(f"Mapped {len(items)} items in {out / unlabelled.MAP_FILE}.")
    click.echo(
        f"Name what you can of the {len(representatives)} in {out / unlabelled.TO_LABEL_FILE}, and pass it as --labels."
    )


def _write_propagated_labels(
    items: list[Example], embeddings: Floats, out: Path, min_confidence: float, seed: int
) -> None:
    classes = collect_labels(item for item in items if item.label.name)
    names = [label.name for label in classes]
    seeds = np.array([classes.index(item.label) if item.label.name else UNLABELLED for item in items])
    (indices, confidences), positions = propagate_labels(embeddings, seeds), project_tsne(embeddings, seed)
    accepted = np.where(confidences >= min_confidence, indices, UNLABELLED)
    unlabelled.write_labels(items, [None if n == UNLABELLED else classes[n] for n in accepted], confidences, out)
    unlabelled.write_items(items, positions, [(names[n], c) for n, c in zip(indices, confidences, strict=True)], out)
    plot_embeddings(positions, accepted, seeds != UNLABELLED, names, out / unlabelled.MAP_FILE)
    counts = Counter(accepted[seeds == UNLABELLED].tolist())
    for index, name in enumerate(names):
        click.echo(f"  {name}: {np.count_nonzero(seeds == index)} given, {counts[index]} more found")
    click.echo(f"{counts[UNLABELLED]} are below --min-confidence.")
    click.echo(f"Wrote {unlabelled.LABELS_FILE}, {unlabelled.ITEMS_FILE} and {unlabelled.MAP_FILE} in {out}.")
