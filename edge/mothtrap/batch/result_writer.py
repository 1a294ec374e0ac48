"""Store the result of a job in one transaction, replacing the records of the same footage."""

import sqlite3
from datetime import date, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from mothtrap.batch.fingerprints import format_fingerprint
from mothtrap.batch.planning import Replacement, SequencePlan
from mothtrap.batch.run_index import SALVAGED_SOURCE_ID, RunIndex, SequenceSource
from mothtrap.batch.timestamps import to_local_time
from mothtrap.config import Config
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import make_night_id
from mothtrap.records.night import Night
from mothtrap.records.status import Deployment
from mothtrap.records.visit import Visit, get_night_date
from mothtrap.store import Store
from mothtrap.store.night_summary import build_night
from mothtrap.store.reviews import carry_flight_reviews, carry_reviews

if TYPE_CHECKING:
    from mothtrap.batch.jobs import SheetResult
    from mothtrap.batch.recordings import RecordingJob, RecordingResult

_FOOTAGE_SAMPLE_COUNT = 16
_FOOTAGE_DIGITS = 8


class ResultWriter:
    """Writes to `store`. `retracted_count` is the number of stored records that a new result no longer has."""

    def __init__(self, store: Store, config: Config, *, simulated: bool) -> None:
        self._simulated = simulated
        self._store, self._config = store, config
        self._index = RunIndex(store)
        self._deployment: Deployment | None = None
        self.retracted_count = 0

    def write_sequence(self, plan: SequencePlan, result: "SheetResult", *, is_last_of_night: bool) -> None:
        """Store the visits and source of `plan`, and with `is_last_of_night` the record of its trap's night."""
        store, key = self._store, (plan.trap, plan.sequence.night)
        with store.batch():
            nights = (
                self._replace_visits(plan, result, result.start, result.end) if result.start and result.end else set()
            )
            for trap, night in sorted(nights - {key}):
                self._update_night(trap, night)
            if is_last_of_night and self._index.list_night_sources(*key):
                self._update_night(*key)
            for trap, night in sorted(nights):
                store.write(partial(carry_reviews, directory=store.directory, trap=trap, night=night))

    def write_recording(self, job: "RecordingJob", result: "RecordingResult", v1_flights: list[Flight]) -> None:
        """Store the flights and source of `job`. They replace its earlier flights, and `v1_flights`."""
        store, source = self._store, job.source
        old_flights = self._index.load_records(Flight, source.id)
        old_flights += [replace(flight, recording=source.id) for flight in v1_flights]
        new_ids = {flight.id for flight, _ in result.flights}
        with store.batch():
            for flight, segment in result.flights:
                store.put(flight, segment, source_id=source.id)
            for old in old_flights:
                moved = replace(old, trap=source.trap, state="retracted")
                self._replace_record(old, None if old.id in new_ids else moved, source.trap, source.id)
            self._index.save_recording(source, job.file.fingerprint)
            store.write(partial(carry_flight_reviews, directory=store.directory, trap=source.trap, recording=source.id))
            flights = [*old_flights, *(flight for flight, _ in result.flights)]
            for trap, night in sorted({(flight.trap, flight.night) for flight in flights if flight.night}):
                if self._index.list_night_sources(trap, night):
                    self._update_night(trap, night)

    def _replace_visits(
        self, plan: SequencePlan, result: "SheetResult", start: datetime, end: datetime
    ) -> set[tuple[str, date]]:
        """Return each trap and night that changed."""
        nights = {(plan.trap, plan.sequence.night)}
        old_visits = [
            (visit, replacement.shift_s, replacement.is_partial)
            for replacement in plan.replacements
            for visit in self._index.load_records(Visit, replacement.source.id)
        ]
        old_visits += [
            (visit, 0.0, False)
            for visit in self._index.load_records(Visit, SALVAGED_SOURCE_ID)
            if visit.trap == plan.trap and visit.start <= end and start <= visit.end
        ]
        for visit, crop, keyframe in result.visits.values():
            self._store.put(
                replace(visit, simulated=self._simulated), crop, keyframe=keyframe, source_id=plan.source_id
            )
        for old, shift_s, is_partial in old_visits:
            # The shifted copy lets this database, and a collector's, match its review by time.
            moved = _move_visit(old, plan, shift_s)
            if not is_partial or (moved.start <= end and start <= moved.end):
                moved = replace(moved, state="retracted")
            self._replace_record(old, None if old.id in result.visits else moved, plan.trap, plan.source_id)
            nights.add((plan.trap, moved.night))
        self._save_source(plan, result, start, end)
        self._save_deployment(plan, result.model)
        return nights | {(replacement.source.trap, replacement.source.night) for replacement in plan.replacements}

    def _replace_record[RecordT: (Visit, Flight)](
        self, old: RecordT, successor: RecordT | None, trap: str, source_id: str
    ) -> None:
        """Store `successor`, the copy of `old` under `trap`, if any. Retract `old` if it is another trap's."""
        if successor:
            crop_path = self._store.crop_file(old) if old.trap != trap and successor.state != "retracted" else None
            self._store.put(successor, crop_path.read_bytes() if crop_path else None, source_id=source_id)
            self.retracted_count += successor.state == "retracted" != old.state
        if old.trap != trap:
            self._store.put(replace(old, state="retracted"))

    def _save_source(self, plan: SequencePlan, result: "SheetResult", start: datetime, end: datetime) -> None:
        sequence = plan.sequence
        identities, checkpoints = sequence.identities, result.checkpoints
        source = SequenceSource(
            id=plan.source_id,
            trap=plan.trap,
            is_trap_given=plan.is_trap_given,
            camera=plan.camera,
            night=sequence.night,
            start=start,
            end=end,
            frame_count=result.frame_count,
            clock_trusted=sequence.clock_trusted,
            is_video=sequence.is_video,
            is_dated=sequence.is_dated,
            complete_directory_count=plan.complete_directory_count,
            first_path=bytes(sequence[0].path),
            duration_s=result.duration_s,
            degraded_s=result.degraded_s,
            undersized_count=result.undersized_count,
        )
        for replacement in plan.replacements:
            if replacement.is_partial:
                source, identities = self._extend_source(source, identities, replacement, plan)
                checkpoints = checkpoints if source.end == end else self._index.load_checkpoints(replacement.source.id)
            self._index.delete_source(replacement.source.id)
        smallest = np.unique(identities["fingerprint"].astype(np.uint64))[:_FOOTAGE_SAMPLE_COUNT].astype(np.int64)
        footage = tuple(format_fingerprint(fingerprint)[:_FOOTAGE_DIGITS] for fingerprint in smallest.tolist())
        self._index.save_source(replace(source, footage=footage), identities, checkpoints)

    def _extend_source(
        self, source: SequenceSource, identities: NDArray[Any], replacement: Replacement, plan: SequencePlan
    ) -> tuple[SequenceSource, NDArray[Any]]:
        """Add the part of a stored sequence that was not given again."""
        old = replacement.source
        start, end = (
            to_local_time(t.timestamp() + replacement.shift_s, plan.sequence.zone) for t in (old.start, old.end)
        )
        old_identities = self._index.load_identities(old.id).copy()
        if old.is_from_v1:
            identities = old_identities
        else:
            old_identities["utc_s"] += replacement.shift_s
            is_outside = (old_identities["utc_s"] < plan.sequence.start_s) | (
                old_identities["utc_s"] > plan.sequence.end_s
            )
            identities = np.concatenate([identities, old_identities[is_outside]])
        totals = ("frame_count", "complete_directory_count", "duration_s", "degraded_s", "undersized_count")
        extended = replace(
            source,
            start=min(start, source.start),
            end=max(end, source.end),
            camera=old.camera,
            is_from_v1=old.is_from_v1,
            **{name: max(getattr(old, name), getattr(source, name)) for name in totals},
        )
        return extended, identities

    def _save_deployment(self, plan: SequencePlan, model: str) -> None:
        """What an earlier run was told about the trap remains, unless this run's configuration sets it."""
        self._deployment = self._deployment or self._config.build_deployment(plan.trap)
        deployment = replace(self._deployment, trap=plan.trap, model=model, simulated=self._simulated)
        for trap in (plan.trap, *(replacement.source.trap for replacement in plan.replacements)):
            if previous := self._store.get_status(Deployment, trap):
                unset = [name for name in deployment.__struct_fields__ if getattr(deployment, name) is None]
                deployment = replace(deployment, **{name: getattr(previous, name) for name in unset})
        self._store.put_status(deployment)

    def _update_night(self, trap: str, night: date) -> None:
        """Derive the night's record from its sources, or retract it if it has none left."""
        store = self._store
        if sources := self._index.list_night_sources(trap, night):
            record = build_night(
                store,
                store.get_status(Deployment, trap) or Deployment(trap=trap),
                night,
                sources,
                degraded_min=_get_degraded_min(sources),
                undersized=sum(source.undersized_count for source in sources),
                footage=tuple(sorted({key for source in sources for key in source.footage})[:_FOOTAGE_SAMPLE_COUNT]),
            )
            store.put(record)
        elif stored := store.get(Night, trap, make_night_id(trap, night)):
            # Zero effort tells a subscriber that does not know `state` that this is no absence.
            store.put(replace(stored, state="retracted", counts=(), frames=0, camera_min=0.0, undersized=0, footage=()))
            store.write(partial(_delete_unused_status, trap=trap))


def _move_visit(visit: Visit, plan: SequencePlan, shift_s: float) -> Visit:
    start, end = (to_local_time(time.timestamp() + shift_s, plan.sequence.zone) for time in (visit.start, visit.end))
    night = get_night_date(start) if shift_s or start.utcoffset() != visit.start.utcoffset() else visit.night
    return replace(visit, trap=plan.trap, night=night, start=start, end=end)


def _get_degraded_min(sources: list[SequenceSource]) -> float | None:
    """Return the degraded fraction of the sources, which may overlap, as minutes of the night; None if it is 0."""
    if not (degraded_s := sum(source.degraded_s for source in sources)):
        return None
    span_s = max(source.start.timestamp() + source.duration_s for source in sources) - min(
        source.start.timestamp() for source in sources
    )
    fraction = min(degraded_s / sum(source.duration_s for source in sources), 1.0)
    return max(round(fraction * span_s / 60, 3), 0.001)


def _delete_unused_status(connection: sqlite3.Connection, trap: str) -> None:
    query = "DELETE FROM status WHERE trap = ?1 AND NOT EXISTS (SELECT 1 FROM sources WHERE trap = ?1)"
    connection.execute(query, (trap,))
