"""Labelled examples, and their split into training, validation and test."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.inference.bundle import HeldOut
from mothtrap.inference.heads import Floats
from mothtrap.inference.taxonomy import Label

Batch = tuple[dict[str, NDArray[Any]], Floats]
"""Stacked inputs by name, and each example's target probabilities."""

VALIDATION_FRACTION, TEST_FRACTION = 0.08, 0.11
_MIN_TRAINING_FRACTION = 0.65


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled image or segment."""

    path: Path | None
    """None for a synthetic example, which is generated at each use."""
    label: Label
    group: str = ""
    """A date, individual or track. A split never divides a group. Examples without one are for training."""
    part: int = 0
    """The segment index, for a file with several segments."""
    is_test: bool = False
    """In the data set's own test split. If any example is, those examples form the test part."""


class Split(NamedTuple):
    """The examples of each part of a data set."""

    training: list[Example]
    validation: list[Example]
    test: list[Example]


def collect_labels(examples: Iterable[Example]) -> tuple[Label, ...]:
    """Return the distinct labels, insects first, sorted by name."""
    return tuple(
        sorted({example.label for example in examples}, key=lambda label: (label.role != "insect", label.name))
    )


def compute_fingerprint(examples: Sequence[Example]) -> str:
    """Return a hash of the labels and groups that is independent of the file paths."""
    lines = sorted(f"{example.label.name}\t{example.group}" for example in examples)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def shuffle_by_hash(names: Iterable[str], seed: int) -> list[str]:
    """Shuffle the distinct `names` by SHA-256, so that the order is independent of library versions."""
    return sorted(set(names), key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())


def choose_held_out_groups(
    examples: Sequence[Example], seed: int, validation_fraction: float, test_fraction: float
) -> HeldOut:
    """Hold out whole groups, skipping any that would leave a class with too few training examples."""
    members: dict[str, Counter[Label]] = defaultdict(Counter)
    for example in examples:
        members[example.group][example.label] += 1
    prescribed = {example.group for example in examples if example.is_test}
    test_fraction = 0 if prescribed else test_fraction
    totals = Counter(example.label for example in examples if example.group not in prescribed)
    min_training_fraction = min(_MIN_TRAINING_FRACTION, 0.9 - validation_fraction - test_fraction)
    available = {label: total * (1 - min_training_fraction) for label, total in totals.items()}
    requested = {"validation": validation_fraction * len(examples), "test": test_fraction * len(examples)}
    remaining = dict(requested)
    chosen: dict[str, list[str]] = {"validation": [], "test": list(prescribed)}
    for group in shuffle_by_hash(members.keys() - {""} - prescribed, seed):
        part = max(requested, key=lambda name: remaining[name] / max(requested[name], 1))
        if remaining[part] > 0 and all(count <= available[label] for label, count in members[group].items()):
            chosen[part].append(group)
            remaining[part] -= members[group].total()
            available.update({label: available[label] - count for label, count in members[group].items()})
    if not chosen["validation"]:
        raise InputError(
            "Nothing can be held out for validation: each class needs examples from at least three dates or "
            "individuals. To add a class from fewer, use mothlab teach."
        )
    return HeldOut(compute_fingerprint(examples), tuple(sorted(chosen["validation"])), tuple(sorted(chosen["test"])))


def split_examples(examples: Iterable[Example], held_out: HeldOut) -> Split:
    """Assign each example to a part by its group."""
    split = Split([], [], [])
    parts = dict.fromkeys(held_out.validation, split.validation) | dict.fromkeys(held_out.test, split.test)
    for example in examples:
        parts.get(example.group, split.training).append(example)
    return split
