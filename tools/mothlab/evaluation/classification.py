"""Classification metrics for a bundle's predictions."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from mothlab.datasets.examples import Example, collect_labels, compute_fingerprint, split_examples
from mothlab.training.few_shot import add_prototypes, hash_example, split_support_and_query
from mothtrap.errors import InputError
from mothtrap.inference.bundle import Bundle
from mothtrap.inference.heads import Floats
from mothtrap.inference.identification import Identification, TaxonResolver
from mothtrap.inference.taxonomy import MOTH_ORDER, Label

_CALIBRATION_BINS = 10


class Proportion(Struct, frozen=True):
    """A count out of a total, with its 95% Wilson interval."""

    count: int
    total: int
    low: float
    high: float

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[bool]) -> Self:
        """Return the proportion of true `outcomes`."""
        count = int(np.sum(outcomes))
        interval = binomtest(count, len(outcomes)).proportion_ci(method="wilson")
        return cls(count, len(outcomes), float(interval.low), float(interval.high))

    @property
    def value(self) -> float:
        """The count as a fraction of the total."""
        return self.count / self.total

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.count} of {self.total}; {self.low:.1%} to {self.high:.1%})"


class Prediction(NamedTuple):
    """A bundle's prediction for one labelled example."""

    example: Example
    is_known: bool
    """Whether the bundle has the example's label."""
    identification: Identification
    top_label: Label
    top_probability: float

    @property
    def is_top1_correct(self) -> bool:
        """Whether the top label is the example's label."""
        return self.top_label.name == self.example.label.name

    @property
    def is_named(self) -> bool:
        """Whether the taxon is at the top label's finest rank."""
        return self.identification.rank == self.top_label.finest_rank

    @property
    def is_wrong(self) -> bool:
        """Whether the taxon contradicts the true label. A rank that the true label lacks is not wrong."""
        truth = self.example.label
        if self.identification.rank == "unknown":
            return False
        return truth.role != "insect" or getattr(truth, self.identification.rank) not in (
            None,
            self.identification.taxon,
        )


def select_examples(bundle: Bundle, examples: list[Example], part: str | None) -> tuple[str, list[Example]]:
    """Return a description of the scope and its examples.

    By default, the bundle's own data set gives its test part and the unseen classes; any other gives all examples.
    Examples that the bundle was taught from are always excluded. Raises `InputError` if no example remains.
    """
    scope, examples = _select_part(bundle, examples, part)
    taught = set(bundle.manifest.taught_examples)
    untaught = [example for example in examples if not taught or hash_example(example) not in taught]
    if not untaught:
        raise InputError(
            f"The bundle {bundle.version} was taught from all {len(examples)} of these examples, so they cannot "
            "measure it. Give examples of other individuals."
        )
    taught_count = len(examples) - len(untaught)
    return scope + f", except {taught_count} that it was taught from" * bool(taught_count), untaught


def _select_part(bundle: Bundle, examples: list[Example], part: str | None) -> tuple[str, list[Example]]:
    held_out = bundle.manifest.held_out
    is_own_data = held_out is not None and held_out.data_fingerprint == compute_fingerprint(examples)
    part = part or ("test" if is_own_data else "all")
    if part == "all":
        return "all examples" + (", including those trained on" if is_own_data else ""), examples
    if held_out is None:
        raise InputError(f"The bundle {bundle.version} records no split. Use --part all.")
    known = {label.name for label in bundle.manifest.labels}
    chosen = set(getattr(split_examples(examples, held_out), part))
    if not chosen:
        raise InputError(f"None of these examples is in the bundle's {part} part. Choose another with --part.")
    return f"the {part} part", [item for item in examples if item in chosen or item.label.name not in known]


