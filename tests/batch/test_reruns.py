"""Running `mothtrap process` again: the same footage counts once, other footage is kept, and no review is lost."""

import os
import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from mothtrap.records.status import Deployment
from mothtrap.store import Store
from tests.support.archives import COMMAND, DUSK, THREE_MOTHS, ZONE, read_rows, run_process, write_night
from tests.support.mosquitto import Broker, Subscriber
from tests.support.records import review_record

FIXTURES = Path(__file__).parents[1] / "fixtures"
ONE_MOTH = [(3, 9, (300, 400))]
TAXA = ["Noctua comes", "Noctua janthe", "Noctua orbona"]

# Sends SIGKILL when the process opens a path that contains the given text, whatever the machine's speed.
KILL_ON_OPEN = """
import os, sys
fatal = sys.argv.pop(1)
sys.addaudithook(lambda event, details: event == "open" and fatal in str(details[0]) and os.kill(os.getpid(), 9))
"""


def load_records(out):
    with Store(out) as store:
        return store.visits(retracted=True), store.get_nights(), len(store.outbox)


def read_column(out, column, file="visits.csv"):
    return [row[column] for row in read_rows(out / file)]


def review_visits(out, taxa=TAXA):
    with Store(out) as store:
        for visit, taxon in zip(store.visits(), taxa, strict=True):
            review_record(store, visit, taxon)


def change_every_id(monkeypatch):
    monkeypatch.setattr("mothtrap.batch.jobs._PIPELINE_TRAP", "another detector")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("template")
    write_night(root / "north", by_day=True, step_px=0, seed=0)
    run_process(root / "north", "--boxes", out=root / "out")
    return root


@pytest.fixture
def north(template, tmp_path):
    return shutil.copytree(template / "north", tmp_path / "north")


@pytest.fixture
def out(template, tmp_path):
    """The results of `north`."""
    return shutil.copytree(template / "out", tmp_path / "out")


@pytest.mark.parametrize("rename", [lambda name: name, lambda name: name.upper(), lambda name: name[2:]])
def test_moved_or_renamed_files_change_no_record(north, out, tmp_path, rename):
    before = load_records(out)
    for file in list(north.rglob("*.jpg")):
        file.rename(file.with_name(rename(file.name)))
    run_process(north.rename(tmp_path / "renamed"), out=out)
    assert load_records(out) == before


def test_edited_exif_does_not_change_a_photos_identity(north, out):
    before = load_records(out)
    for file in north.rglob("*.jpg"):
        file.write_bytes(b"\xff\xd8\xff\xfe\x00\x06note" + file.read_bytes()[2:])
    run_process(north, out=out)
    assert load_records(out) == before


def test_copies_in_one_run_count_once(north, tmp_path):
    first_file = min(north.rglob("*.jpg"))
    shutil.copy(first_file, first_file.with_stem(f"{first_file.stem} (1)"))
    shutil.copytree(north / "2024_06_02", tmp_path / "backup" / "half")
    shutil.copytree(north, tmp_path / "north - Copy")
    assert "identical files" in run_process(tmp_path, out=tmp_path / "results")
    assert read_column(tmp_path / "results", "trap") == ["north"] * 3
    assert read_column(tmp_path / "results", "frames", "nights.csv") == ["20"]


def test_another_trap_id_moves_the_night_and_leaves_no_zero(north, out):
    for trap in ("a", "b", "a"):
        run_process(north, "--trap", trap, out=out)
        assert read_column(out, "trap") == [trap] * 3
        assert read_column(out, "trap", "nights.csv") == [trap]
    with Store(out) as store:
        assert store.get_status(Deployment, "b") is None


@pytest.mark.parametrize(("directory", "expected_trap"), [("north", "north-2"), ("siteB/north", "siteB-north")])
def test_different_footage_with_the_same_names_is_another_trap(north, tmp_path, directory, expected_trap):
    run_process(north, out=(out := tmp_path / "results"))
    first_file = min(north.rglob("*.jpg")).read_bytes()
    files = write_night(tmp_path / directory, ONE_MOTH, by_day=True, seed=1)
    files[0].write_bytes(first_file)
    assert "--trap north" in run_process(tmp_path / directory, out=out)
    assert read_column(out, "trap") == ["north"] * 3 + [expected_trap]


def test_a_later_card_at_the_same_path_is_the_same_trap(north, out):
    run_process(north, out=out)
    shutil.rmtree(north)
    write_night(north, ONE_MOTH, frame_count=10, start=DUSK + timedelta(days=1), seed=1)
    run_process(north, out=out)
    assert read_column(out, "trap") == ["north"] * 4


def test_visits_in_removed_frames_are_retracted(north, out):
    for file in sorted(north.rglob("*.jpg"))[6:]:
        file.unlink()
    write_night(north, THREE_MOTHS[:0], frame_count=1, start=DUSK + timedelta(minutes=1), by_day=True, seed=1)
    assert "Retracted" in run_process(north, "--boxes", out=out)
    run_process(north, out=out.with_name("clean"))
    assert read_column(out, "start") == read_column(out.with_name("clean"), "start")
    assert set(read_column(out, "track_id", "boxes.csv")) == set(read_column(out, "track_id"))


def test_one_directory_of_a_night_leaves_the_other_visits(tmp_path):
    write_night(tmp_path / "in", [(1, 7, (300, 400)), (12, 18, (600, 100))], by_day=True)
    run_process(tmp_path / "in", out=tmp_path / "out")
    visits, nights, _ = load_records(tmp_path / "out")
    run_process(tmp_path / "in" / "2024_06_02", out=tmp_path / "out")
    assert read_column(tmp_path / "out", "track_id") == [visit.id for visit in visits]
    assert load_records(tmp_path / "out")[1] == nights


