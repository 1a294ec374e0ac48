"""`mothtrap process`, from input files to CSV files."""

import fcntl
import os
from datetime import datetime
from zoneinfo import ZoneInfo

import cv2
import msgspec
import numpy as np
import pytest

from mothtrap.batch.process import ProcessOptions, ProcessSummary, process_inputs
from mothtrap.config import Config
from mothtrap.config.station import TrapSettings
from mothtrap.kernels.events import Sensor, make_events
from mothtrap.records.night import get_effort_min
from mothtrap.simulation.raw_files import write_raw
from mothtrap.store import Store
from mothtrap.store.keyframes import KeyframeLocation, load_keyframe_image
from tests.support.archives import DUSK, THREE_MOTHS, draw_frame, read_rows, run_process, write_night


def read_spans(out):
    return [(visit["start"][11:19], visit["frames"]) for visit in read_rows(out / "visits.csv")]


def get_centre(box):
    return int(box["x"]) + int(box["width"]) / 2, int(box["y"]) + int(box["height"]) / 2


ALL_THREE = [("23:59:44", "18"), ("23:59:48", "8"), ("23:59:52", "14")]


def test_night_across_midnight_and_two_directories(tmp_path):
    write_night(tmp_path / "north", by_day=True)
    output = run_process(tmp_path / "north", "--boxes", out=(out := tmp_path / "out"))
    assert "north, night of 2024-06-01: 3 visits" in output
    assert read_spans(out) == ALL_THREE
    first = read_rows(out / "visits.csv")[0]
    assert (first["night"], first["end"], first["length_mm"]) == ("2024-06-01", "2024-06-02T00:00:18+02:00", "")
    assert cv2.imread(str(out / first["crop"])) is not None
    assert sum(int(row["count"]) for row in read_rows(out / "counts.csv")) == 3
    boxes = read_rows(out / "boxes.csv")
    assert (len(boxes), boxes[0]["track_id"]) == (40, first["track_id"])
    assert boxes[0]["file"] == "2024_06_01/7-20240601235944-00.jpg"
    assert get_centre(boxes[0]) == pytest.approx(THREE_MOTHS[0][2], abs=10)
    with Store(out) as store:
        assert [(night.frames, night.start) for night in store.get_nights()] == [(20, DUSK)]


