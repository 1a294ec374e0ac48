"""Accuracy of the shipped flight model on held-out simulated flights, through the tracker."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult
from mothlab.datasets.event_cameras import sample_camera
from mothlab.datasets.flight_trials import CONDITIONS, SEED, Trial, run_trials
from mothlab.datasets.simulated_flights import simulate_non_insect
from mothlab.evaluation.classification import Proportion
from mothlab.evaluation.flight_tables import group_by_event_count
from mothtrap.config.model import ModelSettings
from mothtrap.inference.flight_classifier import FlightClassifier
from mothtrap.inference.wingbeat_ranges import WINGBEAT_RANGES_HZ
from mothtrap.records.visit import UNKNOWN
from mothtrap.simulation.insects import GROUPS

_UNSEEN_GROUPS = ("hoverfly", "mosquito")


def classify_by_wingbeat(wingbeat_hz: float | None) -> str:
    """Return the most likely group given the simulator's own ranges: the upper bound for wingbeat alone."""
    if wingbeat_hz is None:
        return UNKNOWN
    ranges = {group: GROUPS[group].wingbeat_hz for group in WINGBEAT_RANGES_HZ}
    range_widths = {
        group: high - low for group, (low, high) in ranges.items() if 0.99 * low < wingbeat_hz < 1.01 * high
    }
    return min(range_widths, key=range_widths.__getitem__, default=UNKNOWN)


def run_benchmarks(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Measure accuracy by group, by simulated condition and by event count."""
    classifier = FlightClassifier(ModelSettings(trust_simulated_model=True))
    count_per_group, groups = 150 if context.full else 8, list(WINGBEAT_RANGES_HZ)
    baseline_trials = run_trials(groups, count_per_group, SEED, classifier)
    yield BenchmarkResult("flights tracked", len(baseline_trials), f"of {count_per_group * len(groups)}")
    yield _report_accuracy("six groups", baseline_trials, min_target=95)
    yield _report_percentage(
        "six groups, by wingbeat alone",
        Proportion.from_outcomes([_is_correct_by_wingbeat(trial) for trial in baseline_trials]),
    )
    for group in groups:
        group_trials = [trial for trial in baseline_trials if trial.group == group]
        yield _report_accuracy(group, group_trials)
        yield _report_percentage(
            f"{group}, by wingbeat alone",
            Proportion.from_outcomes([_is_correct_by_wingbeat(trial) for trial in group_trials]),
        )
    unseen_trials = run_trials(_UNSEEN_GROUPS, count_per_group, SEED, classifier)
    yield _report_unknown("hoverflies and mosquitoes", unseen_trials, min_target=90)
    for group in _UNSEEN_GROUPS:
        yield _report_unknown(group, [trial for trial in unseen_trials if trial.group == group])
    cameras = (
        (sample_camera(rng := np.random.default_rng([SEED, index])), rng) for index in range(2 * count_per_group)
    )
    non_insects = [tracked for camera, rng in cameras if (tracked := simulate_non_insect(camera, rng))]
    default_classifier = FlightClassifier(ModelSettings())
    is_empty = [default_classifier(tracked.flight, tracked.segments).best_group is None for tracked in non_insects]
    yield _report_percentage("non-insects, unfiltered: no best_group", Proportion.from_outcomes(is_empty))
    trials_by_condition = {
        condition: run_trials(groups, count_per_group // 3, SEED, classifier, condition) for condition in CONDITIONS[1:]
    }
    for condition, trials in trials_by_condition.items():
        yield BenchmarkResult(f"{condition}: flights tracked", len(trials), f"of {count_per_group // 3 * len(groups)}")
        yield _report_accuracy(condition, trials)
        yield _report_percentage(
            f"{condition}, by wingbeat alone",
            Proportion.from_outcomes([_is_correct_by_wingbeat(trial) for trial in trials]),
        )
    yield _report_unknown(
        "hoverfly, stereo", run_trials(["hoverfly"], count_per_group // 2, SEED, classifier, "stereo")
    )
    pooled = [trial for trial in baseline_trials + trials_by_condition["sparse"] if trial.tracked.segments]
    sizes = [trial.tracked.segments[0].event_count for trial in pooled]
    correct = group_by_event_count(zip(sizes, (trial.is_correct for trial in pooled), strict=True))
    unknown = group_by_event_count(zip(sizes, (trial.tracked.flight.group == UNKNOWN for trial in pooled), strict=True))
    for band, proportion in correct.items():
        yield _report_percentage(f"best segment of {band}", proportion, f"{unknown[band].count} unknown")


def _is_correct_by_wingbeat(trial: Trial) -> bool:
    return classify_by_wingbeat(trial.tracked.flight.wingbeat_hz) == trial.group


def _report_accuracy(title: str, trials: Sequence[Trial], min_target: float | None = None) -> BenchmarkResult:
    errors = _count_predictions([trial for trial in trials if not trial.is_correct])
    return _report_percentage(
        f"{title}: correct", Proportion.from_outcomes([trial.is_correct for trial in trials]), errors, min_target
    )


def _report_unknown(title: str, trials: Sequence[Trial], min_target: float | None = None) -> BenchmarkResult:
    is_unknown = [trial.tracked.flight.group == UNKNOWN for trial in trials]
    return _report_percentage(
        f"{title}: unknown", Proportion.from_outcomes(is_unknown), _count_predictions(trials), min_target
    )


def _count_predictions(trials: Sequence[Trial]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(t.tracked.flight.group for t in trials).most_common())


def _report_percentage(
    name: str, proportion: Proportion, note: str = "", min_target: float | None = None
) -> BenchmarkResult:
    return BenchmarkResult(
        name,
        100 * proportion.value,
        "%",
        min_target=min_target,
        note=f"{proportion.count} of {proportion.total}; {note}".strip("; "),
    )
