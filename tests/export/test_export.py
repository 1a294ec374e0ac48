import csv
import io
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import frictionless
import jsonschema
import pytest
from referencing import Registry
from referencing.jsonschema import DRAFT4

from mothlab.fleet.database import open_for_writing
from mothtrap.records.night import TaxonCount
from mothtrap.records.review import Review
from mothtrap.records.status import Deployment
from mothtrap.store.reviews import set_review
from tests.support.records import NIGHT, make_crop, make_flight, make_night, make_visit

FORMULA = '=HYPERLINK("x"), <b>'
PUBLISHER = ("--title", "Moths <&> more", "--contact", "A. Contact <contact@example.org>")


def get_night(day):
    return NIGHT + timedelta(day - 1)


@pytest.fixture
def season(store):
    """July 1 has visits, 2 is a zero, 3 did not run, on 4 the camera was dead, and on 5 the trap had moved."""
    unnamed = {"taxon": "unknown", "rank": "unknown"}
    for record in (
        make_visit("named", box_area_px=71400, moved_px=260, length_mm=24.5),
        make_visit("renamed"),
        make_visit("rejected"),
        make_visit("retracted", state="retracted"),
        make_visit("unnamed", **unnamed),
        make_flight("real"),
        make_flight("simulated", trained_on_simulation=True),
        make_flight("undated", night=None, start=None, end=None),
        make_night(get_night(1), bait="sugar"),
        make_night(get_night(2)),
        make_night(get_night(4), camera_min=0.0, frames=0),
        make_night(get_night(5), latitude=-33.9, longitude=-70.6, position_uncertainty_m=785.3, clock_trusted=False),
        make_visit("odd", get_night(5), taxon=FORMULA),
    ):
        store.put(record)
    store.put_status(Deployment(trap="meadow", latitude=56.17, longitude=10.2, timezone="Europe/Copenhagen"))
    with open_for_writing(store.directory / "trap.db") as connection:
        for visit_id, taxon in (("renamed", "Noctua comes"), ("rejected", None)):
            review = Review(taxon=taxon, rank="species", reviewer="R", time=datetime.now(UTC), note="@worn")
            set_review(connection, "visit", "meadow", visit_id, review)
    return store.directory


def read_columns(path, *columns):
    with path.open(newline="", encoding="utf-8") as file:
        return [
            tuple(row[column] for column in columns)
            for row in csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        ]


def test_tidy_tables_distinguish_zero_from_not_run(season, mothlab, tmp_path):
    mothlab("export", season, "--format", "csv", "--out", tmp_path / "out")
    assert read_columns(tmp_path / "out" / "nights.csv", "night", "visits", "effort_min") == [
        ("2025-07-01", "3", "470.0"),
        ("2025-07-02", "0", "470.0"),
        ("2025-07-04", "", "0.0"),
        ("2025-07-05", "1", "470.0"),
    ]
    counts = read_columns(tmp_path / "out" / "counts.csv", "taxon", "night", "count")
    assert [row[1:] for row in counts if row[0] == "Noctua comes"] == [
        ("2025-07-01", "1"),
        ("2025-07-02", "0"),
        ("2025-07-05", "0"),
    ]
    assert sorted(read_columns(tmp_path / "out" / "visits.csv", "track_id", "taxon", "machine_taxon", "note")) == [
        ("named", "Noctua pronuba", "Noctua pronuba", ""),
        ("odd", "'" + FORMULA, "'" + FORMULA, ""),
        ("renamed", "Noctua comes", "Noctua pronuba", "'@worn"),
        ("unnamed", "unknown", "unknown", ""),
    ]
    assert len(read_columns(tmp_path / "out" / "flights.csv", "track_id")) == 3


def test_night_with_missing_visits_is_not_zero(store, mothlab, tmp_path):
    store.put(make_night(counts=(TaxonCount("Noctua pronuba", "species", 3),)))
    assert "have not arrived" in mothlab("export", store.directory, "--format", "csv", "--out", tmp_path / "out")
    assert read_columns(tmp_path / "out" / "nights.csv", "visits", "visits_missing") == [("", "3")]


@pytest.mark.parametrize(
    ("effort", "visits"),
    [
        ({"lamp_min": None, "camera_min": None}, "0"),
        ({"lamp_min": None}, "0"),
        ({"lamp_min": 0.0}, ""),
        ({"camera_min": None, "frames": 0, "event_camera_min": 0.0}, ""),
    ],
)
def test_zero_requires_lamp_and_camera_effort(store, mothlab, tmp_path, effort, visits):
    store.put(make_night(**effort))
    mothlab("export", store.directory, "--format", "csv", "--out", tmp_path / "out")
    assert read_columns(tmp_path / "out" / "nights.csv", "visits") == [(visits,)]


