"""Choose between the copies of a trap's records that come from different stores.

Revisions count from 1 in each database, so they cannot be compared between two. Once a trap has a second store,
`record_copies` keeps each store's latest revision of each record, and the record tables hold the result of these rules:

- A night is superseded, with its visits, by a later night of another store that shares footage with it.
- The flights of a recording are superseded by those of the last store to publish that recording.
- Of the remaining copies the last to arrive wins. Between forks of one database, the one that ends last.
- Nights of one date that do not overlap in time are added up.
"""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from itertools import combinations, permutations
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from mothlab.fleet.conflicts import report_conflict
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import KINDS, RECORD_TYPES, Record, get_store_root
from mothtrap.records.night import Night, TaxonCount
from mothtrap.records.visit import Rank
from mothtrap.store.schema import save_record

_SUMMED_FIELDS = ("flights", "frames", "undersized", "lamp_min", "camera_min", "degraded_min", "event_camera_min")
_COLUMNS = "kind, store_id, scope, arrival, body"


class _Copy[RecordT: Record](NamedTuple):
    store_id: str
    scope: str
    arrival: int
    record: RecordT


class Reconciler:
    """Collects new copies of the records of `trap`, then updates the record tables. Use it in one transaction.

    Records that are stored already, without copies, are attributed to `first_store_id`.
    """

    def __init__(self, connection: sqlite3.Connection, trap: str, first_store_id: str) -> None:
        self._connection, self._trap = connection, trap
        self._changed_keys: set[tuple[str, str]] = set()
        self._changed_scopes: set[str] = set()
        self._superseded_stores: dict[str, set[str]] = {}
        if not connection.execute("SELECT 1 FROM record_copies WHERE trap = ?", (trap,)).fetchone():
            for kind, record_type in RECORD_TYPES.items():
                for (body,) in connection.execute(f"SELECT body FROM {kind}s WHERE trap = ?", (trap,)):
                    self._save_copy(msgspec.json.decode(body, type=record_type), first_store_id, arrival=0)

    def add_copy(self, record: Record, store_id: str, *, wins_tie: bool) -> None:
        """Keep `record` unless `store_id` has a higher revision of it, or without `wins_tie` the same one."""
        key = (KINDS[type(record)], record.id)
        previous = self._load_copies("kind = ? AND id = ? AND store_id = ?", *key, store_id)
        if previous and previous[0].record.revision >= record.revision + wins_tie:
            return
        if isinstance(record, Night) and previous and isinstance(previous[0].record, Night) and not record.footage:
            record = replace(record, footage=previous[0].record.footage)  # a retracted night still supersedes
        self._save_copy(record, store_id, time.time_ns())
        self._changed_keys.add(key)
        if isinstance(record, Night):
            self._changed_scopes.update(_list_adjacent_nights(record.night))
        elif isinstance(record, Flight) and record.recording:
            self._changed_scopes.add(_get_scope(record))

    def update_records(self) -> list[Record]:
        """Write the outcome for each affected record, and return the records that have changed."""
        for scope in self._changed_scopes:
            query = "SELECT kind, id FROM record_copies WHERE trap = ? AND scope = ?"
            self._changed_keys.update(self._connection.execute(query, (self._trap, scope)))
        changed = []
        for kind, record_id in sorted(self._changed_keys):
            record = self._resolve_copies(self._load_copies("kind = ? AND id = ?", kind, record_id))
            query = f"SELECT body FROM {kind}s WHERE trap = ? AND id = ?"
            if self._connection.execute(query, (self._trap, record_id)).fetchone() != (_encode_body(record),):
                save_record(self._connection, record, force=True)
                changed.append(record)
        return changed

    def _resolve_copies(self, copies: list[_Copy[Record]]) -> Record:
        active = [copy for copy in copies if copy.store_id not in self._get_superseded_stores(copy.scope)]
        if not active:
            return replace(copies[-1].record, state="retracted")
        forks: dict[str, list[_Copy[Record]]] = defaultdict(list)
        for copy in active:
            forks[get_store_root(copy.store_id)].append(copy)
        winners = [max(group, key=_rank_fork_copy) for group in forks.values()]
        records = [copy.record for copy in sorted(winners, key=lambda copy: copy.arrival)]
        nights = [record for record in records if isinstance(record, Night) and record.state != "retracted"]
        if any(_is_overlapping(first, second) for first, second in combinations(nights, 2)):
            report_conflict(self._connection, self._trap, "overlap")
            return nights[-1]
        return _add_nights(nights) if nights else records[-1]

    def _get_superseded_stores(self, scope: str) -> set[str]:
        if scope not in self._superseded_stores:
            if scope.startswith("recording/"):
                query = (
                    "SELECT store_id FROM record_copies WHERE trap = ? AND scope = ? GROUP BY 1 ORDER BY max(arrival)"
                )
                stores = [store_id for (store_id,) in self._connection.execute(query, (self._trap, scope))][:-1]
            else:
                stores = self._find_superseded_nights(scope) if scope else []
            self._superseded_stores[scope] = set(stores)
        return self._superseded_stores[scope]

    def _find_superseded_nights(self, scope: str) -> list[str]:
        """Another time zone can move footage to an adjacent night, so those are compared too."""
        copies = self._load_copies(
            "scope IN (?, ?, ?) AND +kind = 'night'", *_list_adjacent_nights(date.fromisoformat(scope))
        )
        is_live = self._connection.execute(
            "SELECT 1 FROM status WHERE trap = ? AND kind = 'health'", (self._trap,)
        ).fetchone()
        return [
            old.store_id
            for old, new in permutations(copies, 2)
            if old.scope == scope and old.store_id != new.store_id and old.arrival < new.arrival
            if isinstance(old.record, Night) and isinstance(new.record, Night)
            if _shares_footage(old.record, new.record, is_archive=not is_live)
        ]

    def _load_copies(self, condition: str, *parameters: str) -> list[_Copy[Record]]:
        query = f"SELECT {_COLUMNS} FROM record_copies WHERE trap = ? AND {condition} ORDER BY arrival"
        return [
            _Copy(store_id, scope, arrival, msgspec.json.decode(body, type=RECORD_TYPES[kind]))
            for kind, store_id, scope, arrival, body in self._connection.execute(query, (self._trap, *parameters))
        ]

    def _save_copy(self, record: Record, store_id: str, arrival: int) -> None:
        row = (KINDS[type(record)], store_id, _get_scope(record), arrival, _encode_body(record))
        query = f"REPLACE INTO record_copies (trap, id, revision, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._connection.execute(query, (self._trap, record.id, record.revision, *row))


