"""The flight-specific tables of `mothlab train` and `mothlab evaluate`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from mothlab.datasets import paper_flights as paper
from mothlab.datasets.examples import Split, collect_labels
from mothlab.datasets.flight_segments import read_segments
from mothlab.evaluation.classification import Prediction, Proportion
from mothlab.training.heads import fit_head
from mothlab.training.model_task import ModelTask
from mothtrap.inference.interpreter import Network

_EVENT_EDGES = (0, 512, 1024, 2048, 4096)
_EVENT_BANDS = [*(f"{low} to {high - 1}" for low, high in pairwise(_EVENT_EDGES)), f"{_EVENT_EDGES[-1]} or more"]


def group_by_event_count(outcomes: Iterable[tuple[int, bool]]) -> dict[str, Proportion]:
    """Return the proportion of true outcomes in each band of event counts."""
    bands = defaultdict(list)
    for event_count, is_correct in outcomes:
        bands[bisect_right(_EVENT_EDGES, event_count) - 1].append(is_correct)
    return {f"{_EVENT_BANDS[band]} events": Proportion.from_outcomes(bands[band]) for band in sorted(bands)}


def compute_accuracy_by_event_count(predictions: Sequence[Prediction]) -> dict[str, Proportion]:
    """Return top-1 accuracy by event count. The paper's fragments all have one size, and are excluded."""
    outcomes = (
        (len(read_segments(path)[item.example.part]), item.is_top1_correct)
        for item in predictions
        if item.is_known and item.example.label.role == "insect"
        if (path := item.example.path) and not paper.is_fragment(path)
    )
    return {f"top-1 accuracy with {band}": proportion for band, proportion in group_by_event_count(outcomes).items()}


def compare_predictions_with_paper(predictions: Sequence[Prediction]) -> str:
    """Format the predictions on the paper's test set beside its results. Empty if there are none."""
    pairs = [(item.example.label.name, item.top_label.name) for item in predictions if item.example.is_test]
    return paper.format_paper_comparison(pairs) if pairs else ""


def compare_network_with_paper(source: Path, task: ModelTask, split: Split) -> str:
    """Fit a head to the float network at `source`, and format its test results beside the paper's."""
    from mothlab.training.conversion import TrainedNetwork  # imports TensorFlow

    network = Network(
        TrainedNetwork(source, task.augment_example(split.test[0], np.random.default_rng(0))).to_float32()
    )
    labels = collect_labels(split.training)
    embeddings = np.concatenate([task.embed_example(network, example) for example in split.training])
    head = fit_head(embeddings, np.array([labels.index(example.label) for example in split.training]))
    top_labels = (
        labels[head.compute_similarities(task.embed_example(network, example)).argmax()] for example in split.test
    )
    return paper.format_paper_comparison(
        [(item.label.name, top.name) for item, top in zip(split.test, top_labels, strict=True)]
    )