def predict_examples(bundle: Bundle, examples: Sequence[Example], views: Sequence[Floats]) -> list[Prediction]:
    """Return the prediction for each example, given the embeddings of its views."""
    labels = bundle.manifest.labels
    resolver, names = TaxonResolver(labels, bundle.manifest.calibration), {label.name for label in labels}
    is_insect = np.array([label.role == "insect" for label in labels])
    predictions = []
    for example, example_views in zip(examples, views, strict=True):
        scores = bundle.head.compute_scores(example_views)
        probabilities = resolver.compute_probabilities(*scores)
        # For an insect the top label is `best_species`. For other roles it may be any label.
        top = int(np.where(is_insect | (example.label.role != "insect"), probabilities, -1).argmax())
        is_known, probability = example.label.name in names, float(probabilities[top])
        predictions.append(Prediction(example, is_known, resolver.resolve(*scores), labels[top], probability))
    return predictions


def compute_order_metrics(pairs: Sequence[tuple[str, str | None]]) -> dict[str, Proportion]:
    """Return how well moths are separated from other insects, given each insect's true and reported order."""
    others = [(truth, order) for truth, order in pairs if truth != MOTH_ORDER]
    return _to_proportions(
        {
            "moth recall": [order == MOTH_ORDER for truth, order in pairs if truth == MOTH_ORDER],
            "moth precision": [truth == MOTH_ORDER for truth, order in pairs if others and order == MOTH_ORDER],
            "other insects given their order": [order == truth for truth, order in others],
            "other insects given a wrong order": [order not in (truth, None) for truth, order in others],
        }
    )


def compute_metrics(predictions: Sequence[Prediction]) -> dict[str, Proportion]:
    """Return the main metrics, omitting those with no examples."""
    known = [item for item in predictions if item.is_known and item.example.label.role == "insect"]
    unseen = [item for item in predictions if not item.is_known and item.example.label.role != "mark"]
    non_insects = [item for item in predictions if item.example.label.role == "mark"]
    outcomes = {
        "top-1 accuracy": [item.is_top1_correct for item in known],
        "named to the finest rank": [item.is_named for item in known],
        "right among those": [not item.is_wrong for item in known if item.is_named],
        "named at some rank": [item.identification.rank != "unknown" for item in known],
        "wrong at the rank given": [item.is_wrong for item in known],
        "strangers given no species": [item.identification.rank != "species" for item in unseen],
        "strangers wrong at the rank given": [item.is_wrong for item in unseen],
        "insects taken for marks": [item.identification.is_non_insect for item in known + unseen],
        "marks recognised": [item.identification.is_non_insect for item in non_insects],
    }
    orders = [(order, item.identification.order) for item in predictions if (order := item.example.label.order)]
    return _to_proportions(outcomes) | compute_order_metrics(orders)


def compute_few_shot_metrics(
    bundle: Bundle, predictions: Sequence[Prediction], views: Sequence[Floats], support_count: int, seed: int
) -> dict[str, Proportion]:
    """Teach each unseen class in turn, and test on its other groups and on the known classes."""
    examples = [item.example for item in predictions]

    def select(positions: Sequence[int]) -> tuple[list[Example], list[Floats]]:
        return [examples[index] for index in positions], [views[index] for index in positions]

    old = select([index for index, item in enumerate(predictions) if item.is_known])
    new_predictions: list[Prediction] = []
    old_outcomes = []
    for label in collect_labels(item.example for item in predictions if not item.is_known):
        support_set, query_set = split_support_and_query(examples, label, support_count, seed)
        taught = add_prototypes(bundle, *select(support_set))
        new_predictions += predict_examples(taught, *select(query_set))
        old_outcomes.append([item.is_top1_correct for item in predict_examples(taught, *old)])
    if not new_predictions:
        raise InputError(f"--teach needs a class that the bundle lacks, with more than {support_count} examples.")
    return _to_proportions(
        {
            "top-1 accuracy of the taught classes": [item.is_top1_correct for item in new_predictions],
            "taught classes rightly named": [item.is_named and not item.is_wrong for item in new_predictions],
            "top-1 accuracy of the old classes, after the worst lesson": min(old_outcomes, key=sum),
        }
    )


