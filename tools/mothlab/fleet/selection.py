"""The filters that the exports and the report share."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any

from mothlab.fleet.queries import records
from mothlab.fleet.queries.nights import NightRange, TrapNight, is_simulated, load_trap_nights
from mothlab.fleet.queries.records import StoredRecord
from mothlab.fleet.queries.traps import list_traps
from mothlab.fleet.taxa import find_lineage
from mothtrap.errors import InputError
from mothtrap.inference.taxonomy import get_taxonomy
from mothtrap.records.flight import Flight
from mothtrap.records.night import TaxonCount
from mothtrap.store.abundance import count_taxa
from mothtrap.store.reviews import ReviewKind


@dataclass(frozen=True)
class RecordFilter:
    """Which records to use. An empty tuple or None selects all."""

    traps: tuple[str, ...] = ()
    first_night: date | None = None
    last_night: date | None = None
    taxa: tuple[str, ...] = ()
    """Each also selects the taxa below it."""
    min_confidence: float | None = None
    """A reviewed record always passes."""
    reviewed_only: bool = False

    @property
    def is_partial(self) -> bool:
        """Whether the filter drops some records of a selected taxon, so that their counts are not abundances."""
        return bool(self.min_confidence) or self.reviewed_only


class Selection:
    """The trap-nights and records that pass `record_filter`.

    Simulated nights are omitted unless `allow_simulated` is set and no selected night is real.
    Raises InputError if the filter names an unknown trap or taxon.
    """

    def __init__(self, connection: sqlite3.Connection, record_filter: RecordFilter, *, allow_simulated: bool) -> None:
        self.connection = connection
        self.filter = record_filter
        self.taxa = {self._resolve_taxon(name) for name in record_filter.taxa}
        self.includes_name = cache(self._includes_name)
        nights = self._load_nights()
        real_nights = [night for night in nights if not is_simulated(connection, night)]
        self.is_simulated = allow_simulated and not real_nights and bool(nights)
        self.nights = nights if self.is_simulated else real_nights
        self.omitted_simulated_count = len(nights) - len(self.nights)
        self._keeps_simulated = allow_simulated and not real_nights

    def iter_records(self, kind: ReviewKind, night: TrapNight) -> Iterator[StoredRecord[Any]]:
        """Yield the selected visits or flights of `night`, in order of start."""
        has_records = night.visit_count if kind == "visit" else night.flight_count
        return filter(self._includes_record, records.iter_records(self.connection, kind, night) if has_records else ())

    def iter_undated_flights(self) -> Iterator[StoredRecord[Flight]]:
        """Yield the selected flights without a date. A filter on dates selects none."""
        if not (self.filter.first_night or self.filter.last_night):
            for stored in filter(self._includes_record, records.iter_undated_flights(self.connection)):
                if not self.filter.traps or stored.record.trap in self.filter.traps:
                    yield stored

    def count_taxa(self, night: TrapNight) -> dict[str, TaxonCount | None]:
        """Return the count of each selected taxon that visited in `night`.

        Under a partial filter `max_simultaneous` is None, and a taxon without a selected visit maps to None.
        """
        all_counts = count_taxa(self.connection, night.trap, night.night) if night.visit_count else ()
        counts = {count.taxon: count for count in all_counts if self.includes_name(count.taxon)}
        if not self.filter.is_partial:
            return dict(counts)
        selected = Counter[str]()
        for stored in self.iter_records("visit", night):
            selected[stored.taxon] += stored.insect_count
        return {
            taxon: TaxonCount(taxon, count.rank, selected[taxon]) if selected[taxon] else None
            for taxon, count in counts.items()
        }

    def _load_nights(self) -> list[TrapNight]:
        first, last = self.filter.first_night or date.min, self.filter.last_night or date.max
        if first > last:
            raise InputError(f"The first night, {first}, is after the last night, {last}.")
        nights = load_trap_nights(self.connection, NightRange(first, last))
        known_traps = {*list_traps(self.connection), *(night.trap for night in nights)}
        if unknown_traps := set(self.filter.traps) - known_traps:
            known = ", ".join(sorted(known_traps)[:10])
            raise InputError(f"--trap names {min(unknown_traps)!r}, but the traps here are: {known}.")
        return [night for night in nights if not self.filter.traps or night.trap in self.filter.traps]

    def _resolve_taxon(self, name: str) -> str:
        stored_names = records.load_taxon_ranks(self.connection) | records.load_taxon_ranks(self.connection, "flight")
        if stored_name := next((stored for stored in stored_names if stored.casefold() == name.casefold()), None):
            return stored_name
        if taxon := get_taxonomy().find_taxon(name):
            return taxon.name
        suggestions = " or ".join(get_taxonomy().suggest_names(name))
        raise InputError(f"--taxon {name!r} is not a known name.{suggestions and f' Did you mean {suggestions}?'}")

    def _includes_name(self, name: str) -> bool:
        return not self.taxa or not self.taxa.isdisjoint((name, *find_lineage(name).names))

    def _includes_record(self, stored: StoredRecord[Any]) -> bool:
        if (stored.record.simulated and not self._keeps_simulated) or not self.includes_name(stored.taxon):
            return False
        if stored.review or not self.filter.is_partial:
            return True
        return not self.filter.reviewed_only and (stored.probability or 0) >= (self.filter.min_confidence or 0)
