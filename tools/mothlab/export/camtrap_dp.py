"""Camtrap DP 1.0.2: event-level observations, optional media, and extra tables of nightly effort and counts."""

import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mothlab.export.publication import Occurrence, Publication, SamplingEvent, build_taxon_id
from mothlab.export.tidy import COUNT_COLUMNS, NIGHT_COLUMNS, build_night_row, iter_count_rows
from mothlab.fleet.taxa import Lineage
from mothtrap.io.csv_tables import write_csv
from mothtrap.store.crop_cache import get_crop_path

SAMPLING_DESIGNS = ("simpleRandom", "systematicRandom", "clusteredRandom", "experimental", "targeted", "opportunistic")

_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
# The standard requires every column, even one that is always empty.
_COLUMNS = {
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty deploymentStart
        deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight cameraDepth cameraTilt cameraHeading
        detectionDistance timestampIssues baitUse featureType habitat deploymentGroups deploymentTags
        deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype exifData
        favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd observationLevel observationType
        cameraSetupType scientificName count lifeStage sex behavior individualID individualPositionRadius
        individualPositionAngle individualSpeed bboxX bboxY bboxWidth bboxHeight classificationMethod classifiedBy
        classificationTimestamp classificationProbability observationTags observationComments""",
}

# GBIF's IPT rejects a package with any other .csv file, so these are .tsv.
_EXTRA_COLUMNS = {"nights": ("deploymentID", *NIGHT_COLUMNS), "counts": COUNT_COLUMNS}

type Row = Mapping[str, object]


def write_camtrap_dp(publication: Publication, directory: Path, data_directory: Path | None) -> None:
    """Write the package into `directory`. If `data_directory` is given, include its crops as media."""
    runs = _split_deployments(publication.events)
    tables: dict[str, Iterable[Row]] = {
        "deployments": map(_build_deployment_row, runs),
        "media": _copy_media(publication, runs, data_directory, directory) if data_directory else (),
        "observations": _iter_observation_rows(publication, runs),
    }
    for name, rows in tables.items():
        columns = _COLUMNS[name].split()
        write_csv(directory / f"{name}.csv", columns, (map(row.get, columns) for row in rows))
    extra_tables: dict[str, Iterable[Iterable[object]]] = {
        "nights": ([run[0].id, *build_night_row(event.night, event.record)] for run in runs for event in run),
        "counts": iter_count_rows(publication.selection, (event.night for event in publication.events)),
    }
    for name, cells in extra_tables.items():
        write_csv(directory / f"{name}.tsv", _EXTRA_COLUMNS[name], cells, delimiter="\t")
    descriptor = json.dumps(_build_descriptor(publication), indent=2, ensure_ascii=False)
    (directory / "datapackage.json").write_text(descriptor + "\n", encoding="utf-8")


def _split_deployments(events: list[SamplingEvent]) -> list[list[SamplingEvent]]:
    """Group consecutive nights, since readers assume that every night of a deployment was sampled."""
    runs: list[list[SamplingEvent]] = []
    for event in events:
        if runs and _is_same_deployment(runs[-1][-1], event):
            runs[-1].append(event)
        else:
            runs.append([event])
    return runs


def _is_same_deployment(before: SamplingEvent, after: SamplingEvent) -> bool:
    keys = [
        (event.night.trap, event.night.is_watched, event.night.status, event.position, event.span.clock_trusted)
        for event in (before, after)
    ]
    return keys[0] == keys[1] and (after.night.night - before.night.night).days == 1


def _build_deployment_row(run: list[SamplingEvent]) -> Row:
    first = run[0]
    records = [event.record for event in run if event.record]
    tags = {f"lamp:{record.lamp_type}" for record in records if record.lamp_type}
    tags |= {f"bait:{record.bait}" for record in records if record.bait}
    tags |= {f"status:{first.night.status}"} if first.night.status != "complete" else set()
    return {
        "deploymentID": first.id,
        "locationID": f"{first.night.trap}@{first.position.latitude},{first.position.longitude}",
        "locationName": first.location_name,
        "latitude": first.position.latitude,
        "longitude": first.position.longitude,
        "coordinateUncertainty": first.position.uncertainty_m,
        "deploymentStart": _format_time(min(event.span.start for event in run)),
        "deploymentEnd": _format_time(max(event.span.end for event in run)),
        "cameraID": first.night.trap,
        "timestampIssues": not first.span.clock_trusted,
        "baitUse": True if first.night.is_watched else None,  # the lamp
        "deploymentTags": "|".join(sorted(tag.replace("|", "/") for tag in tags)),
        "deploymentComments": "The effort of each night is in nights.tsv.",
    }


def _iter_observation_rows(publication: Publication, runs: list[list[SamplingEvent]]) -> Iterator[Row]:
    for run in runs:
        deployment_id = run[0].id
        for event in run:
            for occurrence in publication.iter_occurrences(event):
                yield _build_observation_row(occurrence, deployment_id)
            if event.is_absence:
                yield {
                    "observationID": f"{event.id}:blank",
                    "deploymentID": deployment_id,
                    "eventStart": _format_time(event.span.start),
                    "eventEnd": _format_time(event.span.end),
                    "observationLevel": "event",
                    "observationType": "blank",
                    "classificationMethod": "machine",
                }


def _build_observation_row(occurrence: Occurrence, deployment_id: str) -> Row:
    record, review = occurrence.stored.record, occurrence.stored.review
    length_tag = f"|length_mm:{occurrence.length_mm}" if occurrence.length_mm else ""
    return {
        "observationID": occurrence.id,
        "deploymentID": deployment_id,
        "eventID": occurrence.id,
        "eventStart": _format_time(record.start),
        "eventEnd": _format_time(record.end or record.start),
        "observationLevel": "event",
        "observationType": "animal",
        "scientificName": occurrence.lineage.name,
        "count": occurrence.stored.insect_count,
        "individualSpeed": record.speed_m_s if occurrence.kind == "flight" else None,
        "classificationMethod": "human" if review else "machine",
        "classifiedBy": review.reviewer if review else record.model,
        "classificationTimestamp": review and _format_time(review.time),
        "classificationProbability": occurrence.probability,
        "observationTags": f"record:{occurrence.kind}{length_tag}",
        "observationComments": occurrence.remarks,
    }


def _copy_media(
    publication: Publication, runs: list[list[SamplingEvent]], data_directory: Path, output_directory: Path
) -> Iterator[Row]:
    """Copy each visit's crop, and yield its row. An event-level observation has no `mediaID`, so they share an id."""
    (output_directory / "media").mkdir()
    for deployment_id, event in ((run[0].id, event) for run in runs for event in run):
        for occurrence in publication.iter_occurrences(event):
            record = occurrence.stored.record
            source = get_crop_path(data_directory, occurrence.kind, record.trap, record.id)
            if occurrence.kind == "visit" and source.is_file():
                path = f"media/{uuid.uuid5(uuid.NAMESPACE_URL, occurrence.id)}.jpg"
                shutil.copyfile(source, output_directory / path)
                yield {
                    "mediaID": occurrence.id,
                    "deploymentID": deployment_id,
                    "captureMethod": "activityDetection",
                    "timestamp": _format_time(record.start),
                    "filePath": path,
                    "filePublic": True,
                    "fileMediatype": "image/jpeg",
                }


def _build_descriptor(publication: Publication) -> dict[str, Any]:
    west, south, east, north = publication.get_bounds()
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    is_point = ring[0] == ring[2]
    licences = [{"name": publication.licence, "scope": scope} for scope in ("data", "media")]
    table = {"profile": "tabular-data-resource", "format": "csv", "mediatype": "text/csv", "encoding": "utf-8"}
    tsv_table = table | {"format": "tsv", "mediatype": "text/tab-separated-values", "dialect": {"delimiter": "\t"}}
    resources: list[Row] = [
        {"name": name, "path": f"{name}.csv", **table, "schema": f"{_STANDARD}/{name}-table-schema.json"}
        for name in _COLUMNS
    ]
    for name, columns in _EXTRA_COLUMNS.items():
        fields = [{"name": column, "type": _get_field_type(column)} for column in columns]
        resources.append({"name": name, "path": f"{name}.tsv", **tsv_table, "schema": {"fields": fields}})
    lineages = {lineage.name: lineage for lineage in publication.lineages}
    return {
        "profile": f"{_STANDARD}/camtrap-dp-profile.json",
        "created": _format_time(datetime.now(UTC)),
        "title": publication.title,
        "description": publication.description,
        "contributors": [
            {"title": publication.contact, "role": "contact"}
            | ({"email": publication.email} if publication.email else {})
        ],
        "sources": [{"title": "mothtrap", "version": version("mothtrap")}],
        **({"licenses": licences} if publication.licence else {}),
        "project": {
            "title": publication.title,
            "samplingDesign": publication.sampling_design,
            "captureMethod": ["activityDetection"],
            "individualAnimals": False,
            "observationLevel": ["event"],
        },
        "spatial": {"type": "Point", "coordinates": ring[0]}
        if is_point
        else {"type": "Polygon", "coordinates": [ring]},
        "temporal": dict(zip(("start", "end"), publication.get_period(), strict=True)),
        "taxonomic": [_build_taxon_entry(lineages[name]) for name in sorted(filter(None, lineages))],
        "resources": resources,
    }


def _build_taxon_entry(lineage: Lineage) -> Row:
    entry = {
        "scientificName": lineage.name,
        "taxonID": build_taxon_id(lineage),
        "taxonRank": None if lineage.rank == "unknown" else lineage.rank,
        "kingdom": "Animalia",
        "class": lineage.taxon_class,
        "order": lineage.order,
        "family": lineage.family,
        "genus": lineage.genus,
    }
    return {key: value for key, value in entry.items() if value}


def _get_field_type(column: str) -> str:
    if column.endswith(("_min", "_m", "itude")):
        return "number"
    if column in ("visits", "visits_missing", "flights", "frames", "undersized", "count", "max_simultaneous"):
        return "integer"
    if column in ("watched", "duty_cycled", "clock_trusted"):
        return "boolean"
    return "date" if column == "night" else "string"


def _format_time(timestamp: datetime) -> str:
    """The standard allows no fractions of a second."""
    return timestamp.isoformat(timespec="seconds")
