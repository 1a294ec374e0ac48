"""The in-memory status of every trap on a broker, as seen by a subscriber."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime

from msgspec import Struct

from mothtrap.records.message_parser import Rejection, parse_message
from mothtrap.records.night import Night
from mothtrap.records.status import Availability, Counts, Deployment, Health
from mothtrap.records.trap_condition import TrapState, evaluate_condition
from mothtrap.records.visit import Visit
from mothtrap.store.schema import get_counted_name


class TrapSummary(Struct, frozen=True, kw_only=True):
    """One row of `mothtrap watch`, and one entry of its JSON output."""

    trap: str
    state: TrapState
    needs_attention: bool
    warnings: tuple[str, ...]
    last_seen: datetime | None
    next_wake: datetime | None
    night: date | None
    visits: int
    flights: int
    counts: dict[str, int]
    battery_percent: float | None
    disk_free_mb: float | None
    model: str | None
    software: str | None


@dataclass
class TrapStatus:
    """One trap's latest statuses and current counts."""

    availability: Availability | None = None
    health: Health | None = None
    deployment: Deployment | None = None
    last_seen: datetime | None = None
    night: date | None = None
    _reported: Counts | Night | None = None
    _reported_at: tuple[str, int] = ("", 0)
    _report_received: datetime | None = None
    _visits: dict[str, Visit] = field(default_factory=dict)
    _names_since_report: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """By visit: its name as the report counted it, and its name now."""

    def summarise(self, trap: str, now: datetime) -> TrapSummary:
        """Return the state, warnings and counts at `now`."""
        health, deployment, counts = self.health, self.deployment, dict(self.get_counts())
        condition = evaluate_condition(self.availability, health, self.last_seen, now)
        is_absent = self == TrapStatus()
        return TrapSummary(
            trap=trap,
            state=condition.state,
            needs_attention=condition.needs_attention or is_absent,
            warnings=("never seen on this broker",) if is_absent else condition.warnings,
            last_seen=condition.last_seen,
            next_wake=condition.next_wake,
            night=self.night,
            visits=sum(counts.values()),
            flights=self._reported.flights if self._reported else 0,
            counts=counts,
            battery_percent=health.battery_percent if health else None,
            disk_free_mb=health.disk_free_mb if health else None,
            model=deployment.model if deployment else None,
            software=deployment.software if deployment else None,
        )

    def get_counts(self) -> list[tuple[str, int]]:
        """Return the latest reported counts, updated by the visits received since, in descending order."""
        counts: dict[str | None, int] = {}
        for entry in self._reported.counts if self._reported else ():
            counts[entry.taxon] = counts.get(entry.taxon, 0) + entry.count
        for old_name, new_name in self._names_since_report.values():
            counts[old_name] = counts.get(old_name, 0) - 1
            counts[new_name] = counts.get(new_name, 0) + 1
        positive = [(taxon, count) for taxon, count in counts.items() if taxon and count > 0]
        return sorted(positive, key=lambda pair: (-pair[1], pair[0]))

    def update_counts(self, counts: Counts | Night, position: tuple[str, int], now: datetime) -> None:
        """Replace the counts. `position` is the message's store id and sequence number."""
        if self._advance_to_night(counts.night):
            self._reported, self._reported_at, self._names_since_report = counts, position, {}
            self._report_received = now

    def update_visit(self, visit: Visit, position: tuple[str, int]) -> None:
        """Apply a visit revision, unless the reported counts already include it."""
        previous = self._visits.get(visit.id)
        if not self._advance_to_night(visit.night) or (previous and previous.revision >= visit.revision):
            return
        self._visits[visit.id] = visit
        if position[0] == self._reported_at[0] and position[1] <= self._reported_at[1]:
            return  # the report has counted it
        is_unreported = (
            visit.revision <= 1 or not self._reported or visit.start > (self._report_received or visit.start)
        )
        if previous or is_unreported:  # otherwise the report may include it under another name
            reported_name, _ = self._names_since_report.get(
                visit.id, (get_counted_name(previous) if previous else None, None)
            )
            self._names_since_report[visit.id] = (reported_name, get_counted_name(visit))

    def _advance_to_night(self, night: date) -> bool:
        if self.night is None or night > self.night:
            self.night, self._reported, self._reported_at = night, None, ("", 0)
            self._visits, self._names_since_report = {}, {}
        return night == self.night


class FleetStatus:
    """The status of each trap, by id."""

    def __init__(self, expected_traps: Iterable[str] = ()) -> None:
        self.traps = {trap: TrapStatus() for trap in expected_traps}
        self.rejected_count = 0

    def summarise_traps(self, now: datetime) -> list[TrapSummary]:
        """Return each trap's summary at `now`, those that need attention first."""
        summaries = [status.summarise(trap, now) for trap, status in self.traps.items()]
        return sorted(summaries, key=lambda summary: (not summary.needs_attention, summary.trap))

    def handle_message(self, topic: str, payload: bytes, now: datetime) -> None:
        """Apply a message that arrived at `now`."""
        message = parse_message(topic, payload)
        if isinstance(message, Rejection):
            self.rejected_count += bool(payload)
            return
        envelope, content = message.envelope, message.content
        status = self.traps.setdefault(content.trap, TrapStatus())
        position = (envelope.store_id, envelope.sequence)
        if isinstance(content, Visit):
            status.update_visit(content, position)
        elif isinstance(content, Counts | Night):
            if isinstance(content, Counts) and status.night and status.night > max(content.night, now.date()):
                status.night = None  # the trap's clock was ahead and has been corrected
            status.update_counts(content, position, now)
        elif isinstance(content, Deployment):
            status.deployment = content
        elif isinstance(content, Health):
            status.health, status.last_seen = content, now
        elif isinstance(content, Availability):
            status.availability, status.last_seen = content, now