def test_mcc_tables(season, mothlab, tmp_path):
    mothlab("export", season, "--format", "mcc", "--out", tmp_path / "out")
    assert list(csv.reader((tmp_path / "out" / "statistics.csv").read_text().splitlines())) == [
        ["date", "'" + FORMULA, "Noctua comes", "Noctua pronuba", "unknown", "total"],
        ["20250701", "0", "1", "1", "1", "3"],
        ["20250702", "0", "0", "0", "0", "0"],
        ["20250705", "1", "0", "0", "0", "1"],
    ]
    tracks = (tmp_path / "out" / "tracks.csv").read_text().splitlines()
    assert tracks[0] == "id,startdate,starttime,endtime,duration,class,counts,confidence,size,distance"
    assert "named,20250701,23:00:00,23:01:30,90.00,Noctua pronuba,45,90.00,71400,260" in tracks


def test_mcc_zip_has_directory_per_trap(store, mothlab, tmp_path):
    store.put(make_visit())
    store.put(make_visit(trap="heath"))
    mothlab("export", store.directory / "trap.db", "--format", "mcc", "--out", tmp_path / "out.zip")
    with ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == [
            f"{trap}/{name}.csv" for trap in ("heath", "meadow") for name in ("statistics", "tracks")
        ]


def test_camtrap_dp_covers_only_the_nights_that_ran(season, mothlab, tmp_path):
    assert "1 flights have no date" in mothlab(
        "export", season, "--format", "camtrap-dp", "--out", tmp_path, *PUBLISHER
    )
    columns = ("deploymentStart", "deploymentEnd", "longitude", "coordinateUncertainty", "timestampIssues")
    assert read_columns(tmp_path / "deployments.csv", *columns) == [
        ("2025-07-01T16:00:00+00:00", "2025-07-03T03:00:00+00:00", "10.2", "", "false"),
        ("2025-07-05T19:00:00+00:00", "2025-07-06T03:00:00+00:00", "-70.6", "785", "true"),
    ]
    columns = (
        "observationID",
        "observationType",
        "scientificName",
        "classificationMethod",
        "classificationProbability",
    )
    assert sorted(read_columns(tmp_path / "observations.csv", *columns)) == [
        ("meadow:2025-07-02:blank", "blank", "", "machine", ""),
        ("meadow:flight:real", "animal", "Apis mellifera", "machine", "0.8"),
        ("meadow:flight:simulated", "animal", "Insecta", "machine", ""),
        ("meadow:visit:named", "animal", "Noctua pronuba", "machine", "0.9"),
        ("meadow:visit:odd", "animal", "Insecta", "machine", ""),
        ("meadow:visit:renamed", "animal", "Noctua comes", "human", ""),
        ("meadow:visit:unnamed", "animal", "Insecta", "machine", ""),
    ]


def test_camtrap_dp_is_valid_against_the_official_schemas(season, store, mothlab, tmp_path, real_data):
    schemas = real_data / "schemas" / "camtrap-dp-1.0.2"
    store.put(make_visit("named"), make_crop())
    options = ("--licence", "CC BY 4.0", "--media")
    mothlab("export", season, "--format", "camtrap-dp", "--out", tmp_path, *PUBLISHER, *options)
    descriptor = json.loads((tmp_path / "datapackage.json").read_text())
    # The profile refers to two general schemas on the web. frictionless checks the first of them itself.
    offline = Registry(retrieve=lambda _url: DRAFT4.create_resource({}))
    profile = json.loads((schemas / "camtrap-dp-profile.json").read_text())
    jsonschema.Draft4Validator(profile, registry=offline).validate(descriptor)
    del descriptor["profile"]
    for resource in descriptor["resources"][:3]:
        resource["schema"] = json.loads((schemas / resource["schema"].rsplit("/", 1)[1]).read_text())
    report = frictionless.Package(descriptor, basepath=str(tmp_path)).validate()
    assert report.valid, report.flatten(["type", "note"])
    assert [task.stats.get("rows", 0) for task in report.tasks] == [2, 1, 7, 3, 12]


