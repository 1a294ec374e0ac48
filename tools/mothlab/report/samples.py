"""Select the trap-nights of a report."""

import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from mothlab.fleet.queries.nights import (
    NightRange,
    TrapNight,
    count_arrivals,
    count_by_taxon,
    count_lengths,
    load_night_record,
)
from mothlab.fleet.queries.traps import load_timezones, to_timezone
from mothlab.fleet.selection import RecordFilter, Selection
from mothtrap.records.night import Night

BIN_S = 1800

_STATUS_REASONS = {
    "running": "the night is still running",
    "incomplete": "the night was cut off",
    "degraded": "the view was degraded",
}


@dataclass(frozen=True)
class SampleOptions:
    """Which nights a report includes, and their assumed effort."""

    include_duty_cycled: bool = False
    trapping_hours: tuple[time, time] | None = None
    """When the lamp went on and off, for the nights whose effort is not recorded."""
    filter: RecordFilter = field(default_factory=RecordFilter)


class Sample(NamedTuple):
    """One included trap-night, with its count by taxon."""

    trap: str
    night: date
    start: datetime
    end: datetime
    effort_h: float | None
    counts: dict[str, int]


class SampleSet(NamedTuple):
    """The included trap-nights, the excluded ones by reason, and the included insects by length in millimetres."""

    samples: list[Sample]
    exclusions: dict[str, list[TrapNight]]
    length_counts: Counter[int]


def load_samples(selection: Selection, options: SampleOptions) -> SampleSet:
    """Split the nights of `selection` into those that a report can use and those that it cannot."""
    connection = selection.connection
    timezones = load_timezones(connection)
    result = SampleSet([], defaultdict(list), Counter())
    for night in selection.nights:
        record = load_night_record(connection, night)
        reason = _get_exclusion_reason(night, record, options)
        if reason or not record:
            result.exclusions[reason or "the trap has not reported the night"].append(night)
            continue
        start, end = (to_timezone(timestamp, timezones.get(night.trap)) for timestamp in (record.start, record.end))
        effort_h = night.effort_min / 60 if night.effort_min else None
        if effort_h is None and options.trapping_hours:
            start, end = (_combine_in_night(night.night, time_of_day, start) for time_of_day in options.trapping_hours)
            effort_h = (end.timestamp() - start.timestamp()) / 3600
        result.samples.append(Sample(night.trap, night.night, start, end, effort_h, count_by_taxon(connection, night)))
        result.length_counts.update(count_lengths(connection, night))
    return result


def compute_activity(connection: sqlite3.Connection, samples: list[Sample]) -> dict[int, float]:
    """Return arrivals per hour in each half hour after local noon, over the nights that were running then."""
    arrivals, running = Counter[int](), Counter[int]()
    bins_per_day = 86_400 // BIN_S
    for sample in samples:
        noon_s = datetime.combine(sample.night, time(12), sample.start.tzinfo).timestamp()
        counts = count_arrivals(connection, NightRange(sample.night, sample.night, sample.trap), BIN_S, noon_s)
        arrivals.update(counts)
        first, last = (
            int((time_s - noon_s) // BIN_S) for time_s in (sample.start.timestamp(), sample.end.timestamp() - 1)
        )
        # An archive has no frames while nothing moves, so its lamp may have been on at any time.
        is_bounded = sample.effort_h is not None
        running.update(
            {*counts, *range(max(first, 0), min(last + 1, bins_per_day))} if is_bounded else range(bins_per_day)
        )
    occupied = [index for index in arrivals if 0 <= index < bins_per_day]
    indices = range(max(min(occupied) - 2, 0), min(max(occupied) + 3, bins_per_day)) if occupied else ()
    return {index: arrivals[index] * 3600 / BIN_S / running[index] for index in indices if running[index]}


def _get_exclusion_reason(night: TrapNight, record: Night | None, options: SampleOptions) -> str | None:
    if not record:
        return None
    if night.status == "incomplete" and night.missing_visit_count:
        return "some visits have not arrived"
    if not night.is_full_count:
        return _STATUS_REASONS.get(night.status, "the sheet was not watched")
    if record.duty_cycled and not options.include_duty_cycled:
        return "the lamp was duty-cycled"
    return None if record.clock_trusted else "the clock was not trusted"


def _combine_in_night(night: date, time_of_day: time, local: datetime) -> datetime:
    return datetime.combine(night + timedelta(days=time_of_day < time(12)), time_of_day, local.tzinfo)