def test_rerun_of_only_the_second_night_keeps_its_count(tmp_path):
    write_night(tmp_path / "in" / "2024_06_01", THREE_MOTHS[:1], frame_count=10, step_px=0, seed=0)
    moths = [(0, 99, THREE_MOTHS[0][2]), *ONE_MOTH]
    write_night(tmp_path / "in" / "2024_06_02", moths, 10, DUSK + timedelta(days=1), step_px=0, seed=1)
    run_process(tmp_path / "in", out=tmp_path / "out")
    before = load_records(tmp_path / "out")
    run_process(tmp_path / "in" / "2024_06_02", out=tmp_path / "out")
    assert (load_records(tmp_path / "out"), len(before[0])) == (before, 2)


def test_reviews_follow_a_change_of_frames_ids_trap_and_zone(north, out, monkeypatch):
    review_visits(out)
    crops = [(out / path).read_bytes() for path in read_column(out, "crop")]
    model_taxa = read_column(out, "taxon")
    min(north.rglob("*.jpg")).unlink()
    change_every_id(monkeypatch)
    run_process(north, "--trap", "bog", out=out, zone=["--timezone", "America/Panama"])
    assert (read_column(out, "taxon"), read_column(out, "model_taxon")) == (TAXA, model_taxa)
    assert read_column(out, "taxon", "counts.csv") == TAXA
    assert read_column(out, "family") == ["Noctuidae"] * 3
    assert [(out / path).read_bytes() for path in read_column(out, "crop")] == crops


def test_reviews_of_a_real_night_survive_the_removal_of_its_first_frame(real_data, tmp_path):
    north, out = shutil.copytree(real_data / "frames" / "mcc-20190901", tmp_path / "north"), tmp_path / "out"
    run_process(north, out=out)
    with Store(out) as store:
        boxes = {f"Moth {index}": visit.box for index, visit in enumerate(store.visits())}
    review_visits(out, boxes)
    min(north.iterdir()).unlink()
    run_process(north, "--trap", "bog", out=out)
    with Store(out) as store:
        new_boxes = {visit.id: visit.box for visit in store.visits()}
    carried = {row["taxon"]: new_boxes[row["track_id"]] for row in read_rows(out / "visits.csv") if row["reviewer"]}
    assert len(carried) >= 7
    assert all(box == pytest.approx(boxes[taxon], abs=0.03) for taxon, box in carried.items())


def test_unmatched_review_is_listed_and_returns_with_its_visit(north, out, template):
    review_visits(out)
    for file in sorted(north.rglob("*.jpg"))[4:12]:
        file.unlink()
    assert "unmatched_reviews.csv" in run_process(north, out=out)
    (unmatched,) = read_rows(out / "unmatched_reviews.csv")
    assert (unmatched["taxon"], (out / unmatched["crop"]).is_file()) == (TAXA[1], True)
    run_process(template / "north", out=out)
    assert (read_column(out, "taxon"), (out / "unmatched_reviews.csv").exists()) == (TAXA, False)


def test_output_of_version_1_is_replaced_and_keeps_its_reviews(tmp_path):
    out = shutil.copytree(FIXTURES / "process-v1", tmp_path / "out")
    output = run_process(FIXTURES / "process-v1-input", out=out)
    rows = read_rows(out / "visits.csv")
    assert [(row["trap"], row["reviewer"]) for row in rows] == [("north", "test"), ("north", "")]
    assert (rows[0]["taxon"], "Warning" in output) == ("Noctua comes", False)


@pytest.mark.parametrize("kept_bytes", [0, 5000, -4096])
def test_truncated_database_loses_no_row_of_the_csv_files(out, tmp_path, kept_bytes):
    review_visits(out)
    track_ids = set(read_column(out, "track_id"))
    os.truncate(out / "trap.db", kept_bytes % (out / "trap.db").stat().st_size)
    write_night(tmp_path / "south", ONE_MOTH, frame_count=10)
    assert "damaged" in run_process(tmp_path / "south", out=out)
    if kept_bytes < 0:
        assert read_column(out, "taxon")[:3] == TAXA
    assert track_ids <= set(read_column(out if kept_bytes < 0 else out / "backup-1", "track_id"))


def test_run_after_sigkill_equals_an_uninterrupted_run(north, tmp_path):
    write_night(tmp_path / "south", ONE_MOTH, frame_count=10)
    arguments = [north, tmp_path / "south", "--boxes", "--jobs", "1"]
    killed = [sys.executable, "-c", KILL_ON_OPEN + COMMAND[2], "crops/south", "process", *arguments, *ZONE]
    assert subprocess.run([*killed, "--out", tmp_path / "killed"], check=False).returncode == -signal.SIGKILL
    assert len(load_records(tmp_path / "killed")[0]) == 3
    for name in ("killed", "clean"):
        run_process(*arguments, out=tmp_path / name)
    assert load_records(tmp_path / "killed") == load_records(tmp_path / "clean")
    assert (tmp_path / "killed" / "boxes.csv").read_text() == (tmp_path / "clean" / "boxes.csv").read_text()


def test_records_are_published_once_after_a_broker_outage(north, out, tmp_path):
    broker = Broker(tmp_path / "broker")
    assert "4 messages waiting" in run_process(north, "--broker", broker.url, out=out)
    with broker, Subscriber(broker.settings) as subscriber:
        for _ in range(2):
            run_process(north, "--broker", broker.url, out=out)
        subscriber.publish("mothtrap/test/end", b"{}")
        subscriber.wait_for_payloads("end")
        topics = [message.topic.removeprefix("mothtrap/") for message in subscriber.messages]
        assert topics == ["north/visit"] * 3 + ["north/night", "test/end"]