def test_darwin_core_has_an_event_for_each_night_that_ran(season, mothlab, tmp_path):
    mothlab("export", season, "--format", "dwca", "--out", tmp_path / "out.zip", *PUBLISHER, "--licence", "CC0-1.0")
    tables = {}
    with ZipFile(tmp_path / "out.zip") as archive:
        for part in ElementTree.fromstring(archive.read("meta.xml")):
            header, *rows = csv.reader(io.StringIO(archive.read(part.findtext("{*}files/{*}location")).decode()))
            terms = {int(field.get("index")): field.get("term").rsplit("/")[-1] for field in part.findall("{*}field")}
            assert [terms.get(index, "eventID") for index in range(len(header))] == header
            tables[part.get("rowType")] = [dict(zip(header, row, strict=True)) for row in rows]
        eml = ElementTree.fromstring(archive.read("eml.xml"))
    events, efforts, occurrences = tables.values()
    assert [(event["eventID"], event["samplingEffort"]) for event in events] == [
        (f"meadow:2025-07-0{day}", "470 minutes") for day in (1, 2, 5)
    ]
    assert events[1]["eventDate"] == "2025-07-02T19:00:00Z/2025-07-03T03:00:00Z"
    assert [effort["samplingEffortValue"] for effort in efforts] == ["470.0"] * 3
    assert [row["eventID"][-2:] + row["occurrenceStatus"] for row in occurrences] == [
        *["01present"] * 5,
        "02absent",
        "05present",
    ]
    named = next(row for row in occurrences if row["occurrenceID"] == "meadow:visit:named")
    assert [named[rank] for rank in ("class", "order", "family", "genus")] == [
        "Insecta",
        "Lepidoptera",
        "Noctuidae",
        "Noctua",
    ]
    assert re.fullmatch(r"https://www.gbif.org/species/\d+", named["taxonID"])
    assert json.loads(named["dynamicProperties"]) == {"lengthInMillimeters": 24.5}
    assert json.loads(events[0]["dynamicProperties"])["maxSimultaneous"]["Noctua pronuba"] == 1
    assert eml.findtext("dataset/title") == "Moths <&> more"
    assert eml.findtext("dataset/contact/electronicMailAddress") == "contact@example.org"


def test_missing_publication_details_are_listed(store, mothlab, tmp_path):
    store.put(make_visit())
    command = ("export", store.directory, "--format", "camtrap-dp", "--out", tmp_path / "out")
    output = mothlab(*command, fails=True)
    assert all(option in output for option in ("--title", "--contact", "latitude and longitude of meadow"))
    assert "traps here are: meadow" in mothlab(*command, *PUBLISHER, "--position", "medow", 1, 2, fails=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["card"]
    store.put_status(Deployment(trap="meadow", project_title="From the trap", contact="C"))
    mothlab(*command, "--position", "meadow", -33.9, -70.6)
    descriptor = json.loads((tmp_path / "out" / "datapackage.json").read_text())
    assert (descriptor["title"], descriptor["spatial"]["coordinates"]) == ("From the trap", [-70.6, -33.9])


def test_export_never_overwrites_its_source(season, mothlab):
    assert "holds the records" in mothlab("export", season, "--format", "csv", "--out", season, fails=True)
    assert "holds the records" in mothlab("export", season, "--format", "dwca", "--out", season / "trap.db", fails=True)


def read_archive(path, name, *columns):
    with ZipFile(path) as archive:
        return read_columns(Path(archive.extract(name, path.parent)), *columns)


@pytest.mark.parametrize(
    "night_fields",
    [
        {"degraded_min": 470.0},
        {"camera_min": None, "lamp_min": None, "degraded_min": 480.0},
        {"state": "cut_off"},
        {"state": "running"},
        {"state": "retracted"},
        {"counts": (TaxonCount("Noctua pronuba", "species", 1),)},
    ],
)
def test_night_that_is_not_complete_gives_no_zero_in_any_format(store, mothlab, tmp_path, night_fields):
    retracted = make_visit("retracted", get_night(2), state="retracted")
    for record in (make_visit(), make_night(), make_night(get_night(2), **night_fields), retracted):
        store.put(record)
    for name in ("csv", "mcc", "dwca", "camtrap-dp"):
        options = ("--out", tmp_path / f"{name}.zip", "--position", "meadow", 1, 2)
        mothlab("export", store.directory, "--format", name, *options, *PUBLISHER)
    assert ("0",) not in read_archive(tmp_path / "csv.zip", "counts.csv", "count")
    assert ("0",) not in read_archive(tmp_path / "csv.zip", "nights.csv", "visits")
    assert read_archive(tmp_path / "mcc.zip", "statistics.csv", "date") == [("20250701",)]
    assert read_archive(tmp_path / "dwca.zip", "event.csv", "eventID") == [("meadow:2025-07-01",)]
    assert read_archive(tmp_path / "camtrap-dp.zip", "observations.csv", "observationType") == [("animal",)]


def test_cut_off_night_publishes_its_visits_without_a_scope(store, mothlab, tmp_path):
    store.put(make_visit())
    store.put(make_night(state="cut_off", latitude=1.0, longitude=2.0))
    mothlab("export", store.directory, "--format", "dwca", "--out", tmp_path / "out.zip", *PUBLISHER)
    assert read_archive(tmp_path / "out.zip", "occurrence.csv", "occurrenceStatus") == [("present",)]
    assert read_archive(tmp_path / "out.zip", "humboldt.csv", "targetTaxonomicScope") == [("",)]


def test_simulated_records_are_never_published(store, mothlab, tmp_path):
    position = {"latitude": 1.0, "longitude": 2.0}
    store.put(make_visit(trap="simulator", simulated=True))
    store.put(make_night(get_night(2), "simulator", simulated=True, **position))
    publish = ("export", store.directory, "--format", "dwca", "--out", tmp_path / "out.zip", *PUBLISHER)
    tabulate = ("export", store.directory, "--format", "csv", "--out", tmp_path / "out")
    assert "these records are simulated" in mothlab(*publish, fails=True)
    assert "These records are simulated" in mothlab(*tabulate)
    for record in (make_visit("real"), make_visit("simulated", simulated=True), make_night(**position)):
        store.put(record)
    assert "2 simulated nights are left out" in mothlab(*publish)
    assert read_archive(tmp_path / "out.zip", "occurrence.csv", "occurrenceID") == [("meadow:visit:real",)]
    mothlab(*tabulate)
    assert read_columns(tmp_path / "out" / "visits.csv", "track_id") == [("real",)]


def test_camtrap_dp_zip_has_only_the_standard_csv_files(season, store, mothlab, tmp_path):
    store.put(make_visit("named"), make_crop())
    mothlab("export", season, "--format", "camtrap-dp", "--out", tmp_path / "out.zip", *PUBLISHER, "--media")
    [(media_id, media_path)] = read_archive(tmp_path / "out.zip", "media.csv", "mediaID", "filePath")
    with ZipFile(tmp_path / "out.zip") as archive:
        csv_names = [name for name in archive.namelist() if name.endswith(".csv")]
        assert archive.read(media_path) == store.crop_file(make_visit("named")).read_bytes()
    assert csv_names == ["deployments.csv", "media.csv", "observations.csv"]
    assert media_id == "meadow:visit:named"
    assert ("Noctua comes", "1") in read_archive(tmp_path / "out.zip", "counts.tsv", "taxon", "max_simultaneous")


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        (("--trap", "heath"), {"unsure"}),
        (("--from", "2025-07-02", "--to", "2025-07-05"), {"odd"}),
        (("--year", "2024"), set()),
        (("--taxon", "noctuidae"), {"named", "renamed", "unsure"}),
        (("--taxon", "Lesser Yellow Underwing"), {"renamed"}),
        (("--min-confidence", "0.8"), {"named", "renamed", "odd"}),
        (("--reviewed-only",), {"renamed"}),
    ],
)
def test_filters(season, store, mothlab, tmp_path, options, expected_ids):
    store.put(make_visit("unsure", trap="heath", confidence=0.7))
    mothlab("export", season, "--format", "csv", "--out", tmp_path / "out", *options)
    assert {track_id for (track_id,) in read_columns(tmp_path / "out" / "visits.csv", "track_id")} == expected_ids


