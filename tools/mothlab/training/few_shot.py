"""Few-shot learning: adds or corrects classes without changing the network or the existing prototypes."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import msgspec
import numpy as np

from mothlab.datasets.examples import Example, collect_labels, shuffle_by_hash
from mothlab.training.heads import append_prototypes, compute_prototypes
from mothtrap.inference.bundle import Bundle
from mothtrap.inference.heads import Floats
from mothtrap.inference.identification import TaxonResolver
from mothtrap.inference.taxonomy import MISSPELLING_SIMILARITY, Label, get_taxonomy

_MAX_WARNING_COUNT = 5


def add_prototypes(bundle: Bundle, examples: Sequence[Example], views: Sequence[Floats]) -> Bundle:
    """Return `bundle` with prototypes for the labels of `examples`. Existing labels keep theirs too."""
    manifest = bundle.manifest
    directions: dict[Label, list[Floats]] = defaultdict(list)
    for example, example_views in zip(examples, views, strict=True):
        directions[example.label].append(bundle.head.project(example_views).mean(axis=0))
    taught = {label.name: label for label in directions}
    known_names = {label.name for label in manifest.labels}
    labels = [taught.get(label.name, label) for label in manifest.labels]
    labels += [label for name, label in taught.items() if name not in known_names]
    indices = {label.name: index for index, label in enumerate(labels)}
    added = {indices[label.name]: compute_prototypes(np.stack(members)) for label, members in directions.items()}
    manifest = msgspec.structs.replace(
        manifest,
        labels=tuple(labels),
        taught_labels=tuple(sorted({*manifest.taught_labels, *taught})),
        taught_examples=tuple(sorted({*manifest.taught_examples, *map(hash_example, examples)})),
    )
    return replace(bundle, manifest=manifest, head=append_prototypes(bundle.head, added))


def hash_example(example: Example) -> str:
    """Return a hash of the content of `example`, which is independent of its file name and label."""
    content = example.path.read_bytes() if example.path else b""
    return hashlib.sha256(b"%d %b" % (example.part, content)).hexdigest()[:12]


def split_support_and_query(
    examples: Sequence[Example], label: Label, count: int, seed: int
) -> tuple[list[int], list[int]]:
    """Return the indices of `count` support examples of `label`, and of those in other groups."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        if example.label == label:
            groups[example.group].append(index)
    support_set: list[int] = []
    query_set: list[int] = []
    for group in sorted(shuffle_by_hash(groups, seed), key=bool):  # examples without a group are never queries
        (support_set if len(support_set) < count else query_set).extend(groups[group])
    return support_set[:count], query_set


def find_misspellings(known_labels: Sequence[Label], examples: Sequence[Example]) -> dict[str, str]:
    """Return the probable correction of each new name that is not in the taxonomy but is close to another name."""
    taxonomy, known_names = get_taxonomy(), {label.name for label in known_labels}
    labels, corrections = collect_labels(examples), dict[str, str]()
    for label in labels:
        if label.name in known_names or label.role != "insect" or taxonomy.find_taxon(label.name):
            continue
        others = known_names.union(other.name for other in labels) - {label.name, *corrections}
        matches = get_close_matches(label.name, others, n=1, cutoff=MISSPELLING_SIMILARITY)
        if label.genus or label.family:
            matches += taxonomy.suggest_names(label.name, 1)
        # `Eupithecia sp. 1` and `Eupithecia sp. 2` are two morphospecies.
        if matches and not any(map(str.isdigit, label.name)):
            corrections[label.name] = matches[0]
    return corrections


def summarise_confusions(bundle: Bundle, examples: Sequence[Example], views: Sequence[Floats]) -> list[str]:
    """Return a warning for each of the most frequent pairs of true and top label that differ."""
    labels = bundle.manifest.labels
    resolver = TaxonResolver(labels, bundle.manifest.calibration)
    counts: Counter[tuple[str, str]] = Counter()
    first_examples: dict[tuple[str, str], Example] = {}
    for example, example_views in zip(examples, views, strict=True):
        top = labels[resolver.compute_probabilities(*bundle.head.compute_scores(example_views)).argmax()]
        if top.name != example.label.name:
            counts[example.label.name, top.name] += 1
            first_examples.setdefault((example.label.name, top.name), example)
    most_common = counts.most_common(_MAX_WARNING_COUNT)
    warnings = [
        f"{first_examples[name, top_name].path} is labelled {name}, but still looks more like {top_name}."
        + f" So do {count - 1} more." * (count > 1)
        for (name, top_name), count in most_common
    ]
    if remainder := counts.total() - sum(count for _, count in most_common):
        warnings.append(f"{remainder} more of the {len(examples)} examples still look more like another class.")
    return warnings
