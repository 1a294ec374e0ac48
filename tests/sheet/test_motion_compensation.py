"""Wind, and lasting shifts of the camera."""

from datetime import timedelta

import cv2
import numpy as np
import pytest

from tests.support.sheets import DUSK, NIGHT, SHEET, PipelineHarness, add_moth, shift_image

STAIN = cv2.GaussianBlur(cv2.circle(np.ones((540, 960), np.float32), (600, 400), 24, 0.7, -1), (0, 0), 7)
FIXED = (SHEET * STAIN[..., None]).astype(np.uint8)
for position in ((150, 100), (800, 120), (820, 430)):
    FIXED = add_moth(FIXED, *position, seed=2, length_px=36)
MOTH = add_moth(FIXED, 300, 250)
PAIR = add_moth(MOTH, 345, 262, seed=3, rotation_deg=200)
CAMERA_SHIFTS = [(40, 25, 0), (-30, 10, 2)]


def test_wind_changes_neither_count_nor_path():
    gusts = np.random.default_rng(0).normal(0, 2, (60, 2))
    harness = (
        PipelineHarness(empty_sheet=FIXED).feed(MOTH, repeat=5).feed(*(shift_image(PAIR, *gust) for gust in gusts))
    )
    assert [(visit.frames, visit.moved_px) for visit in harness.finish()] == [(65, 0), (60, 0)]


@pytest.mark.parametrize("camera_shift", CAMERA_SHIFTS)
def test_camera_shift_changes_neither_count_nor_path(camera_shift):
    harness = PipelineHarness(empty_sheet=FIXED).feed(MOTH, PAIR, shift_image(PAIR, *camera_shift), repeat=8)
    first, second = harness.finish()
    assert [(visit.frames, visit.moved_px) for visit in (first, second)] == [(24, 0), (16, 0)]
    assert np.subtract(harness.get_centre(first, 23), harness.get_centre(first, 15)) == pytest.approx(
        camera_shift[:2], abs=8
    )


@pytest.mark.parametrize("camera_shift", CAMERA_SHIFTS)
def test_camera_shift_between_nights_keeps_marks(camera_shift):
    checkpoint, day = PipelineHarness().feed(FIXED, repeat=5).pipeline.create_checkpoint(), timedelta(days=1)
    tonight = PipelineHarness(night=NIGHT + day, time=DUSK + day, checkpoint=checkpoint)
    assert len(tonight.feed(shift_image(MOTH, *camera_shift), repeat=8).finish()) == 1


def test_camera_shift_that_reveals_more_of_a_moth_keeps_its_track():
    shifted = add_moth(shift_image(MOTH, 0, -36), 480, 504)
    harness = PipelineHarness(empty_sheet=FIXED).feed(add_moth(MOTH, 480, 540), shifted, repeat=8)
    assert [visit.frames for visit in harness.finish()] == [16, 16]
