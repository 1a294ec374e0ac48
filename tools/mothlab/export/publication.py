"""The metadata, sampling events and occurrences that Camtrap DP and Darwin Core share."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.utils import parseaddr
from functools import cache
from typing import Any, NamedTuple

from mothlab.fleet.queries.nights import TimeSpan, TrapNight, get_time_span, load_night_record
from mothlab.fleet.queries.records import StoredRecord
from mothlab.fleet.queries.traps import load_statuses
from mothlab.fleet.selection import Selection
from mothlab.fleet.taxa import INSECTA, Lineage, find_lineage
from mothtrap.errors import InputError
from mothtrap.records.night import Night
from mothtrap.records.status import Deployment
from mothtrap.records.visit import Rank
from mothtrap.store.reviews import ReviewKind

_PROTOCOL = (
    "Automatic light trap with a camera. A record is one visit to the lit sheet, or one flight past an event camera, "
    "and not a known individual: an insect that leaves and returns is recorded again."
)
_METRES_PER_DEGREE = 111_000
_SCIENTIFIC_NAME = re.compile(r"[A-Z][a-z]+( [a-z]+(-[a-z]+)?){0,2}")


@dataclass(frozen=True)
class PublicationDetails:
    """Command-line metadata, which overrides what the traps reported."""

    title: str | None = None
    contact: str | None = None
    licence: str | None = None
    sampling_design: str = "opportunistic"
    positions: Mapping[str, tuple[float, float]] = field(default_factory=dict)


class Position(NamedTuple):
    """A WGS 84 position."""

    latitude: float
    longitude: float
    uncertainty_m: int | None


class SamplingEvent(NamedTuple):
    """A trap-night that can be published."""

    night: TrapNight
    record: Night | None
    span: TimeSpan
    position: Position
    location_name: str | None

    @property
    def id(self) -> str:
        """The event's identifier in a publication."""
        return f"{self.night.trap}:{self.night.night}"

    @property
    def is_absence(self) -> bool:
        """Whether a working trap recorded no insect."""
        return self.night.is_full_count and not (self.night.visit_count or self.night.flight_count)


class Occurrence(NamedTuple):
    """A visit or flight, under its published name."""

    id: str
    kind: ReviewKind
    stored: StoredRecord[Any]
    lineage: Lineage
    probability: float | None
    length_mm: float | None
    remarks: str | None


def build_taxon_id(lineage: Lineage) -> str | None:
    """Return the URL of `lineage` in the GBIF backbone, or None if its key is unknown."""
    return f"https://www.gbif.org/species/{lineage.gbif_key}" if lineage.gbif_key else None


