"""Whole sequences through `process`, against their ground truth."""

import csv
from dataclasses import replace

import cv2
import pytest
from click.testing import CliRunner

from mothlab.bench.sheet_scores import (
    NIGHT_KINDS,
    UNRELATED_FRAMES,
    count_links,
    process_frames,
    score_mcc,
    score_night,
)
from mothlab.web.app import create_app
from mothtrap.cli import main
from mothtrap.simulation.demo import PLAN
from mothtrap.simulation.night import SimulatedNight


@pytest.mark.parametrize("variant", ["plain", "reversed"])
def test_mcc_sequence_has_no_errors(real_data, variant):
    score = score_mcc(real_data / "frames", variant)
    assert (len(score.matches), score.missed, score.false_tracks) == (7, [], [])


@pytest.mark.parametrize("directory", ["frames/mothbox-empty", "cases/screw-heads"])
def test_marks_on_real_sheets_give_no_visit(real_data, directory):
    boxes = [reported.box for reported in process_frames(real_data / directory)]
    if "screw" in directory:  # a few insects are there too, away from the screws in the corners
        boxes = [box for box in boxes if not (100 < box.x < 1120 or 100 < box.y < 720)]
    assert boxes == []


@pytest.mark.parametrize("interval_s", [120, 20480])
def test_different_insects_are_not_linked_across_a_long_gap(real_data, interval_s):
    assert count_links([real_data / "frames" / name for name in UNRELATED_FRAMES], interval_s) <= 3


@pytest.mark.parametrize("kind", NIGHT_KINDS)
def test_busy_simulated_night(kind):
    plan = replace(NIGHT_KINDS[kind], seed=5, frame_count=120, moth_count=12, width_px=960, height_px=540)
    score = score_night(SimulatedNight(plan))
    assert score.tdr >= 0.8
    assert score.far <= 0.2


def test_demo_counts_and_names_its_moths(tmp_path):
    result = CliRunner().invoke(main, ["demo", "--out", str(tmp_path)], catch_exceptions=False)
    with (tmp_path / "visits.csv").open(encoding="utf-8") as table:
        visits = list(csv.DictReader(table))
    assert len(visits) == pytest.approx(PLAN.moth_count, abs=1)
    assert sum(visit["rank"] != "unknown" for visit in visits) >= PLAN.moth_count - 2
    assert sum(visit["rank"] == "species" for visit in visits) >= 3
    assert all(visit["track_id"][:4] in result.output for visit in visits)
    assert result.output.rstrip().endswith(f"mothlab serve {tmp_path}")
    assert cv2.imread(str(tmp_path / "sheet.png")).shape == (720, 1280, 3)
    assert b"demo" in create_app(tmp_path, None).test_client().get("/").data
