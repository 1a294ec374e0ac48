import cv2
import numpy as np
import pytest

from mothlab.datasets import detector_scenes
from mothlab.datasets.detector_scenes import Background, Scene, SceneSources, compose_scene, draw_cutouts
from mothlab.datasets.detector_targets import encode_targets, generate_batches
from mothlab.datasets.insect_cutouts import cut_out_insect, cut_out_labelled_insects
from mothtrap.inference.insect_detector import compute_iou
from tests.support.detector_data import draw_frame

NO_BOXES = np.empty((0, 4), np.float32)


def test_cutout_has_insect_length_and_excludes_touching_insects():
    image, boxes = draw_frame([(200, 200, 80), (600, 200, 80), (630, 230, 80)])
    (cutout,) = cut_out_labelled_insects(image, boxes, NO_BOXES)
    _, _, width, height = cv2.boundingRect((cutout.rgba[..., 3] > 127).astype(np.uint8))
    assert width / height == pytest.approx((boxes[0, 2] - boxes[0, 0]) / (boxes[0, 3] - boxes[0, 1]), rel=0.12)


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (200, 200)])
def test_photo_without_insect_gives_no_cutout(shape):
    assert cut_out_insect(np.full((*shape, 3), 200, np.uint8)) is None
    assert cut_out_insect(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)) is None


def test_boxes_follow_the_background_through_cropping(monkeypatch):
    for name in ("draw_clutter", "_paste_insects", "_Composer.paste_mark"):
        monkeypatch.setattr(f"{detector_scenes.__name__}.{name}", lambda *_: None)
    monkeypatch.setattr(detector_scenes, "_apply_camera_effects", lambda image, _: image)
    image = np.full((1080, 1920, 3), 200, np.uint8)
    image[500:560, 900:1000] = 0
    background = Background(Scene(image, np.array([[900, 500, 1000, 560]], np.float32), NO_BOXES))
    sources, rng = SceneSources([[background]] * 4, [], [], [None]), np.random.default_rng(0)
    scenes = [scene for _ in range(30) if len((scene := compose_scene(sources, rng, 160)).boxes)]
    assert len(scenes) >= 8
    for scene in scenes:
        x, y, width, height = cv2.boundingRect((scene.image[..., 0] < 100).astype(np.uint8))
        np.testing.assert_allclose(scene.boxes, [[x, y, x + width, y + height]], atol=1.3)


def test_boxes_enclose_pasted_insects(monkeypatch):
    monkeypatch.setattr(detector_scenes, "draw_plain_sheet", lambda _, side: np.full((side, side, 3), 200, np.uint8))
    for name in ("draw_clutter", "_Composer.paste_mark"):
        monkeypatch.setattr(f"{detector_scenes.__name__}.{name}", lambda *_: None)
    monkeypatch.setattr(detector_scenes, "_apply_camera_effects", lambda image, _: image)
    cutouts = list(cut_out_labelled_insects(*draw_frame([(200, 200, 120)]), NO_BOXES))
    sources, rng, overlaps = SceneSources([], [cutouts], cutouts, [None]), np.random.default_rng(0), []
    for scene in (compose_scene(sources, rng, 160) for _ in range(25)):
        statistics = cv2.connectedComponentsWithStats((abs(scene.image - 200.0).max(axis=2) > 20).astype(np.uint8))[2]
        blobs = np.hstack([statistics[1:, :2], statistics[1:, :2] + statistics[1:, 2:4]]).astype(np.float32)
        is_isolated = np.count_nonzero(compute_iou(scene.boxes, np.vstack(scene[1:])), axis=1) == 1
        overlaps += compute_iou(scene.boxes[is_isolated], blobs).max(axis=1, initial=0).tolist()
    assert len(overlaps) > 20
    assert np.median(overlaps) > 0.8


def test_ignored_box_has_no_loss_unless_it_holds_an_insect():
    boxes, ignored_boxes = np.array([[[8, 8, 24, 24]], [[0, 0, 60, 30]]], np.float32)
    targets = encode_targets(Scene(np.zeros((64, 64, 3), np.uint8), boxes, ignored_boxes))
    assert targets[[4, 4, 12], [4, 12, 12], 1].tolist() == pytest.approx([1, 0, 1], abs=0.1)
    assert targets[..., 6].sum() == pytest.approx(1, abs=0.01)


def test_batches_are_finite_and_reproducible():
    sources = SceneSources([], [], *draw_cutouts(np.random.default_rng(0), 8))
    (images, targets), (repeated, _) = (next(generate_batches(sources, np.random.default_rng(1))) for _ in range(2))
    np.testing.assert_array_equal(images, repeated)
    assert np.isfinite(targets).all()
    assert targets[..., 0].max() == 1