class Publication:
    """A validated data set. The constructor raises `InputError`, listing every missing detail."""

    def __init__(self, selection: Selection, details: PublicationDetails) -> None:
        self.selection = selection
        deployments = load_statuses(selection.connection, Deployment)
        self._deployments = {
            night.trap: deployments[night.trap] for night in selection.nights if night.trap in deployments
        }
        self._unlisted_names: set[str] = set()
        self._get_lineage = cache(self._resolve_lineage)
        self.sampling_design = details.sampling_design
        self.title = self._resolve_detail(details.title, "project_title") or ""
        contact = self._resolve_detail(details.contact, "contact") or ""
        name, self.email = parseaddr(contact) if re.search(r"<.+@.+>$", contact) else (contact, "")
        self.contact = name or contact
        licence = self._resolve_detail(details.licence, "licence")
        self.licence = licence and re.sub(r"[^A-Za-z0-9._]+", "-", licence)
        self.events: list[SamplingEvent] = []
        self.lineages: set[Lineage] = set()
        """The taxa that `iter_occurrences` has yielded so far."""
        if selection.omitted_simulated_count and not selection.nights:
            raise InputError("There is nothing to publish: these records are simulated.")
        traps_without_position = self._collect_events(details)
        missing = [
            *([] if self.title else ["a title: give --title, or project_title in the trap's configuration"]),
            *([] if self.contact else ["a contact: give --contact, or contact in the trap's configuration"]),
            *(
                f"the latitude and longitude of {trap}: give --position {trap} LAT LON"
                for trap in traps_without_position[:10]
            ),
        ]
        if missing:
            raise InputError("Publishing needs:\n" + "\n".join(f"- {detail}" for detail in missing))
        if not self.events:
            raise InputError("There is nothing to publish: no night has run, and no flight has a date.")

    @property
    def description(self) -> str:
        """The sampling protocol, and the filters that omit records of the published nights."""
        record_filter = self.selection.filter
        sentences = {
            _PROTOCOL: True,
            f"Only records of {', '.join(sorted(self.selection.taxa))} are included.": self.selection.taxa,
            "Only records that a person has reviewed are included.": record_filter.reviewed_only,
            f"Unreviewed records with a probability under {record_filter.min_confidence} are left out.": (
                record_filter.min_confidence
            ),
            "A taxon without a record was therefore not necessarily absent.": record_filter.is_partial,
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    def list_notes(self) -> list[str]:
        """Return notes for the user on the records and metadata that have been written."""
        undated_count = sum(1 for _ in self.selection.iter_undated_flights())
        unlisted = ", ".join(sorted(self._unlisted_names)[:10])
        notes = {
            f"{undated_count} flights have no date, and are left out.": undated_count,
            f"{len(self._unlisted_names)} names are not in the taxonomy. Check their spelling: {unlisted}.": unlisted,
            "No licence is stated. GBIF needs one, such as --licence CC-BY-4.0.": not self.licence,
        }
        return [note for note, applies in notes.items() if applies]

    def iter_occurrences(self, event: SamplingEvent) -> Iterator[Occurrence]:
        """Yield the visits and flights of `event`."""
        for stored in self.selection.iter_records("visit", event.night):
            visit = stored.record
            is_coarse = visit.best_species not in (None, stored.taxon)
            remarks = f"The model's best label was {visit.best_species}." if is_coarse else None
            yield self._build_occurrence(
                "visit", stored, self._get_lineage(stored.taxon, stored.rank), visit.length_mm, remarks
            )
        for stored in self.selection.iter_records("flight", event.night):
            flight = stored.record
            is_guess = flight.trained_on_simulation and not stored.review
            lineage = INSECTA if is_guess else self._get_lineage(stored.taxon, stored.rank)
            if flight.start:
                yield self._build_occurrence("flight", stored, lineage, flight.size_mm, None)

    def get_bounds(self) -> tuple[float, float, float, float]:
        """Return west, south, east and north, in degrees."""
        latitudes, longitudes, _ = zip(*{event.position for event in self.events}, strict=True)
        return min(longitudes), min(latitudes), max(longitudes), max(latitudes)

    def get_period(self) -> tuple[str, str]:
        """Return the first and last date, in ISO 8601."""
        starts, ends, _ = zip(*(event.span for event in self.events), strict=True)
        return min(starts).date().isoformat(), max(ends).date().isoformat()

    def _resolve_detail(self, override: str | None, name: str) -> str | None:
        """Return `override`, or else the deployment field `name` if all traps agree on it."""
        reported = {getattr(deployment, name) for deployment in self._deployments.values()} - {None}
        text = override or (reported.pop() if len(reported) == 1 else None)
        return text and " ".join("".join(char if char.isprintable() else " " for char in text).split())

    def _collect_events(self, details: PublicationDetails) -> list[str]:
        """Fill `events`, and return the traps that have no position."""
        connection, nights = self.selection.connection, self.selection.nights
        if unknown_traps := set(details.positions) - {night.trap for night in nights}:
            known = ", ".join(sorted({night.trap for night in nights})[:10])
            raise InputError(f"--position names {min(unknown_traps)!r}, but the traps here are: {known}.")
        traps_without_position = set()
        # An event without occurrences reads as an absence, so it needs a complete night.
        for night in (
            night for night in nights if night.status == "complete" or night.visit_count or night.flight_count
        ):
            record = load_night_record(connection, night)
            deployment = self._deployments.get(night.trap) or Deployment(trap=night.trap)
            if position := _get_position(night, record, deployment, details):
                span, location_name = get_time_span(connection, night), _get_location_name(position, deployment)
                self.events.append(SamplingEvent(night, record, span, position, location_name))
            else:
                traps_without_position.add(night.trap)
        return sorted(traps_without_position)

    def _resolve_lineage(self, name: str, rank: Rank) -> Lineage:
        """Return the accepted taxon, or `name` as an unlisted scientific name, or else the nearest higher taxon."""
        lineage = find_lineage(name)
        if lineage.name:
            return lineage
        self._unlisted_names.add(name)
        if rank != "unknown" and _SCIENTIFIC_NAME.fullmatch(name):
            return lineage._replace(name=name, rank=rank)
        return find_lineage(lineage.genus) if lineage.genus else INSECTA

    def _build_occurrence(
        self,
        kind: ReviewKind,
        stored: StoredRecord[Any],
        lineage: Lineage,
        length_mm: float | None,
        remarks: str | None,
    ) -> Occurrence:
        self.lineages.add(lineage)
        if review := stored.review:
            remarks = f"The model said {review.prediction.taxon if review.prediction else stored.model_taxon}."
        return Occurrence(
            f"{stored.record.trap}:{kind}:{stored.record.id}",
            kind,
            stored,
            lineage,
            None if lineage is INSECTA else stored.probability,
            length_mm if stored.insect_count == 1 else None,
            remarks,
        )


def _get_position(
    night: TrapNight, record: Night | None, deployment: Deployment, details: PublicationDetails
) -> Position | None:
    """Prefer the night's own position, since the trap may have moved."""
    if night.trap in details.positions:
        return Position(*details.positions[night.trap], None)
    for source in (record, deployment):
        if source and source.latitude is not None and source.longitude is not None:
            if abs(source.latitude) > 90 or abs(source.longitude) > 180:
                return None
            uncertainty_m = max(1, round(source.position_uncertainty_m)) if source.position_uncertainty_m else None
            return Position(source.latitude, source.longitude, uncertainty_m)
    return None


def _get_location_name(position: Position, deployment: Deployment) -> str | None:
    """Return the deployment's location name, unless the trap has moved since `position`."""
    if deployment.latitude is None or deployment.longitude is None:
        return deployment.location_name
    moved_deg = math.dist(position[:2], (deployment.latitude, deployment.longitude))
    return deployment.location_name if moved_deg * _METRES_PER_DEGREE <= 2 * (position.uncertainty_m or 50) else None
