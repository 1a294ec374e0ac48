import json

import pytest
from click.testing import CliRunner

from mothlab.cli import main
from mothlab.evaluation.tracking import ReportedBox, TrueBox, is_box_match, score_boxes
from mothtrap.frames import Box

MOTH_BOX, OTHER_BOX = Box(0, 0, 20, 20), Box(100, 0, 20, 20)
MOTH = [TrueBox(frame, "moth", MOTH_BOX, "Noctua pronuba") for frame in range(10)]


def make_track(name, frames, box=MOTH_BOX):
    return [ReportedBox(frame, name, box) for frame in frames]


@pytest.mark.parametrize(
    ("box", "matches"),
    [(Box(5, 5, 10, 10), True), (Box(5, 5, 9, 10), False), (Box(-10, -10, 40, 41), False), (Box(11, 0, 20, 20), False)],
)
def test_box_matches_by_centre_and_area(box, matches):
    assert is_box_match(box, MOTH_BOX) == matches


@pytest.mark.parametrize(
    ("reported", "tdr", "far"),
    [
        (make_track("a", range(8)), 1, 0),
        (make_track("a", range(7)), 0, 1),
        (make_track("a", range(12)), 1, 0),
        (make_track("a", range(13)), 0, 1),
        (make_track("a", range(5)) + make_track("b", range(5, 10)), 0, 1),
        (make_track("a", range(10)) + make_track("b", range(10)), 1, 0.5),
        ([], 0, 0),
    ],
)
def test_match_requires_80_percent_frame_overlap(reported, tdr, far):
    result = score_boxes(MOTH, reported)
    assert (result.tdr, result.far) == (tdr, far)


@pytest.mark.parametrize(("frames", "far"), [(5, 0), (6, 0.5)])
def test_track_mostly_on_optional_truth_is_ignored(frames, far):
    transient = [TrueBox(frame, "fly", OTHER_BOX, must_count=False) for frame in range(3)]
    assert (
        score_boxes(MOTH + transient, make_track("a", range(10)) + make_track("b", range(frames), OTHER_BOX)).far == far
    )


def test_misclassification_lowers_recall_and_precision():
    truth = MOTH + [TrueBox(frame, "other", OTHER_BOX, "Xestia") for frame in range(10)]
    result = score_boxes(
        truth, make_track("a", range(10)) + make_track("b", range(10), OTHER_BOX), dict.fromkeys("ab", "Xestia")
    )
    assert {name: (taxon.precision, taxon.recall, taxon.f1) for name, taxon in result.taxa.items()} == {
        "Noctua pronuba": (None, 0, 0),
        "Xestia": (0.5, 1, 2 / 3),
    }
    assert result.pooled.f1 == 0.5


def test_score_command_reads_output_directory(tmp_path):
    (tmp_path / "truth.csv").write_text("File;Individual;x;y;width;height;Species\na.jpg;1;0;0;20,0;20;Noctua\n")
    arguments = ["score", str(tmp_path), str(tmp_path / "truth.csv")]
    assert "--boxes" in CliRunner().invoke(main, arguments).output
    (tmp_path / "boxes.csv").write_text("file,track_id,x,y,width,height\nday/a.jpg,t,1,1,20,20\n")
    (tmp_path / "visits.csv").write_text("track_id,taxon\nt,Noctua\n")
    assert CliRunner().invoke(main, arguments).output.startswith("TDR 1.000")
    result = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).output)
    assert (result["tdr"], result["far"], result["taxa"]["Noctua"]["f1"]) == (1, 0, 1)
    (tmp_path / "boxes.csv").write_text("file,track_id,x,y,width,height\nb.jpg,t,1,1,20,20\n")
    assert "no file name in common" in CliRunner().invoke(main, arguments).output
