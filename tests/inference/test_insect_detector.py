import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from mothlab.datasets.box_annotations import read_labelled_frames
from mothlab.datasets.detector_scenes import Scene
from mothlab.datasets.detector_targets import encode_targets
from mothlab.evaluation.detection import count_matches, evaluate_frames, match_detections
from mothtrap.errors import InputError
from mothtrap.inference.bundle import get_shipped_bundle_path
from mothtrap.inference.insect_detector import (
    LOG_DISTANCE_SCALE,
    UNIT_DISTANCE_PX,
    InsectDetector,
    compute_iou,
    decode_output,
    merge_scales,
)
from mothtrap.io.images import read_image
from tests.support.detector_data import draw_frame

NO_BOXES = np.empty((0, 4), np.float32)


@pytest.fixture(scope="module")
def detector():
    return InsectDetector()


def count_outcomes(detections, boxes):
    return tuple(count_matches([match_detections(detections, boxes, NO_BOXES, 0)]))


def test_decoding_inverts_target_encoding():
    boxes = np.array([[3, 5, 17, 21], [40, 30, 190, 150], [150, 100, 180, 140], [170, 96, 198, 122]], np.float32)
    targets = encode_targets(Scene(np.zeros((160, 224, 3), np.uint8), boxes, NO_BOXES)).astype(np.float32)
    centres = targets[..., :1].clip(1e-4, 0.99)
    output = np.dstack(
        [np.log(centres / (1 - centres)), np.log(targets[..., 2:6] / UNIT_DISTANCE_PX) / LOG_DISTANCE_SCALE]
    )
    detections = decode_output(output, 224, 160, 0.5)
    assert len(detections) == len(boxes)
    assert compute_iou(boxes, detections).max(axis=1).min() > 0.93


@pytest.mark.parametrize(
    ("fine", "coarse", "expected_scores"),
    [
        ([[0, 0, 50, 60, 0.6], [70, 20, 85, 35, 0.55]], [[0, 0, 100, 60, 0.7]], [0.7, 0.55]),
        ([[0, 0, 50, 60, 0.8], [50, 0, 100, 60, 0.75]], [[0, 0, 100, 60, 0.7]], [0.8, 0.75]),
        ([[0, 0, 60, 40, 0.2]], [[0, 0, 60, 40, 0.8]], [0.8]),
        ([[0, 0, 60, 40, 0.6]], [[0, 0, 60, 40, 0.8]], [0.6]),
        ([], [[0, 0, 60, 40, 0.55], [100, 0, 130, 30, 0.9]], []),
    ],
    ids=["wing and small insect on large one", "touching pair", "missed by fine", "found by fine", "weak or small"],
)
def test_merging_of_scales(fine, coarse, expected_scores):
    merged = merge_scales(*(np.array(rows, np.float32).reshape(-1, 5) for rows in (fine, coarse)))
    assert merged[:, 4].tolist() == pytest.approx(expected_scores)


def test_network_has_no_float_tensor():
    details = Interpreter(str(get_shipped_bundle_path("detector") / "network.tflite")).get_tensor_details()
    assert {tensor["dtype"] for tensor in details} == {np.uint8, np.int8, np.int32}


@pytest.mark.parametrize("size", [(1920, 1080), (1000, 1500), (700, 700)])
def test_frame_boxes_are_in_source_pixels(detector, size):
    length = size[0] // 16
    image, boxes = draw_frame([(size[0] * step // 5, size[1] * step // 5, length) for step in range(1, 5)], size)
    assert count_outcomes(detector.detect_frame(image), boxes) == (4, 0, 0)


def test_tiling_matches_single_pass_across_seams(detector, monkeypatch):
    image, boxes = draw_frame([(x, 140 + x // 3, 44) for x in range(80, 1200, 66)], (1250, 750))
    tiled = detector.detect(image, 0.3)
    monkeypatch.setattr("mothtrap.inference.insect_detector.MAX_PASS_PIXELS", image.size)
    untiled = detector.detect(image, 0.3)
    assert count_outcomes(tiled, boxes)[0] == len(boxes)
    assert (
        abs(np.count_nonzero(tiled[:, 4] >= detector.threshold) - np.count_nonzero(untiled[:, 4] >= detector.threshold))
        <= 1
    )
    assert compute_iou(untiled[untiled[:, 4] >= detector.threshold], tiled).max(axis=1).min() > 0.85


def test_frame_with_tiny_and_huge_insects(detector):
    image, boxes = draw_frame([(300, 270, 380), (700, 100, 18), (800, 400, 120)])
    assert count_outcomes(detector.detect_frame(image), boxes) == (3, 0, 0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (33, 65)])
def test_blank_image_of_any_shape_has_no_detections(detector, shape):
    assert detector.detect(np.full((*shape, 3), 200, np.uint8)).shape == (0, 5)


def test_classifier_bundle_is_rejected():
    with pytest.raises(InputError, match="expected detector"):
        InsectDetector(get_shipped_bundle_path("flights"))


def test_real_empty_sheets_have_no_detections(detector, real_data):
    paths = [real_data / "frames/mcc-empty-sheet.jpg", *sorted(real_data.glob("frames/mothbox-empty/*.jpg"))[3::6]]
    assert [len(detector.detect_frame(read_image(path))) for path in paths] == [0] * 4


def test_real_trap_that_was_never_trained_on(detector, real_data, tmp_path):
    table = (real_data / "frames/mcc-20190901.csv").read_text()
    (tmp_path / "boxes.csv").write_text(table.replace(",141-", f",{real_data}/frames/mcc-20190901/141-"))
    assert count_matches(evaluate_frames(detector, read_labelled_frames(tmp_path)[::8])).f1 >= 0.95
