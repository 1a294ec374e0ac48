"""The accuracy and speed of `mothlab label` with five labels per class."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.semi_supervised import LabelSpreading

from mothlab.bench.harness import MOTHLAB, BenchmarkContext, BenchmarkResult, compare_cpu_time, measure_child_process
from mothlab.datasets.examples import Example, collect_labels, shuffle_by_hash, split_examples
from mothlab.datasets.flight_segments import LABELS_FILE
from mothlab.datasets.flight_trials import SEED, run_trials
from mothlab.datasets.simulated_flights import COLUMNS
from mothlab.training.label_propagation import MIN_CONFIDENCE, UNLABELLED, propagate_labels
from mothlab.training.model_task import create_task
from mothlab.training.unlabelled import embed_items
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.heads import Floats, normalise_l2
from mothtrap.inference.wingbeat_ranges import WINGBEAT_RANGES_HZ
from mothtrap.io.csv_tables import write_csv

_SEEDS_PER_CLASS, _DRAW_COUNT, _SPECIES_COUNT = 5, 20, 20


class _Outcomes(NamedTuple):
    """One entry for each scored item in each random draw of the seed labels."""

    is_correct: NDArray[np.bool_]
    is_confident: NDArray[np.bool_]
    is_independent: NDArray[np.bool_]
    """No seed of its class has the same date or individual."""


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the label propagation results."""
    yield from _benchmark_flights(bench)
    yield _benchmark_speed(20_000 if bench.full else 2000)
    yield from _benchmark_trained_moths(bench)
    yield from _benchmark_unseen_moths(bench)


