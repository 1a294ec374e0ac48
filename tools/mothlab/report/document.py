"""Render the report, with the style sheet and charts of the web pages."""

from collections import Counter
from datetime import date
from functools import partial
from importlib.resources import files
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader

from mothlab.fleet.database import open_for_reading
from mothlab.fleet.queries.nights import TrapNight
from mothlab.fleet.queries.records import load_taxon_ranks
from mothlab.fleet.selection import Selection
from mothlab.report import figures
from mothlab.report.diversity import list_species
from mothlab.report.samples import Sample, SampleOptions, SampleSet, compute_activity, load_samples
from mothlab.report.weather import UNITS, Weather
from mothlab.web.charts import Table
from mothlab.web.formatting import TEMPLATE_GLOBALS
from mothtrap.errors import InputError
from mothtrap.io.atomic_write import write_atomically
from mothtrap.records.visit import UNKNOWN, Rank

if TYPE_CHECKING:
    from mothlab.report.models import Fit

_MAX_MODELLED_TAXA = 10
_MIN_VISIT_COUNT = 30


class TaxonModels(NamedTuple):
    """Both models of one taxon. A string is the reason why a model was not fitted."""

    taxon: str | None
    """None for all together."""
    linear: "Fit | str"
    negative_binomial: "Fit | str"


def write_report(
    source: Path, output_path: Path, title: str, options: SampleOptions, weather: Weather | None
) -> list[TaxonModels]:
    """Write the report on the database at `source` as one HTML file. Return the fitted models."""
    with open_for_reading(source) as connection:
        selection = Selection(connection, options.filter, allow_simulated=True)
        sample_set = load_samples(selection, options)
        activity = compute_activity(connection, sample_set.samples)
        ranks = load_taxon_ranks(connection)
    if not sample_set.samples:
        reasons = "".join(f" {len(nights)} left out: {reason}." for reason, nights in sample_set.exclusions.items())
        raise InputError(f"There is no night to report on.{reasons}")
    totals = Counter[str]()
    for sample in sample_set.samples:
        totals.update(sample.counts)
    models = _fit_models(sample_set.samples, totals, weather) if weather else []
    loader = ChoiceLoader([PackageLoader("mothlab.report"), PackageLoader("mothlab.web")])
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(TEMPLATE_GLOBALS)
    page = environment.get_template("report.html").render(
        title=title,
        style=files("mothlab.web").joinpath("static/style.css").read_text(encoding="utf-8"),
        selection=selection,
        activity=figures.build_activity_figure(activity),
        models=models,
        units=UNITS,
        **_build_context(sample_set, totals, ranks),
    )
    with write_atomically(output_path) as temp_path:
        temp_path.write_text(page, encoding="utf-8")
    return models


def _build_context(sample_set: SampleSet, totals: Counter[str], ranks: dict[str, Rank]) -> dict[str, Any]:
    samples, nightly = sample_set.samples, figures.NightlyFigures(sample_set)
    abundance = nightly.build_figure(partial(_count_visits, taxon=None), "visits per trap")
    by_taxon = {taxon: nightly.build_figure(partial(_count_visits, taxon=taxon), "visits per trap") for taxon in totals}
    taxon_rows = ((taxon, *row) for taxon, figure in by_taxon.items() for row in figure.table.rows)
    return {
        "samples": samples,
        "first_night": min(nightly.samples_by_night),
        "last_night": max(nightly.samples_by_night),
        "visit_count": totals.total(),
        "species_count": len(list_species(totals, ranks)),
        "traps": [_summarise_trap(list(group), ranks) for _, group in groupby(samples, attrgetter("trap"))],
        "exclusions": {
            reason: (len(nights), _format_nights(nights)) for reason, nights in sample_set.exclusions.items()
        },
        "abundance": abundance,
        "richness": nightly.build_figure(lambda sample: len(list_species(sample.counts, ranks)), "species per trap"),
        "accumulation": figures.build_accumulation_figure([list_species(sample.counts, ranks) for sample in samples]),
        "lengths": figures.build_length_figure(sample_set.length_counts),
        "taxa": [(taxon, total, by_taxon[taxon].chart) for taxon, total in totals.most_common()],
        "taxa_figure": figures.Figure(abundance.chart, Table(("taxon", *abundance.table.header), taxon_rows)),
    }


def _summarise_trap(samples: list[Sample], ranks: dict[str, Rank]) -> dict[str, object]:
    return {
        "trap": samples[0].trap,
        "first_night": samples[0].night,
        "last_night": samples[-1].night,
        "night_count": len(samples),
        "effort_h": sum(sample.effort_h or 0 for sample in samples) or None,
        "visit_count": sum(_count_visits(sample, None) for sample in samples),
        "species_count": len(list_species({name for sample in samples for name in sample.counts}, ranks)),
    }


def _format_nights(nights: list[TrapNight]) -> dict[str, str]:
    """Return each trap's dates, with consecutive ones as a range."""
    result = {}
    for trap, group in groupby(nights, attrgetter("trap")):
        runs: list[list[date]] = []
        for night in group:
            if runs and (night.night - runs[-1][-1]).days == 1:
                runs[-1].append(night.night)
            else:
                runs.append([night.night])
        result[trap] = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return result


def _count_visits(sample: Sample, taxon: str | None) -> int:
    return sample.counts.get(taxon, 0) if taxon else sum(sample.counts.values())


def _fit_models(samples: list[Sample], totals: Counter[str], weather: Weather) -> list[TaxonModels]:
    from mothlab.report.models import Observations, fit_linear, fit_negative_binomial

    means = ((sample, weather.get_mean(sample.trap, sample.night, sample.start, sample.end)) for sample in samples)
    covered = [(sample, mean) for sample, mean in means if mean is not None]
    if not covered:
        nights = [sample.night for sample in samples]
        raise InputError(f"The weather file covers none of the nights, which run from {min(nights)} to {max(nights)}.")
    common = (
        np.array([mean for _, mean in covered]),
        np.array([sample.effort_h for sample, _ in covered], dtype=float),
        np.array([sample.trap for sample, _ in covered]),
        np.array([sample.night.toordinal() for sample, _ in covered]),
    )
    frequent = [taxon for taxon, total in totals.most_common() if taxon != UNKNOWN and total >= _MIN_VISIT_COUNT]
    models = []
    for taxon in (None, *frequent[:_MAX_MODELLED_TAXA]):
        observations = Observations(np.array([_count_visits(sample, taxon) for sample, _ in covered]), *common)
        models.append(TaxonModels(taxon, fit_linear(observations), fit_negative_binomial(observations)))
    return models
