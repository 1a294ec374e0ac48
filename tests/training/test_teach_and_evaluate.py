import csv
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mothlab.cli import teach
from mothlab.fleet.database import open_for_writing
from mothtrap.errors import InputError
from mothtrap.inference.bundle import read_bundle
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.region import REGIONS, Location
from mothtrap.records.review import Review
from mothtrap.store import Store
from mothtrap.store.reviews import set_review
from tests.support.records import get_dusk, make_visit
from tests.support.toy_moths import (
    KNOWN_COLOURS,
    TOY_BUNDLE,
    UNSEEN_COLOURS,
    draw_toy_moth,
    run_mothlab,
    save_image,
    write_class_directories,
    write_toy_bundle,
)

RED, PINK, ORANGE = KNOWN_COLOURS["Noctua pronuba"], UNSEEN_COLOURS["Mythimna pallens"], (250, 190, 0)


def get_best_species(bundle, colour):
    return MothClassifier(bundle).classify(draw_toy_moth(colour, seed=77)).best_species


def test_teach_adds_species_without_tensorflow(tmp_path):
    support_set = write_class_directories(tmp_path / "lessons", UNSEEN_COLOURS, count=5)
    script = "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None; from mothlab.cli import main; main()"
    arguments = ["teach", support_set, "--model", TOY_BUNDLE, "--out", tmp_path / "site"]
    completed = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert "Added Mythimna pallens from 5 examples." in completed.stdout
    assert MothClassifier(tmp_path / "site").classify(draw_toy_moth(PINK, seed=77)).taxon == "Mythimna pallens"
    assert [get_best_species(tmp_path / "site", colour) for colour in KNOWN_COLOURS.values()] == list(KNOWN_COLOURS)
    assert "Added Mythimna pallens" in (tmp_path / "site" / "card.md").read_text()


def test_teach_keeps_existing_prototypes(tmp_path):
    assert get_best_species(TOY_BUNDLE, PINK) != "Geometra papilionaria"
    support_set = write_class_directories(tmp_path / "lessons", {"Geometra papilionaria": PINK}, count=3)
    assert "Corrected Geometra" in run_mothlab("teach", support_set, "--model", TOY_BUNDLE, "--out", tmp_path / "site")
    for colour in (PINK, KNOWN_COLOURS["Geometra papilionaria"]):
        assert get_best_species(tmp_path / "site", colour) == "Geometra papilionaria"


@pytest.mark.parametrize(
    ("names", "correction"),
    [
        (["Noctua pronubba"], "Noctua pronuba"),
        (["Dryocampa rubicnda"], "Dryocampa rubicunda"),
        (["Novogenus exemplaris", "Novogenus exemplarris"], "Novogenus exemplarris"),
    ],
)
def test_teach_stops_at_misspelling_unless_name_is_accepted(tmp_path, names, correction):
    data = write_class_directories(tmp_path / "data", dict.fromkeys(names, PINK), count=2)
    command = "teach", data, "--model", TOY_BUNDLE, "--out", tmp_path / "site"
    assert f"Did you mean {correction}?" in run_mothlab(*command, status=1)
    assert not (tmp_path / "site").exists()
    assert f"Added {names[0]}" in run_mothlab(*command, *(f"--new-name={name}" for name in names))


def test_teach_summarises_mislabelled_crops(tmp_path):
    data = write_class_directories(tmp_path / "data", UNSEEN_COLOURS, count=20)
    for seed in range(4):
        save_image(draw_toy_moth(KNOWN_COLOURS["Geometra papilionaria"], seed), data / f"mythimna_pallens/x{seed}.png")
    output = run_mothlab("teach", data, "--model", TOY_BUNDLE, "--out", tmp_path / "site")
    assert "x0.png is labelled Mythimna pallens, but still looks more like Geometra papilionaria. So do 3" in output
    assert len(output.splitlines()) == 3


def test_taught_species_has_lineage_and_is_reported_outside_region(tmp_path):
    data = write_class_directories(tmp_path / "data", {"Dryocampa rubicunda": PINK}, count=5)
    european = write_toy_bundle(tmp_path / "european", region=REGIONS["europe"])
    run_mothlab("teach", data, "--model", european, "--out", tmp_path / "site")
    classifier = MothClassifier(tmp_path / "site", location=Location(timezone="America/New_York"))
    taught, foreign = (classifier.classify(draw_toy_moth(colour, seed=77)) for colour in (PINK, RED))
    assert (taught.taxon, taught.family, taught.order) == ("Dryocampa rubicunda", "Saturniidae", "Lepidoptera")
    assert foreign.rank not in ("species", "genus")


