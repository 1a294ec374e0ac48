"""How well the report's two models recover the known effects of simulated seasons."""

from collections.abc import Iterator
from datetime import date

import numpy as np

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult
from mothlab.datasets.simulated_season import WEATHER_EFFECTS, SimulatedSeason
from mothlab.report.models import Observations, fit_linear, fit_negative_binomial
from mothtrap.records.night import Night

_NIGHT_COUNT = 100
_FIRST_NIGHT = date(2025, 5, 1)


def run_benchmarks(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield each model's mean estimate of each weather effect."""
    seasons = [_simulate_observations(seed) for seed in range(100, 200 if context.full else 105)]
    for label, fit_model in (("linear", fit_linear), ("negative binomial", fit_negative_binomial)):
        fits = [fit for fit in map(fit_model, seasons) if not isinstance(fit, str)]
        for name, truth in WEATHER_EFFECTS.items():
            effects = [fit.effects[name] for fit in fits]
            covered_count = sum(effect.low <= truth <= effect.high for effect in effects)
            note = f"truth {truth:g}; within the 95% interval in {covered_count} of {len(seasons)} seasons"
            yield BenchmarkResult(
                f"{label}, {name}", float(np.mean([effect.estimate for effect in effects])), "", note=note
            )


def _simulate_observations(seed: int) -> Observations:
    season = SimulatedSeason(("a", "b"), _FIRST_NIGHT, _NIGHT_COUNT, 40, taxon_count=1, seed=seed)
    nights = [record for record in season.generate_records() if isinstance(record, Night)]
    days = np.array([(night.night - _FIRST_NIGHT).days for night in nights])
    counts = np.array([sum(taxon.count for taxon in night.counts) for night in nights])
    effort_h = np.array([night.camera_min for night in nights], dtype=float) / 60
    return Observations(counts, season.weather[days], effort_h, np.array([night.trap for night in nights]), days)