def _rank_fork_copy(copy: _Copy[Record]) -> tuple[float, int, int]:
    """A restored card closes the night and visits that were open in its backup, earlier than the original did."""
    return copy.record.end.timestamp() if copy.record.end else 0.0, copy.record.revision, copy.arrival


def _encode_body(record: Record) -> str:
    return msgspec.json.encode(record).decode()


def _get_scope(record: Record) -> str:
    """Return the name of the unit that is superseded as a whole. The empty scope is never superseded."""
    if isinstance(record, Flight):
        return f"recording/{record.recording}" if record.recording else ""
    return record.night.isoformat()


def _list_adjacent_nights(night: date) -> list[str]:
    return [(night + timedelta(days=days)).isoformat() for days in (-1, 0, 1)]


def _is_overlapping(first: Night, second: Night) -> bool:
    return first.start <= second.end and second.start <= first.end


def _shares_footage(first: Night, second: Night, *, is_archive: bool) -> bool:
    if first.footage and second.footage:
        return not set(first.footage).isdisjoint(second.footage)
    # Version 1 archives have no fingerprints.
    return is_archive and _is_overlapping(first, second) and first.lamp_min is None and second.lamp_min is None


def _add_nights(nights: Sequence[Night]) -> Night:
    """Combine nights that do not overlap, such as those before and after a change of card."""
    if len(nights) == 1:
        return nights[0]
    nights = sorted(nights, key=lambda night: night.start)
    values = {name: [getattr(night, name) for night in nights] for name in _SUMMED_FIELDS}
    return replace(
        nights[-1],
        start=nights[0].start,
        counts=_add_counts(count for night in nights for count in night.counts),
        state="cut_off" if any(night.state != "closed" for night in nights[:-1]) else nights[-1].state,
        clock_trusted=all(night.clock_trusted for night in nights),
        simulated=any(night.simulated for night in nights),
        **{name: None if None in parts else sum(parts) for name, parts in values.items()},
    )


def _add_counts(counts: Iterable[TaxonCount]) -> tuple[TaxonCount, ...]:
    totals: Counter[tuple[str, Rank]] = Counter()
    maxima: Counter[tuple[str, Rank]] = Counter()
    for entry in counts:
        key = (entry.taxon, entry.rank)
        totals[key] += entry.count
        maxima[key] = max(maxima[key], entry.max_simultaneous or 0)
    return tuple(TaxonCount(*key, total, maxima[key] or None) for key, total in totals.most_common())
