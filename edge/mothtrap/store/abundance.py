"""Derive a night's counts and `max_simultaneous` from its visits."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from itertools import accumulate
from typing import NamedTuple

from mothtrap.records.night import TaxonCount
from mothtrap.records.visit import Rank


class _Individual(NamedTuple):
    taxon: str
    rank: Rank
    insect_count: int
    intervals: list[tuple[float, float]]


def count_taxa(
    connection: sqlite3.Connection, trap: str, night: date, *, apply_reviews: bool = True
) -> tuple[TaxonCount, ...]:
    """Return the count and `max_simultaneous` of each taxon in one trap's night, most frequent first.

    With `apply_reviews`, a review's name and number of insects apply, a rejected visit is omitted, and a merged visit
    extends the presence of its target. Otherwise each visit that is not retracted counts once, by the model's name.
    """
    columns = (
        "name, json_extract(coalesce(review, body), '$.rank'), count, json_extract(review, '$.merged_into')"
        if apply_reviews
        else "json_extract(body, '$.taxon'), json_extract(body, '$.rank'), 1, NULL"
    )
    rows = connection.execute(
        f"SELECT id, start_s, end_s, {columns} FROM visits WHERE night = ? AND trap = ? AND NOT retracted "
        "ORDER BY start_s",
        (night.isoformat(), trap),
    ).fetchall()
    individuals = {
        visit_id: _Individual(name, rank, count, []) for visit_id, _, _, name, rank, count, _ in rows if name
    }
    targets = {row[0]: row[-1] for row in rows}
    for visit_id, start_s, end_s, *_ in rows:
        visited = set()
        while visit_id and visit_id not in individuals and visit_id not in visited:
            visited.add(visit_id)
            visit_id = targets.get(visit_id)
        if visit_id in individuals:
            intervals = individuals[visit_id].intervals
            if intervals and start_s <= intervals[-1][1]:
                start_s, previous_end_s = intervals.pop()
                end_s = max(end_s, previous_end_s)
            intervals.append((start_s, end_s))
    by_taxon = defaultdict(list)
    for individual in individuals.values():
        by_taxon[individual.taxon].append(individual)
    counts = (
        TaxonCount(taxon, group[0].rank, sum(member.insect_count for member in group), _count_simultaneous(group))
        for taxon, group in by_taxon.items()
    )
    return tuple(sorted(counts, key=lambda count: (-count.count, count.taxon)))


def _count_simultaneous(individuals: Iterable[_Individual]) -> int:
    """Sweep over closed intervals: at equal times, arrivals come before departures."""
    events = sorted(
        event
        for individual in individuals
        for start_s, end_s in individual.intervals
        for event in ((start_s, -individual.insect_count), (end_s, individual.insect_count))
    )
    return max(accumulate(-change for _, change in events))
