"""The charts of the report, each with its numbers."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date
from typing import NamedTuple
from urllib.parse import quote

from mothlab.report.diversity import compute_accumulation
from mothlab.report.samples import BIN_S, Sample, SampleSet
from mothlab.web.charts import Column, ColumnChart, LineChart, Table, build_curve_chart, build_nightly_chart

_MAX_LENGTH_MM = 100


class Figure[ChartT](NamedTuple):
    """A chart and its numbers."""

    chart: ChartT
    table: Table

    @property
    def download_url(self) -> str:
        """The table as a data URL, so that the report stays one file."""
        return f"data:text/csv;charset=utf-8,{quote(self.table.to_csv(), safe=',:')}"


class NightlyFigures:
    """Builds figures with a column for each night, from the first to the last included night."""

    def __init__(self, sample_set: SampleSet) -> None:
        self.samples_by_night: dict[date, list[Sample]] = defaultdict(list)
        for sample in sorted(sample_set.samples, key=lambda sample: sample.night):
            self.samples_by_night[sample.night].append(sample)
        self._statuses = {night: Counter(complete=len(samples)) for night, samples in self.samples_by_night.items()}
        first, last = min(self._statuses), max(self._statuses)
        for nights in sample_set.exclusions.values():
            for night in nights:
                if first < night.night < last and night.night not in self.samples_by_night:
                    self._statuses.setdefault(night.night, Counter())["excluded"] += 1

    def build_figure(self, get_value: Callable[[Sample], float], unit: str) -> Figure[ColumnChart]:
        """Chart the mean of `get_value` over the traps of each night."""
        means = {night: sum(map(get_value, samples)) / len(samples) for night, samples in self.samples_by_night.items()}
        rows = [(night, round(mean, 2), len(self.samples_by_night[night])) for night, mean in means.items()]
        table = Table(("night", unit.replace(" ", "_"), "traps"), rows)
        return Figure(build_nightly_chart(means, self._statuses, unit), table)


def build_activity_figure(rates: dict[int, float]) -> Figure[ColumnChart]:
    """Chart the result of `compute_activity`."""
    columns, rows = [], []
    for index in range(min(rates), max(rates) + 1) if rates else ():
        hour, minute = divmod((12 * 3600 + index * BIN_S) // 60 % 1440, 60)
        label, rate = f"{hour:02}:{minute:02}", rates.get(index)
        text, shade = ("not running", "not_run") if rate is None else (f"{rate:.1f} per hour", "")
        columns.append(Column(rate, f"From {label}: {text}", "" if index % 4 else label, shade))
        rows.append((label, rate and round(rate, 2)))
    return Figure(ColumnChart(columns), Table(("local_time", "arrivals_per_hour"), rows))


def build_accumulation_figure(species_by_sample: list[set[str]]) -> Figure[LineChart]:
    """Chart the expected number of species against the number of trap-nights."""
    curve = compute_accumulation(species_by_sample).round(2).tolist()
    return Figure(build_curve_chart(curve), Table(("trap_nights", "expected_species"), enumerate(curve, 1)))


def build_length_figure(length_counts: Counter[int]) -> Figure[ColumnChart]:
    """Chart the insects by length. The last column also has those longer than `_MAX_LENGTH_MM`."""
    counts = Counter[int]()
    for length_mm, count in length_counts.items():
        counts[min(length_mm, _MAX_LENGTH_MM)] += count
    tick_step = 5 if max(counts, default=0) < 50 else 10
    columns = [
        Column(
            counts[length_mm],
            f"From {length_mm} mm: {counts[length_mm]:,}",
            "" if length_mm % tick_step else str(length_mm),
        )
        for length_mm in range(max(counts, default=-1) + 1)
    ]
    return Figure(ColumnChart(columns), Table(("length_mm", "visits"), sorted(length_counts.items())))
