import csv

import pytest
from click.testing import CliRunner

from mothtrap.cli import main
from mothtrap.inference.region import REGIONS
from mothtrap.io.file_lock import acquire_lock
from mothtrap.records.review import Review
from mothtrap.records.status import Deployment
from mothtrap.store import Store
from mothtrap.store.reviews import set_review
from tests.support.records import get_dusk, make_night, make_visit
from tests.support.toy_moths import KNOWN_COLOURS, TOY_BUNDLE, draw_toy_moth, write_toy_bundle


@pytest.fixture
def directory(tmp_path):
    with Store(tmp_path / "trap") as store:
        for visit_id, name in {"red": "Noctua pronuba", "blue": "Xestia c-nigrum"}.items():
            store.put(make_visit(visit_id, taxon="Lepidoptera", rank="order"), draw_toy_moth(KNOWN_COLOURS[name]))
        store.put(make_visit("no-crop", taxon="Lepidoptera", rank="order"))
        store.put(make_night())
    return tmp_path / "trap"


def run_reclassify(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["reclassify", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def read_taxa(directory):
    with Store(directory, read_only=True) as store:
        return {visit.id: (visit.taxon, visit.revision) for visit in store.visits()}


def test_visits_get_one_new_revision_and_reviews_are_kept(directory):
    review = Review(taxon="Xestia baja", rank="species", reviewer="test", time=get_dusk())
    with Store(directory) as store:
        store.write(lambda connection: set_review(connection, "visit", "meadow", "blue", review))
    (directory / "visits.csv").touch()
    output = run_reclassify(directory, "--model", TOY_BUNDLE)
    assert "2 have a new taxon" in output
    assert "1 visits have no readable crop" in output
    assert "0 have a new taxon" in run_reclassify(directory, "--model", TOY_BUNDLE)
    assert read_taxa(directory) == {
        "red": ("Noctua pronuba", 2),
        "blue": ("Xestia c-nigrum", 2),
        "no-crop": ("Lepidoptera", 1),
    }
    with Store(directory, read_only=True) as store:
        assert {count.taxon for count in store.get_nights()[0].counts} == {
            "Noctua pronuba",
            "Xestia c-nigrum",
            "Lepidoptera",
        }
    with (directory / "counts.csv").open() as stream:
        assert {row["taxon"] for row in csv.DictReader(stream)} == {"Noctua pronuba", "Xestia baja", "Lepidoptera"}


def test_stored_position_applies_region_and_species_list_lifts_it(directory, tmp_path):
    with Store(directory) as store:
        store.put_status(Deployment(trap="meadow", latitude=43.9, longitude=-71.7))
    bundle = write_toy_bundle(tmp_path / "european", region=REGIONS["europe"])
    assert run_reclassify(directory, "--model", bundle).count("outside the model's region") == 1
    assert read_taxa(directory)["blue"][0] == "Noctuidae"
    (tmp_path / "site.txt").write_text("Xestia c-nigrum\n")
    run_reclassify(directory, "--model", bundle, "--species-list", tmp_path / "site.txt")
    assert [read_taxa(directory)[visit_id][0] for visit_id in ("blue", "red")] == ["Xestia c-nigrum", "Noctuidae"]


def test_directory_without_database_or_in_use_is_rejected(directory, tmp_path):
    assert "has no trap.db" in run_reclassify(tmp_path, exit_code=1)
    with acquire_lock(directory):
        assert "is writing to" in run_reclassify(directory, exit_code=1)