def _benchmark_flights(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    rows = []
    for index, (group, tracked) in enumerate(
        run_trials(list(WINGBEAT_RANGES_HZ), 50 if bench.full else 12, SEED + 1, None)
    ):
        if tracked.segments:
            np.save(bench.temp_directory / f"{index}.npy", tracked.segments[0].events)
            rows.append((f"{index}.npy", group, index, tracked.flight.wingbeat_hz, None, None, True))
    write_csv(bench.temp_directory / LABELS_FILE, COLUMNS, rows)
    bundle = read_bundle(get_shipped_bundle_path("flights"))
    task = create_task("flights", bundle.manifest.input)
    items, embeddings, _ = embed_items(bundle, task, task.read_examples(bench.temp_directory))
    yield _summarise_outcomes("flights, PointNet++", _score_propagation(items, embeddings), min_target=90)
    if bench.full:
        from mothlab.networks.foldingnet import compute_foldingnet_embeddings
        from mothlab.training.flight_task import load_paper_cloud

        yield _summarise_outcomes(
            "flights, FoldingNet",
            _score_propagation(items, compute_foldingnet_embeddings(items, load_paper_cloud, 20, 0)),
        )
    write_csv(seed_file := bench.temp_directory / "few.csv", COLUMNS, rows[::10])
    usage = measure_child_process(
        MOTHLAB, "label", bench.temp_directory, "--labels", seed_file, "--out", bench.temp_directory / "out"
    )
    yield BenchmarkResult(
        f"mothlab label, {len(rows)} flights", usage.cpu_s, note=f"{usage.peak_mb:.0f} MB at the peak"
    )


def _benchmark_speed(count: int) -> BenchmarkResult:
    rng, truth = np.random.default_rng(0), np.arange(count) % _SPECIES_COUNT
    embeddings = normalise_l2((np.eye(96)[truth] + rng.normal(0, 0.2, (count, 96))).astype(np.float32))
    seeds = np.where(np.arange(count) < _SEEDS_PER_CLASS * _SPECIES_COUNT, truth, UNLABELLED)
    baseline = {"LabelSpreading": partial(LabelSpreading("knn", n_neighbors=15).fit, embeddings, seeds)}
    return compare_cpu_time(
        f"spread labels over {count:,} items", partial(propagate_labels, embeddings, seeds), baseline, round_count=1
    )


def _benchmark_trained_moths(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Score only held-out photos. The seeds are drawn from the training photos."""
    bundle = read_bundle(get_shipped_bundle_path("moths"))
    task = create_task("moths", bundle.manifest.input)
    examples = task.read_examples(bench.get_data_path("eu-moths") / "labels.csv", bundle.manifest.labels)
    assert bundle.manifest.held_out
    unseen = set(split_examples(examples, bundle.manifest.held_out).test)
    seen = [example.label.name for example in examples if example not in unseen]
    species = shuffle_by_hash(
        (example.label.name for example in unseen if seen.count(example.label.name) >= _SEEDS_PER_CLASS), 0
    )
    sets = []
    for start in range(0, len(species) - _SPECIES_COUNT + 1 if bench.full else 1, _SPECIES_COUNT):
        chosen = [example for example in examples if example.label.name in species[start : start + _SPECIES_COUNT]]
        items, embeddings, _ = embed_items(bundle, task, chosen)
        sets.append(_score_propagation(items, embeddings, [item in unseen for item in items]))
    pooled = _Outcomes(*map(np.concatenate, zip(*sets, strict=True)))
    yield _summarise_outcomes(
        f"new photos of trained moths, {len(sets)} x {_SPECIES_COUNT} species", pooled, min_target=90
    )


def _benchmark_unseen_moths(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Use `sibling` in the data directory: a bundle trained with --leave-out 20."""
    bundle = read_bundle(bench.get_data_path("sibling"), "moths")
    task = create_task("moths", bundle.manifest.input)
    examples = task.read_examples(bench.get_data_path("eu-moths") / "labels.csv", bundle.manifest.labels)
    known = {label.name for label in bundle.manifest.labels}
    items, embeddings, _ = embed_items(bundle, task, [item for item in examples if item.label.name not in known])
    outcomes = _score_propagation(items, embeddings)
    yield _summarise_outcomes(f"{len(collect_labels(items))} moth species never trained on", outcomes, min_target=90)
    yield _summarise_outcomes(
        "of those, photos from another date", _Outcomes(*(values[outcomes.is_independent] for values in outcomes))
    )


def _score_propagation(items: Sequence[Example], embeddings: Floats, scored: Sequence[bool] = ()) -> _Outcomes:
    """`scored` marks the items to score, which are never used as seeds."""
    classes = collect_labels(items)
    truth, groups = np.array([classes.index(item.label) for item in items]), np.array([item.group for item in items])
    same_group = (truth[:, None] == truth) & ((groups[:, None] == groups) | (groups[:, None] == ""))
    may_be_seed = ~np.array(scored) if scored else np.ones(len(items), bool)
    draws = []
    for draw in range(_DRAW_COUNT):
        rng, seeds = np.random.default_rng(draw), np.full(len(items), UNLABELLED)
        for index in range(len(classes)):
            seeds[rng.permutation(np.flatnonzero((truth == index) & may_be_seed))[:_SEEDS_PER_CLASS]] = index
        indices, confidences = propagate_labels(embeddings, seeds)
        outcomes = indices == truth, confidences >= MIN_CONFIDENCE, ~same_group[:, seeds != UNLABELLED].any(axis=1)
        draws.append(np.array(outcomes)[:, np.array(scored) if scored else seeds == UNLABELLED])
    return _Outcomes(*np.hstack(draws))


def _summarise_outcomes(name: str, outcomes: _Outcomes, min_target: float | None = None) -> BenchmarkResult:
    is_correct, is_confident, _ = outcomes
    precision = is_correct[is_confident].sum() / max(int(is_confident.sum()), 1)
    note = f"of {len(is_correct) / _DRAW_COUNT:.0f}; {is_confident.mean():.1%} written, {precision:.1%} of them right"
    return BenchmarkResult(name, 100 * is_correct.mean(), "%", min_target=min_target, note=note)
