"""`mothtrap process` on event recordings."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mothtrap.kernels.events import Sensor, join_events
from mothtrap.simulation.raw_files import write_raw
from mothtrap.store import Store
from tests.support.archives import read_rows, run_process
from tests.support.flight_files import generate_track_events
from tests.support.records import review_record

EVENTS = generate_track_events("bee", np.random.default_rng(0), 0.3)


def write_recording(path, events=EVENTS, header=b""):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".csv":
        np.savetxt(path, np.column_stack([events[name] for name in "xytp"]), "%d", ",", header="x,y,t,p", comments="")
    else:
        write_raw(path, events, Sensor(1280, 720))
        path.write_bytes(header + path.read_bytes())
    return path


def shift_events(shift_us):
    events = EVENTS.copy()
    events["t"] += shift_us
    return events


def test_file_name_that_is_not_utf8_is_escaped(tmp_path):
    run_process(write_recording(tmp_path / os.fsdecode(b"eng\xe5rd.raw")), out=tmp_path / "out")
    assert [row["file"] for row in read_rows(tmp_path / "out" / "flights.csv")] == [r"eng\xe5rd.raw"]


def test_converted_copies_count_once_and_the_longest_is_used(tmp_path):
    events = join_events([*(shift_events(number * 2_000_000) for number in range(3))])
    write_recording(tmp_path / "in" / "a.raw", events[: 2 * len(EVENTS)])
    events["t"] += 500
    write_recording(tmp_path / "in" / "b.csv", events)
    assert "counted once" in run_process(tmp_path / "in", out=tmp_path / "out")
    assert [row["file"] for row in read_rows(tmp_path / "out" / "flights.csv")] == ["b.csv"] * 3


def test_different_recordings_with_one_name_are_both_kept(tmp_path):
    for seed in (1, 2):
        events = generate_track_events("bee", np.random.default_rng(seed), 0.3)
        run_process(write_recording(tmp_path / "a.raw", events), out=tmp_path / "out")
    assert len(read_rows(tmp_path / "out" / "flights.csv")) == 2


def test_rerun_replaces_flights_and_carries_their_reviews(tmp_path, monkeypatch):
    path, out = write_recording(tmp_path / "a.raw"), tmp_path / "out"
    run_process(path, out=out)
    with Store(out) as store:
        review_record(store, store.get_flights()[0], "hoverfly")
    for id_seed, options in (("archive", []), ("archive", ["--trap", "bog"]), ("another model", ["--trap", "fen"])):
        monkeypatch.setattr("mothtrap.batch.recordings._PIPELINE_TRAP", id_seed)
        path = path.rename(path.with_stem(f"{path.stem}x"))
        run_process(path, *options, out=out)
        assert [(row["group"], row["file"]) for row in read_rows(out / "flights.csv")] == [("hoverfly", path.name)]
    assert not (out / "unmatched_reviews.csv").exists()


def test_flights_of_database_version_1_are_replaced(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "process-v1", tmp_path / "out")
    (old,) = read_rows(out / "flights.csv")
    run_process(write_recording(tmp_path / "meadow.raw"), out=out)
    (new,) = read_rows(out / "flights.csv")
    assert new["track_id"] != old["track_id"]


def test_start_time_comes_from_the_header_or_option_and_survives_a_rerun(tmp_path):
    path, out = write_recording(tmp_path / "a.raw", header=b"% date 2025-07-06 14:00:30\n"), tmp_path / "out"
    for options, expected in (
        (["--timezone", "Europe/London"], "2025-07-06T14:00"),
        ([], "2025-07-06T14:00"),
        (["--timezone", "Europe/London", "--start", "2024-05-01T10:30:30"], "2024-05-01T10:30"),
        ([], "2024-05-01T10:30"),
    ):
        run_process(path, out=out, zone=options)
        (row,) = read_rows(out / "flights.csv")
        assert (row["start"][:16], row["start"][-6:]) == (expected, "+01:00")
    assert "--timezone" in run_process(path, "--start", "2024-05-01T10:30", out=out, zone=[], exit_code=1)


@pytest.mark.parametrize("has_readable_recording", [False, True])
def test_unreadable_recording_fails_the_run_after_the_others(tmp_path, has_readable_recording):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "notes.csv").write_text("site,notes\nbog,wet\n")
    if has_readable_recording:
        write_recording(tmp_path / "in" / "good.raw", generate_track_events("bee", np.random.default_rng(1), 0.3))
    (tmp_path / "in" / "bad.csv").write_text("x,y,t,p\n1,2,three,1\n")
    output = run_process(tmp_path / "in", out=tmp_path / "out", exit_code=1)
    assert "bad.csv" in output
    assert "notes.csv" not in output
    assert ("Followed 1 flight" in output, "0 flights" in output) == (has_readable_recording, False)
