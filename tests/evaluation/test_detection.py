import numpy as np
import pytest

from mothlab.evaluation.detection import DetectionCounts, count_matches, match_detections

BOX = [0, 0, 100, 100]


@pytest.mark.parametrize(
    ("detections", "boxes", "ignored_boxes", "expected"),
    [
        ([], [], [], (0, 0, 0)),
        ([], [BOX], [], (0, 1, 0)),
        ([[0, 0, 100, 50]], [BOX], [], (1, 0, 0)),
        ([[0, 0, 100, 49]], [BOX], [], (0, 1, 1)),
        ([BOX, BOX], [BOX], [], (1, 0, 1)),
        ([[0, 0, 14, 14], [20, 20, 35, 22]], [], [], (0, 0, 1)),
        ([[0, 0, 100, 21], [0, 0, 100, 19]], [], [BOX], (0, 0, 1)),
        ([[5, 0, 105, 100], [-25, 0, 75, 100]], [BOX, [30, 0, 130, 100]], [], (2, 0, 0)),
    ],
    ids=["empty", "miss", "iou 0.5", "iou 0.49", "duplicate", "small", "ignored", "greedy would match one"],
)
def test_matching_rules(detections, boxes, ignored_boxes, expected):
    arrays = (np.array(rows, np.float32).reshape(-1, 4) for rows in (detections, boxes, ignored_boxes))
    assert count_matches([match_detections(*arrays, frame_width=1000)]) == expected


def test_precision_recall_and_f1():
    counts = DetectionCounts(matched=6, missed=4, false=2)
    assert (counts.precision, counts.recall, counts.f1) == pytest.approx((0.75, 0.6, 2 / 3))