def test_huge_photo_has_a_half_size_crop_and_a_full_size_box(tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(2):
        image = cv2.resize(draw_frame(index, [(1, 2, (200, 150))]), None, fx=7, fy=7)
        cv2.imwrite(str(tmp_path / "in" / f"20240601230{index}00.jpg"), image)
    run_process(tmp_path / "in", "--boxes", out=(out := tmp_path / "out"))
    [visit], [box] = read_rows(out / "visits.csv"), read_rows(out / "boxes.csv")
    crop = cv2.imread(str(out / visit["crop"]))
    assert get_centre(box) == pytest.approx((7 * 200, 7 * 150), abs=70)
    assert max(crop.shape) == pytest.approx(1.2 * max(int(box["height"]), int(box["width"])) / 2, rel=0.15)
    assert crop[len(crop) // 2, crop.shape[1] // 2].mean() < 180 < crop[0, 0].min()


def test_worker_processes_and_threads_do_not_change_the_result(tmp_path, monkeypatch):
    write_night(tmp_path / "in" / "north", frame_count=10)
    write_night(tmp_path / "in" / "south", [(3, 9, (300, 400))], frame_count=10)
    monkeypatch.setattr("mothtrap.batch.process._MIN_PARALLEL_BYTES", 0)
    for jobs in (1, 4):
        run_process(tmp_path / "in", "--boxes", "--jobs", jobs, out=tmp_path / str(jobs))
    for name in ("visits.csv", "counts.csv", "nights.csv", "boxes.csv"):
        assert (tmp_path / "1" / name).read_text() == (tmp_path / "4" / name).read_text()


@pytest.mark.parametrize("level", [3, 255])
def test_dark_or_overexposed_nights_are_degraded_and_have_no_effort(tmp_path, level):
    for trap in ("north", "south"):
        (tmp_path / "in" / trap).mkdir(parents=True)
        for minute in range(3):
            cv2.imwrite(
                str(tmp_path / "in" / trap / f"20240601230{minute}00.jpg"), np.full((270, 480), level, np.uint8)
            )
    for _ in range(2):
        assert "degraded" in run_process(tmp_path / "in", out=tmp_path / "out")
        assert [row["status"] for row in read_rows(tmp_path / "out" / "nights.csv")] == ["degraded"] * 2
    with Store(tmp_path / "out") as store:
        assert [get_effort_min(night) for night in store.get_nights()] == [0, 0]


def test_visits_and_boxes_have_the_same_offsets_when_summer_time_starts(tmp_path):
    files = write_night(tmp_path / "in", THREE_MOTHS[:1], 12, datetime.fromisoformat("2024-03-31T01:59:50+01:00"))
    for file in files:
        file.rename(file.with_name(file.name.replace("033102", "033103")))
    run_process(tmp_path / "in", "--boxes", out=tmp_path / "out")
    (visit,), boxes = read_rows(tmp_path / "out" / "visits.csv"), read_rows(tmp_path / "out" / "boxes.csv")
    assert (visit["start"], visit["end"]) == (boxes[0]["time"], boxes[-1]["time"])
    assert (visit["start"][-6:], visit["end"][-6:]) == ("+01:00", "+02:00")


def test_simulated_input_marks_its_visits_and_nights(tmp_path):
    write_night(tmp_path / "in", THREE_MOTHS[:1], frame_count=10)
    config = Config(trap=TrapSettings(timezone=ZoneInfo("UTC")))
    process_inputs([tmp_path / "in"], tmp_path / "out", config, ProcessOptions(simulated=True), ProcessSummary())
    with Store(tmp_path / "out") as store:
        assert [record.simulated for record in (*store.visits(), *store.get_nights())] == [True, True]


def test_keyframe_locates_the_insect_in_its_source_frame(tmp_path):
    write_night(tmp_path / "in", THREE_MOTHS[:1], frame_count=10)
    run_process(tmp_path / "in", "--width-mm", 480, out=tmp_path / "out")
    with Store(tmp_path / "out") as store:
        (body,) = store.read(lambda connection: connection.execute("SELECT keyframe FROM visits").fetchone())
        crop = cv2.imread(str(store.crop_file(store.visits()[0])))
    location = msgspec.json.decode(body, type=KeyframeLocation)
    x, y, width, height = location.box
    assert load_keyframe_image(location)[y + height // 2, x + width // 2].mean() < 180
    assert location.crop_width_mm == crop.shape[1] / 2


def test_unreadable_files_are_listed_and_tracks_continue(tmp_path):
    files = write_night(tmp_path / "in")
    files[13].write_bytes(b"")
    files[14].write_bytes(files[14].read_bytes()[:5000] + b"\xff\xd9")
    (tmp_path / "in" / "=notes.pdf").touch()
    output = run_process(tmp_path / "in", out=tmp_path / "out")
    assert read_spans(tmp_path / "out") == [("23:59:44", "16"), ("23:59:48", "8"), ("23:59:52", "12")]
    assert "Skipped 3 files" in output
    assert files[14].name in output
    assert len(read_rows(tmp_path / "out" / "skipped.csv")) == 3


def test_a_change_of_resolution_keeps_the_tracks(tmp_path):
    files = write_night(tmp_path / "in")
    for index in range(10, 20):
        cv2.imwrite(str(files[index]), cv2.resize(draw_frame(index), (1280, 720)))
    cv2.imwrite(str(tmp_path / "in" / "7-20240601235951-00.jpg"), draw_frame(0)[:, :400])
    assert "differ in aspect ratio" in run_process(tmp_path / "in", "--boxes", out=tmp_path / "out")
    assert read_spans(tmp_path / "out") == ALL_THREE
    assert min(get_centre(box)[0] for box in read_rows(tmp_path / "out" / "boxes.csv")[-2:]) == pytest.approx(
        268 * 4 / 3, abs=15
    )


def test_video_input_and_annotated_output(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "7-20240601235940.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (960, 540))
    for index in range(20):
        writer.write(draw_frame(index))
    writer.release()
    for _ in range(2):  # the second run meets the first one's output among its input
        output = run_process(tmp_path, "--interval", 2, "--annotate", "--trap", "t", out=tmp_path)
        assert read_spans(tmp_path) == ALL_THREE
        assert "Skipped" not in output
    annotated = cv2.VideoCapture(str(tmp_path / "annotated" / "t-2024-06-01.mp4"))
    assert annotated.get(cv2.CAP_PROP_FRAME_COUNT) == 20
    annotated.set(cv2.CAP_PROP_POS_FRAMES, 19)
    changed_pixels = cv2.absdiff(annotated.read()[1], draw_frame(19)).max(axis=2) > 40
    assert changed_pixels[100:200, 220:320].sum() > 200 > changed_pixels[300:].sum()


def test_configuration_sets_zone_trap_and_scale(tmp_path):
    write_night(tmp_path / "in", THREE_MOTHS[:1])
    (tmp_path / "trap.toml").write_text('[trap]\nid = "bog"\ntimezone = "Europe/London"\n[sheet]\nwidth_mm = 320\n')
    run_process(tmp_path / "in", "--config", tmp_path / "trap.toml", out=tmp_path / "out", zone=[])
    (visit,) = read_rows(tmp_path / "out" / "visits.csv")
    assert (visit["trap"], visit["start"][-6:]) == ("bog", "+01:00")
    assert 15 < float(visit["length_mm"]) < 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--timezone"),
        (["--timezone", "Copenhagen"], "Europe/Copenhagen"),
        (["--timezone", "UTC", "--trap", "a/#"], "cannot be a trap's id"),
        (["--timezone", "UTC", "--broker", "localhost"], "mqtt://HOST:PORT"),
        (["--timezone", "UTC", "--right", __file__], "event recordings"),
    ],
)
def test_invalid_option_is_rejected_before_any_output(tmp_path, options, message):
    write_night(tmp_path / "in", frame_count=1)
    assert message in run_process(tmp_path / "in", out=tmp_path / "out", zone=options, exit_code=1)
    assert not (tmp_path / "out").exists()


def test_input_with_nothing_readable_fails(tmp_path):
    assert "Found no photos" in run_process(tmp_path, out=tmp_path / "out", exit_code=1)
    (tmp_path / "20240601230000.jpg").touch()
    assert "the file is empty" in run_process(tmp_path, out=tmp_path / "out", exit_code=1)


def test_event_recordings_beside_photos_go_to_the_flight_pipeline(tmp_path):
    write_night(tmp_path / "in")
    write_raw(tmp_path / "in" / "meadow.raw", make_events([5], [5], [1], [1000]), Sensor(640, 480))
    assert "Followed 0 flights" in run_process(tmp_path / "in", out=tmp_path / "out")
    assert (read_rows(tmp_path / "out" / "flights.csv"), read_spans(tmp_path / "out")) == ([], ALL_THREE)


def test_names_that_are_not_unicode_or_look_like_formulas_stay_text(tmp_path):
    directory = tmp_path / "in" / os.fsdecode(b"=sk\xe6rm")
    write_night(tmp_path / "plain")
    directory.parent.mkdir()
    (tmp_path / "plain").rename(directory)
    (directory / "notes.pdf").touch()
    run_process(tmp_path / "in", "--boxes", out=tmp_path / "out")
    assert read_rows(tmp_path / "out" / "boxes.csv")[0]["file"].startswith("'=sk")
    assert {visit["trap"] for visit in read_rows(tmp_path / "out" / "visits.csv")} == {"sk-rm"}


def test_output_directory_is_locked(tmp_path):
    write_night(tmp_path / "in", frame_count=1)
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    assert "Another `mothtrap process`" in run_process(tmp_path / "in", out=tmp_path, exit_code=1)
    os.close(descriptor)
