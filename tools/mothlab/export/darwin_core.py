"""A Darwin Core Archive: an Event core of trap-nights, with Humboldt effort and occurrences."""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from mothlab.export.publication import Occurrence, Publication, SamplingEvent, build_taxon_id
from mothlab.fleet.selection import Selection
from mothlab.fleet.taxa import INSECTA, Lineage
from mothtrap.io.csv_tables import write_csv
from mothtrap.records.visit import UNKNOWN

_DWC = "http://rs.tdwg.org/dwc/terms/"
_ECO = "http://rs.tdwg.org/eco/terms/"
_ROW_TYPES = {"event": f"{_DWC}Event", "humboldt": f"{_ECO}Event", "occurrence": f"{_DWC}Occurrence"}
_COLUMNS = {
    "event": """eventID eventDate samplingProtocol samplingEffort sampleSizeValue sampleSizeUnit eventRemarks
        locationID locality decimalLatitude decimalLongitude geodeticDatum coordinateUncertaintyInMeters
        dataGeneralizations license dynamicProperties""",
    "humboldt": """eventID eventDurationValue eventDurationUnit isSamplingEffortReported samplingEffortValue
        samplingEffortUnit targetTaxonomicScope""",
    "occurrence": """eventID occurrenceID basisOfRecord occurrenceStatus individualCount eventDate occurrenceRemarks
        scientificName taxonRank kingdom identifiedBy dateIdentified identificationVerificationStatus
        identificationRemarks taxonID class order family genus verbatimIdentification dynamicProperties""",
}
_LICENCE_URLS = {
    "CC0-1.0": "http://creativecommons.org/publicdomain/zero/1.0/legalcode",
    "CC-BY-4.0": "http://creativecommons.org/licenses/by/4.0/legalcode",
    "CC-BY-NC-4.0": "http://creativecommons.org/licenses/by-nc/4.0/legalcode",
}
_OCCURRENCE_REMARKS = {"visit": "Visit to the lit sheet", "flight": "Flight past an event camera"}

type Row = Mapping[str, object]


def write_darwin_core(publication: Publication, directory: Path) -> None:
    """Write the tables, `meta.xml` and `eml.xml` into `directory`."""
    licence = _LICENCE_URLS.get((publication.licence or "").upper(), publication.licence)
    tables: dict[str, Iterable[Row]] = {
        "event": (_build_event_row(publication.selection, event, licence) for event in publication.events),
        "humboldt": (_build_humboldt_row(publication.selection, event) for event in publication.events),
        "occurrence": _iter_occurrence_rows(publication),
    }
    for name, rows in tables.items():
        columns = _COLUMNS[name].split()
        write_csv(directory / f"{name}.csv", columns, (map(row.get, columns) for row in rows))
    for name, root in (("meta.xml", _build_meta()), ("eml.xml", _build_eml(publication, licence))):
        indent(root)
        ElementTree(root).write(directory / name, encoding="UTF-8", xml_declaration=True)


def _build_event_row(selection: Selection, event: SamplingEvent, licence: str | None) -> Row:
    night, position = event.night, event.position
    record, minutes = event.record, night.effort_min
    counts = filter(None, selection.count_taxa(night).values())
    peaks = {count.taxon: count.max_simultaneous for count in counts if count.max_simultaneous}
    remarks = {
        f"The night is {night.status.replace('_', ' ')}, so it shows no absence.": night.status != "complete",
        "The trap's clock was not trusted.": not event.span.clock_trusted,
        "The sheet was not watched.": not night.is_watched,
        "The lamp was duty-cycled.": record and record.duty_cycled,
        f"{night.missing_visit_count} visits are missing.": night.missing_visit_count,
        f"Lamp: {record and record.lamp_type}.": record and record.lamp_type,
        f"Bait: {record and record.bait}.": record and record.bait,
    }
    return {
        "eventID": event.id,
        "eventDate": _format_interval(event.span.start, event.span.end),
        "samplingProtocol": "light trap with camera" if night.is_watched else "event camera",
        "samplingEffort": f"{minutes:g} minutes" if minutes else None,
        "sampleSizeValue": minutes or None,
        "sampleSizeUnit": "minute" if minutes else None,
        "eventRemarks": " ".join(remark for remark, applies in remarks.items() if applies),
        "locationID": night.trap,
        "locality": event.location_name,
        "decimalLatitude": position.latitude,
        "decimalLongitude": position.longitude,
        "geodeticDatum": "EPSG:4326",
        "coordinateUncertaintyInMeters": position.uncertainty_m,
        "dataGeneralizations": "Coordinates are rounded." if (position.uncertainty_m or 0) >= 100 else None,
        "license": licence,
        "dynamicProperties": json.dumps({"maxSimultaneous": peaks}, ensure_ascii=False) if peaks else None,
    }


def _build_humboldt_row(selection: Selection, event: SamplingEvent) -> Row:
    """State a taxonomic scope only for a full count, since readers infer absences from it."""
    is_full_count = event.night.is_full_count and not selection.filter.is_partial
    minutes = event.night.effort_min
    return {
        "eventID": event.id,
        "eventDurationValue": round((event.span.end - event.span.start).total_seconds() / 60, 2),
        "eventDurationUnit": "minutes",
        "isSamplingEffortReported": bool(minutes),
        "samplingEffortValue": minutes or None,
        "samplingEffortUnit": "trap minutes" if minutes else None,
        "targetTaxonomicScope": " | ".join(sorted(selection.taxa) or ["Insecta"]) if is_full_count else None,
    }