def test_evaluate_excludes_taught_crops_even_if_renamed(tmp_path):
    data = write_class_directories(tmp_path / "data", UNSEEN_COLOURS, count=4)
    run_mothlab("teach", data, "--model", TOY_BUNDLE, "--out", tmp_path / "site")
    next(data.rglob("*.png")).rename(data / "mythimna_pallens" / "renamed.png")
    command = "evaluate", data, "--model", tmp_path / "site", "--part", "all"
    assert "was taught from all 4 of these examples" in run_mothlab(*command, status=1)
    save_image(draw_toy_moth(PINK, seed=77), data / "mythimna_pallens" / "new.png")
    output = run_mothlab(*command)
    assert "except 4 that it was taught from" in output
    assert "top-1 accuracy: 100.0% (1 of 1;" in output


@pytest.mark.parametrize("is_update", [True, False])
def test_concurrent_teach_never_loses_a_reported_class(tmp_path, monkeypatch, is_update):
    site = shutil.copytree(TOY_BUNDLE, tmp_path / "site")
    colours = {"Mythimna pallens": PINK, "Actias luna": ORANGE}
    barrier, acquire_lock = threading.Barrier(2), teach.acquire_lock

    def acquire_together(path):
        barrier.wait(30)
        return acquire_lock(path)

    def run_teach(name):
        data = write_class_directories(tmp_path / name, {name: colours[name]}, count=2)
        teach.command.callback(data, site, site if is_update else TOY_BUNDLE, "moths", ())

    monkeypatch.setattr(teach, "acquire_lock", acquire_together)
    with ThreadPoolExecutor(2) as executor:
        futures = {name: executor.submit(run_teach, name) for name in colours}
    succeeded = {name for name, future in futures.items() if not isinstance(future.exception(), InputError)}
    assert set(read_bundle(site).manifest.taught_labels) == succeeded
    assert len(succeeded) == 1 + is_update


def test_teach_does_not_overwrite_bundle_without_model_option(tmp_path):
    site = shutil.copytree(TOY_BUNDLE, tmp_path / "site")
    assert "already holds a bundle" in run_mothlab(
        "teach", write_class_directories(tmp_path / "data"), "--out", site, status=1
    )


def test_evaluate_counts_errors_and_unseen_classes(tmp_path):
    data = write_class_directories(tmp_path / "data", KNOWN_COLOURS, count=3, seed=100)
    write_class_directories(data, UNSEEN_COLOURS, count=8)
    save_image(draw_toy_moth(RED), data / "xestia_c-nigrum" / "mistake.png")
    bundle = shutil.copytree(TOY_BUNDLE, tmp_path / "toy")
    output = run_mothlab("evaluate", data, "--model", bundle, "--out", tmp_path / "out", "--teach", 5, "--card")
    assert "top-1 accuracy: 90.0% (9 of 10;" in output
    assert "top-1 accuracy of the taught classes: 100.0% (3 of 3;" in output
    assert "| top-1 accuracy | 90.0%" in (bundle / "card.md").read_text()
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["strangers given no species"]["total"] == 8
    with (tmp_path / "out" / "classes.csv").open() as stream:
        f1 = {row["label"]: float(row["f1"]) for row in csv.DictReader(stream)}
    assert f1 == pytest.approx({"Geometra papilionaria": 1, "Noctua pronuba": 6 / 7, "Xestia c-nigrum": 6 / 7})
    assert sorted(file.stem for file in (tmp_path / "out").glob("*.png")) == ["calibration", "confusion", "coverage"]


def test_evaluate_uses_test_part_of_training_data(tmp_path):
    output = run_mothlab("evaluate", write_class_directories(tmp_path / "data"), "--model", TOY_BUNDLE)
    assert "on the test part" in output
    assert "(6 of 6;" in output


def test_teach_reads_reviewed_species_and_non_insects(tmp_path):
    reviews = [("Mythimna pallens", "species", PINK)] * 3 + [(None, "unknown", ORANGE)] * 3
    with Store(tmp_path / "trap") as store:
        for index, (_, _, colour) in enumerate(reviews):
            store.put(make_visit(str(index)), crop=draw_toy_moth(colour, index))
        store.put(make_visit("not reviewed"), crop=draw_toy_moth(RED))
    with open_for_writing(tmp_path / "trap" / "trap.db") as database:
        for index, (taxon, rank, _) in enumerate(reviews):
            set_review(
                database,
                "visit",
                "meadow",
                str(index),
                Review(taxon=taxon, rank=rank, reviewer="test", time=get_dusk()),
            )
    output = run_mothlab("teach", tmp_path / "trap", "--model", TOY_BUNDLE, "--out", tmp_path / "site")
    assert "Noctua" not in output
    assert get_best_species(tmp_path / "site", PINK) == "Mythimna pallens"
    assert MothClassifier(tmp_path / "site").classify(draw_toy_moth(ORANGE, seed=77)).is_non_insect
