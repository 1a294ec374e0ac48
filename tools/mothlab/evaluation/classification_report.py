"""Writes an evaluation's tables, plots and summary."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from matplotlib.figure import Figure

from mothlab.evaluation import classification as evaluation
from mothlab.evaluation.classification import ClassScore, Prediction, Proportion
from mothtrap.io.atomic_write import write_atomically
from mothtrap.io.csv_tables import write_csv

_MAX_ANNOTATED_CLASSES = 20


def write_report(predictions: Sequence[Prediction], metrics: Mapping[str, Proportion], directory: Path) -> None:
    """Write `summary.json`, `classes.csv`, `answers.csv` and the plots to `directory`."""
    summary = {**metrics, "calibration error": evaluation.compute_calibration_error(predictions)}
    with write_atomically(directory / "summary.json") as temp_path:
        temp_path.write_bytes(msgspec.json.format(msgspec.json.encode(summary)))
    write_csv(directory / "classes.csv", ClassScore._fields, evaluation.compute_class_scores(predictions))
    rows = (
        (
            str(item.path),
            item.label.name,
            identification.taxon,
            identification.rank,
            round(identification.confidence, 3),
            top.name,
        )
        for item, _, identification, top, _ in predictions
    )
    write_csv(directory / "answers.csv", ["file", "label", "taxon", "rank", "confidence", "top_label"], rows)
    plots = {"calibration": _plot_calibration(predictions)}
    if any(item.is_known for item in predictions):
        plots |= {"confusion": _plot_confusion(predictions), "coverage": _plot_coverage(predictions)}
    for name, plot in plots.items():
        with write_atomically(directory / f"{name}.png") as temp_path:
            plot.savefig(temp_path, dpi=110)


def _plot_confusion(predictions: Sequence[Prediction]) -> Figure:
    names, counts = evaluation.compute_confusion_matrix(predictions)
    inches = min(5 + 0.1 * len(names), 30)
    figure = Figure((inches, inches), layout="constrained")
    axes = figure.add_subplot(xlabel="Top label", ylabel="True label", title="Fraction of each true label")
    axes.imshow(counts / counts.sum(axis=1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1)
    text: dict[str, Any] = {"fontsize": 9 if len(names) <= _MAX_ANNOTATED_CLASSES else 6, "parse_math": False}
    axes.set_xticks(range(len(names)), names, rotation=90, **text)
    axes.set_yticks(range(len(names)), names, **text)
    if len(names) <= _MAX_ANNOTATED_CLASSES:
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if 2 * counts[row, column] > counts[row].sum() else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    return figure


def _plot_calibration(predictions: Sequence[Prediction]) -> Figure:
    figure = Figure((5, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Stated confidence", ylabel="Accuracy", title="Names given, with their counts")
    axes.plot([0.5, 1], [0.5, 1], color="0.7", linestyle="dashed")
    for confidence, accuracy, count in evaluation.compute_reliability(predictions):
        axes.plot(confidence, accuracy, "o", color="C0")
        axes.annotate(str(count), (confidence, accuracy), xytext=(5, -11), textcoords="offset points")
    return figure


def _plot_coverage(predictions: Sequence[Prediction]) -> Figure:
    figure = Figure((5, 4.5), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Coverage, by descending confidence", ylabel="Accuracy", title="Accuracy against coverage"
    )
    axes.plot(*evaluation.compute_accuracy_by_coverage(predictions))
    axes.grid(alpha=0.3)
    return figure