def _iter_occurrence_rows(publication: Publication) -> Iterator[Row]:
    for event in publication.events:
        common = {"eventID": event.id, "basisOfRecord": "MachineObservation", "kingdom": "Animalia"}
        for occurrence in publication.iter_occurrences(event):
            yield common | _build_occurrence_row(occurrence)
        if event.is_absence:
            yield {
                **common,
                "occurrenceID": f"{event.id}:absent",
                "occurrenceStatus": "absent",
                "individualCount": 0,
                "eventDate": _format_interval(event.span.start, event.span.end),
                **_build_taxon_cells(INSECTA),
            }


def _build_occurrence_row(occurrence: Occurrence) -> dict[str, object]:
    stored, lineage = occurrence.stored, occurrence.lineage
    record, review = stored.record, stored.review
    probability = None if occurrence.probability is None else f"Probability {occurrence.probability:.2f}."
    is_renamed = lineage.name != stored.taxon and stored.taxon != UNKNOWN and (review or lineage is not INSECTA)
    return {
        "occurrenceID": occurrence.id,
        "occurrenceStatus": "present",
        "individualCount": stored.insect_count,
        "eventDate": _format_interval(record.start, record.end or record.start),
        "occurrenceRemarks": _OCCURRENCE_REMARKS[occurrence.kind],
        **_build_taxon_cells(lineage),
        "verbatimIdentification": stored.taxon if is_renamed else None,
        "identifiedBy": review.reviewer if review else record.model,
        "dateIdentified": review and review.time.date(),
        "identificationVerificationStatus": "verified by a person" if review else "unverified",
        "identificationRemarks": " ".join(filter(None, (probability, occurrence.remarks))),
        "dynamicProperties": f'{{"lengthInMillimeters": {occurrence.length_mm}}}' if occurrence.length_mm else None,
    }


@cache
def _build_taxon_cells(lineage: Lineage) -> dict[str, object]:
    return {
        "scientificName": lineage.name,
        "taxonRank": None if lineage.rank == "unknown" else lineage.rank,
        "taxonID": build_taxon_id(lineage),
        "class": lineage.taxon_class,
        "order": lineage.order,
        "family": lineage.family,
        "genus": lineage.genus,
    }


def _format_interval(start: datetime, end: datetime) -> str:
    return f"{start.astimezone(UTC).isoformat()[:19]}Z/{end.astimezone(UTC).isoformat()[:19]}Z"


def _build_meta() -> Element:
    archive = Element("archive", xmlns="http://rs.tdwg.org/dwc/text/", metadata="eml.xml")
    dialect = {"fieldsTerminatedBy": ",", "linesTerminatedBy": "\\n", "fieldsEnclosedBy": '"', "ignoreHeaderLines": "1"}
    for name, row_type in _ROW_TYPES.items():
        is_core = name == "event"
        table = SubElement(archive, "core" if is_core else "extension", dialect, encoding="UTF-8", rowType=row_type)
        _add_element(table, "files/location", f"{name}.csv")
        SubElement(table, "id" if is_core else "coreid", index="0")
        for index, column in enumerate(_COLUMNS[name].split()):
            if index or is_core:
                namespace = "http://purl.org/dc/terms/" if column == "license" else _ECO if name == "humboldt" else _DWC
                SubElement(table, "field", index=str(index), term=namespace + column)
    return archive


def _build_eml(publication: Publication, licence: str | None) -> Element:
    """The order of the elements is that of the EML schema."""
    names = {"xmlns:eml": "eml://ecoinformatics.org/eml-2.1.1", "system": "http://gbif.org", "scope": "system"}
    eml = Element("eml:eml", names, packageId=str(uuid.uuid5(uuid.NAMESPACE_URL, publication.title)))
    dataset = SubElement(eml, "dataset")
    _add_element(dataset, "title", publication.title)
    for role in ("creator", "metadataProvider"):
        _add_person(dataset, role, publication)
    _add_element(dataset, "pubDate", datetime.now(UTC).date().isoformat())
    _add_element(dataset, "language", "en")
    _add_element(dataset, "abstract/para", publication.description)
    if licence and licence.startswith("http:"):
        link = _add_element(dataset, "intellectualRights/para/ulink", None)
        link.set("url", licence)
        _add_element(link, "citetitle", publication.licence)
    elif licence:
        _add_element(dataset, "intellectualRights/para", licence)
    coverage = SubElement(dataset, "coverage")
    area = SubElement(coverage, "geographicCoverage")
    _add_element(area, "geographicDescription", "The traps' positions")
    box = SubElement(area, "boundingCoordinates")
    west, south, east, north = publication.get_bounds()
    for side, degrees in {"west": west, "east": east, "north": north, "south": south}.items():
        _add_element(box, f"{side}BoundingCoordinate", f"{degrees:f}")
    dates = _add_element(coverage, "temporalCoverage/rangeOfDates", None)
    for edge, day in zip(("beginDate", "endDate"), publication.get_period(), strict=True):
        _add_element(dates, f"{edge}/calendarDate", day)
    _add_person(dataset, "contact", publication)
    return eml


def _add_person(dataset: Element, role: str, publication: Publication) -> None:
    person = SubElement(dataset, role)
    _add_element(person, "individualName/surName", publication.contact)
    if publication.email:
        _add_element(person, "electronicMailAddress", publication.email)


def _add_element(parent: Element, path: str, text: str | None) -> Element:
    for tag in path.split("/"):
        parent = SubElement(parent, tag)
    parent.text = text
    return parent