def compute_quantisation_metrics(int8: Sequence[Prediction], original: Sequence[Prediction]) -> dict[str, Proportion]:
    """Return the float model's accuracy and its top-1 agreement with int8."""
    known = [item for item in original if item.is_known and item.example.label.role == "insect"]
    agreeing = [
        int8_item.top_label == float_item.top_label for int8_item, float_item in zip(int8, original, strict=True)
    ]
    return _to_proportions(
        {"top-1 accuracy in float": [item.is_top1_correct for item in known], "int8 agrees with float": agreeing}
    )


def _to_proportions(outcomes: dict[str, list[bool]]) -> dict[str, Proportion]:
    return {name: Proportion.from_outcomes(values) for name, values in outcomes.items() if values}


class ClassScore(NamedTuple):
    """One row of `classes.csv`."""

    label: str
    examples: int
    precision: float | None
    recall: float | None
    f1: float


def compute_confusion_matrix(predictions: Sequence[Prediction]) -> tuple[list[str], np.ndarray]:
    """Return the class names, sorted by family, and the counts of true label (rows) by top label (columns)."""
    names, true_names, top_names = _list_known_pairs(predictions)
    return names, confusion_matrix(true_names, top_names, labels=names)


def compute_class_scores(predictions: Sequence[Prediction]) -> list[ClassScore]:
    """Return the scores of each known class. An undefined precision or recall is None."""
    names, true_names, top_names = _list_known_pairs(predictions)
    if not names:
        return []
    scores = precision_recall_fscore_support(true_names, top_names, labels=names, average=None, zero_division=np.nan)
    return [
        ClassScore(
            name, int(count), None if np.isnan(precision) else precision, None if np.isnan(recall) else recall, f1
        )
        for name, precision, recall, f1, count in zip(names, *(column.tolist() for column in scores), strict=True)
    ]


def _list_known_pairs(predictions: Sequence[Prediction]) -> tuple[list[str], list[str], list[str]]:
    """Return the class names sorted by family, and the true and top label of each example of a known class."""
    pairs = [(item.example.label, item.top_label) for item in predictions if item.is_known]
    families = {label.name: label.family or "" for pair in pairs for label in pair}
    names = sorted(families, key=lambda name: (families[name], name))
    return names, [true.name for true, _ in pairs], [top.name for _, top in pairs]


def compute_reliability(predictions: Sequence[Prediction]) -> list[tuple[float, float, int]]:
    """Return the mean confidence, accuracy and count of each confidence bin of the reported taxa."""
    named = [item for item in predictions if item.identification.rank != "unknown"]
    confidences = np.array([item.identification.confidence for item in named])
    correct = np.array([not item.is_wrong for item in named])
    # A taxon is reported only above a threshold, so the bins start at 0.5.
    bins = np.digitize(confidences, np.linspace(0.5, 1, _CALIBRATION_BINS + 1)[:-1])
    members = [bins == bin_index for bin_index in np.unique(bins)]
    return [(float(confidences[inside].mean()), float(correct[inside].mean()), int(inside.sum())) for inside in members]


def compute_calibration_error(predictions: Sequence[Prediction]) -> float | None:
    """Return the expected calibration error, or None if no taxon was reported."""
    bins = np.array(compute_reliability(predictions))
    return float(np.average(np.abs(bins[:, 0] - bins[:, 1]), weights=bins[:, 2])) if len(bins) else None


def compute_accuracy_by_coverage(predictions: Sequence[Prediction]) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage and top-1 accuracy of known examples, by descending confidence."""
    ranked = sorted((item for item in predictions if item.is_known), key=lambda item: -item.top_probability)
    counts = np.arange(1, len(ranked) + 1)
    return counts / max(len(ranked), 1), np.cumsum([item.is_top1_correct for item in ranked]) / counts