def test_filtered_out_visits_do_not_become_a_zero(season, store, mothlab, tmp_path):
    store.put(make_visit("unreviewed", get_night(5), taxon="Noctua comes"))
    mothlab("export", season, "--format", "csv", "--out", tmp_path / "out", "--reviewed-only")
    counts = read_columns(tmp_path / "out" / "counts.csv", "night", "count")
    assert counts == [("2025-07-01", "1"), ("2025-07-02", "0"), ("2025-07-05", "")]


def test_misspelt_filters_are_rejected(season, mothlab, tmp_path):
    command = ("export", season, "--format", "csv", "--out", tmp_path / "out")
    assert "traps here are: meadow" in mothlab(*command, "--trap", "medow", fails=True)
    assert "Did you mean Noctua pronuba" in mothlab(*command, "--taxon", "Noctua pronubba", fails=True)


def test_informal_names_are_published_as_a_higher_taxon(store, mothlab, tmp_path):
    store.put(make_night(latitude=1.0, longitude=2.0))
    names = {"123": "genus", "Agrotis dark form": "unknown", "Noctua novissima": "species"}
    for name, rank in names.items():
        store.put(make_visit(name))
        with open_for_writing(store.directory / "trap.db") as connection:
            set_review(
                connection, "visit", "meadow", name, Review(taxon=name, rank=rank, reviewer="R", time=datetime.now(UTC))
            )
    output = mothlab("export", store.directory, "--format", "dwca", "--out", tmp_path / "out.zip", *PUBLISHER)
    assert "3 names are not in the taxonomy" in output
    assert read_archive(
        tmp_path / "out.zip", "occurrence.csv", "scientificName", "family", "verbatimIdentification"
    ) == [
        ("Insecta", "", "123"),
        ("Agrotis", "Noctuidae", "Agrotis dark form"),
        ("Noctua novissima", "Noctuidae", ""),
    ]
