import csv

import numpy as np
import pytest

from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.insect_detector import InsectDetector, compute_iou
from tests.support.detector_data import draw_frame, write_box_dataset
from tests.support.toy_moths import run_mothlab


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_box_dataset(tmp_path_factory.mktemp("frames"), 3)


def test_evaluate_scores_shipped_detector_and_writes_detections(data, tmp_path):
    assert "| all | 12 | 0 | 0 | 1.000" in run_mothlab("evaluate", data, "--kind", "detector", "--out", tmp_path)
    assert len(list(csv.DictReader((tmp_path / "detections.csv").read_text().splitlines()))) == 12
    assert len(list(tmp_path.glob("*.jpg"))) == 3


def test_fine_tuning_starts_from_shipped_weights_and_resumes(data, tmp_path, monkeypatch):
    monkeypatch.setattr("mothlab.training.detector_trainer.STEPS_PER_EPOCH", 1)
    monkeypatch.setattr("mothlab.training.detector_runs._DRAWN_MARK_COUNT", 8)
    monkeypatch.setattr("mothlab.datasets.detector_targets._BATCH_SHAPES", [(96, 2)])
    monkeypatch.setattr("mothlab.cli.detector._CALIBRATION_SCENE_COUNT", 12)
    run, bundle = tmp_path / "run", tmp_path / "mine"
    arguments = "train", data, "--kind", "detector", "--epochs", 1, "--learning-rate", 2e-5, "--out", run
    output = run_mothlab(*arguments)
    assert "2 frames with 8 insects for training, and 1 for validation" in output
    assert "Epoch 1 of 1" in output
    assert "Epoch" not in run_mothlab(*arguments)

    assert "| shipped | 4 | 0 | 0 |" in run_mothlab("quantise", run, "--out", bundle, "--credit", "Our trap")
    assert "Our trap" in read_bundle(bundle, "detector").card
    assert "On 1 validation frames" in run_mothlab("evaluate", data, "--model", bundle)
    image, _ = draw_frame([(60, 60, 40), (180, 120, 70)], (256, 192), seed=9)
    tuned, shipped = InsectDetector(bundle).detect(image), InsectDetector().detect(image)
    assert len(tuned) == len(shipped) == 2
    assert compute_iou(tuned, shipped).max(axis=1).min() > 0.85
    assert not np.array_equal(tuned, shipped)


@pytest.mark.parametrize(
    ("options", "error_message"),
    [
        (["--architecture", "paper"], "no architecture 'paper'"),
        (["--start-from", get_shipped_bundle_path("flights")], "expected detector"),
        (["--insects", get_shipped_bundle_path("flights")], "None of the 0 images"),
    ],
)
def test_invalid_training_options_create_no_run(data, tmp_path, options, error_message):
    assert error_message in run_mothlab("train", data, "--kind", "detector", "--out", tmp_path, *options, status=1)
    assert not any(tmp_path.iterdir())
