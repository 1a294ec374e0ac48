"""Commit visits, flights and nights together with the station's state, and correct their timestamps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from typing import TYPE_CHECKING

from msgspec import Raw
from msgspec.structs import replace

from mothtrap.config import Config
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import make_night_id
from mothtrap.records.night import Night
from mothtrap.records.visit import Visit
from mothtrap.station.checkpoint import SheetState, StationCheckpoint, load_sheet_state
from mothtrap.station.clock import ClockAdjustment, ClockCorrection, StationClock
from mothtrap.station.effort import EffortInterval, EffortTracker, is_cut_off
from mothtrap.station.schedule import DAY, Schedule
from mothtrap.store import Store
from mothtrap.store.night_summary import build_night

if TYPE_CHECKING:
    from mothtrap.flight.pipeline import TrackedFlight
    from mothtrap.sheet.pipeline import VisitChange

type IntervalsByNight = Mapping[date, Sequence[EffortInterval]]

_NIGHT_SAVE_PERIOD, _DAY_SAVE_PERIOD = timedelta(seconds=90), timedelta(minutes=10)


class RecordWriter:
    """Writes the station's records. Only `Station` calls its mutating methods."""

    def __init__(
        self,
        config: Config,
        store: Store,
        clock: StationClock,
        checkpoint: StationCheckpoint,
        effort: EffortTracker,
        is_host_simulated: bool,
    ) -> None:
        self._config, self._schedule, self._site = config, Schedule(config), config.get_site()
        self._store, self._clock, self._checkpoint, self._effort = store, clock, checkpoint, effort
        self._last_save_time = clock.now() - _DAY_SAVE_PERIOD
        self.sheet_state, self.error_message = load_sheet_state(store)
        self._are_flights_simulated = is_host_simulated or config.events.driver == "simulated"
        self.is_simulated = is_host_simulated if self._schedule.has_sheet_camera else self._are_flights_simulated
        """Whether the deployment, its nights and its visits are marked as simulated."""
        self.change_count = 0
        """Increases whenever a night's counts may have changed."""

    @property
    def needs_cleaning(self) -> bool:
        """Whether the open night or the last night with frames was blurred for too long."""
        return self._checkpoint.needs_cleaning or bool(self._effort.is_lens_dirty(is_night_over=False))

    def save_state(self) -> None:
        """Commit the checkpoint and the open night's effort."""
        with self._transaction():
            pass

    def save_state_if_stale(self) -> None:
        """Call `save_state` if no transaction has done so recently. The period limits wear on the card."""
        period = _NIGHT_SAVE_PERIOD if self._effort.night else _DAY_SAVE_PERIOD
        if self._clock.now() - self._last_save_time >= period:
            self.save_state()

    def open_night(self, night: date) -> None:
        """Start `night`, and write its first record."""
        with self._transaction():
            self._clock.finalise_timestamps()
            self._effort.open_night(night)
            if self._clock.trusted:  # a night record with a wrong date cannot be deleted
                self._put_night(night, self._effort.get_intervals(night), is_open=True)
        self.change_count += 1

    def update_night(self, *, is_open: bool = True) -> None:
        """Revise the open night's record with its counts and effort so far."""
        with self._transaction():
            if night := self._effort.night:
                self._put_night(night, self._effort.get_intervals(night), is_open=is_open)

    def close_night(self) -> None:
        """Close the remaining visits, and write the open night's final record."""
        with self._transaction():
            # Visits remain open only if no pipeline could be started to finish them.
            for visit in self._store.get_open_visits():
                self._store.put(replace(visit, state="closed"))
            self.update_night(is_open=False)
            if (is_dirty := self._effort.is_lens_dirty(is_night_over=True)) is not None:
                self._checkpoint.needs_cleaning = is_dirty
            self._effort.close_night()

    def put_visits(self, changes: "Iterable[VisitChange]", checkpoint: bytes) -> None:
        """Commit `changes` together with the pipeline checkpoint that follows them."""
        with self._transaction():
            for change in changes:
                visit = self._localise_record(replace(change.visit, simulated=self.is_simulated))
                stored = self._store.get(Visit, self._site.trap, visit.id)
                # To save mobile data, an open visit is revised only if its taxon changes.
                if stored and (stored.state, stored.taxon) == ("open", visit.taxon) and visit.state == "open":
                    visit = stored
                self._store.put(visit, change.crop)
                self.change_count += 1
            self._set_sheet_state(SheetState(Raw(checkpoint)))

    def put_flights(self, flights: "Iterable[TrackedFlight]") -> None:
        """Commit `flights` with their event segments."""
        with self._transaction():
            for tracked in flights:
                flight = replace(tracked.flight, simulated=self._are_flights_simulated)
                self._store.put(self._localise_record(flight), tracked.segment)
                self.change_count += 1

    def correct_clock(self, adjustment: ClockAdjustment) -> None:
        """Step the clock and the affected records, moving them between nights if needed. Stop the cameras first."""
        self.save_state()
        with self._transaction():
            correction = self._clock.apply_adjustment(adjustment)
            first = self._schedule.get_night(correction.since) - DAY
            day_count = (self._schedule.get_night(correction.until) - first).days + 1
            nights = [first + index * DAY for index in range(day_count)]
            changed = self._effort.apply_correction(nights, correction)
            trap = self._site.trap
            visits = [visit for night in nights for visit in self._store.visits(trap, night, retracted=True)]
            flights = [flight for night in nights for flight in self._store.get_flights(trap, night)]
            self._correct_records(visits, correction, changed)
            self._correct_records(flights, correction, changed)
            for night, intervals in changed.items():
                self._put_night(night, intervals, is_open=night == self._effort.night)
            if state := self.sheet_state:
                self._set_sheet_state(replace(state, corrections=(*state.corrections, correction)))
        self.change_count += 1

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Commit the block's records with the state that produced them, so that a restart cannot repeat them."""
        with self._store.batch():
            yield
            self._checkpoint.clock = self._clock.create_checkpoint()
            self._checkpoint.open_night = self._effort.night
            self._last_save_time = self._checkpoint.clock.last_time
            self._store.set_state("station", self._checkpoint)
            self._effort.save()

    def _set_sheet_state(self, state: SheetState) -> None:
        self.sheet_state = state
        self._store.set_state("sheet", state)

    def _correct_records[RecordT: (Visit, Flight)](
        self, records: list[RecordT], correction: ClockCorrection, changed: IntervalsByNight
    ) -> None:
        for record in records:
            if record.start and record.end and correction.covers(record.end):
                corrected = replace(record, start=correction.apply(record.start), end=correction.apply(record.end))
                self._store.put(self._localise_record(corrected, changed))

    def _localise_record[RecordT: (Visit, Flight)](
        self, record: RecordT, changed: IntervalsByNight | None = None
    ) -> RecordT:
        """Set the record's night, local times and `clock_trusted`. `changed` overrides the stored intervals."""
        start, end, zone = record.start, record.end, self._site.zone
        assert start and end
        night = self._schedule.get_night(start)
        intervals = (changed or {}).get(night) or self._effort.get_intervals(night)
        is_untrusted = (end >= self._clock.continuous_since and not self._clock.trusted) or any(
            not interval.clock_trusted and interval.start <= end and start <= interval.end for interval in intervals
        )
        return replace(
            record, night=night, start=start.astimezone(zone), end=end.astimezone(zone), clock_trusted=not is_untrusted
        )

    def _put_night(self, night: date, intervals: Sequence[EffortInterval], *, is_open: bool) -> None:
        config, trap = self._config, self._site.trap
        if not intervals:  # a clock correction has moved all effort to another night
            if not (stored := self._store.get(Night, trap, make_night_id(trap, night))):
                return
            intervals = [EffortInterval(start=stored.start, end=stored.start, clock_trusted=stored.clock_trusted)]

        def sum_minutes(field_name: str, is_installed: object) -> float | None:
            return round(sum(getattr(interval, field_name) for interval in intervals) / 60, 1) if is_installed else None

        schedule, has_sheet_camera = self._schedule, self._schedule.has_sheet_camera
        resumes_later = any(window.start > self._clock.now() for window in schedule.get_camera_windows(night))
        record = build_night(
            self._store,
            config.build_deployment(trap, intervals[-1].model, simulated=self.is_simulated),
            night,
            intervals,
            lamp_min=sum_minutes("lamp_s", config.lamps.installed),
            camera_min=sum_minutes("camera_s", has_sheet_camera),
            degraded_min=sum_minutes("degraded_s", has_sheet_camera),
            event_camera_min=sum_minutes("event_camera_s", config.events.camera_count),
            lamp_type=config.lamps.type,
            bait=config.trap.bait,
            duty_cycled=any(interval.duty_cycled for interval in intervals),
            is_running=is_open or resumes_later,
            is_cut_off=is_cut_off(schedule, night, intervals, config.camera.interval_s),
            undersized=max(interval.undersized_count for interval in intervals),
        )
        self._store.put(record)
