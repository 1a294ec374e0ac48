"""Which frames and regions reach the networks, and robustness to light."""

from datetime import timedelta

import cv2
import numpy as np
import pytest

from mothtrap.frames import Box
from mothtrap.inference.insect_detector import MAX_PASS_PIXELS
from mothtrap.sheet.mosaic import Patch, pack_patches
from mothtrap.sheet.parameters import SheetParameters
from tests.support.sheets import DUSK, SHEET, PipelineHarness, add_moth, shift_image

MOTH = add_moth(SHEET, 300, 250)


def apply_gains(image, *gains):
    return cv2.transform(image, np.diag(gains))


def test_resting_moth_costs_one_full_pass_and_two_decodes():
    random = np.random.default_rng(0)
    noisy = [(MOTH + random.normal(0, 6, MOTH.shape)).clip(0, 255).astype(np.uint8) for _ in range(3)]
    harness = PipelineHarness().feed(MOTH, repeat=1000).feed(*noisy, apply_gains(MOTH, 0.7, 0.8, 0.9))
    [visit] = harness.finish()
    assert (visit.start, visit.frames) == (DUSK, 1004)
    assert harness.pipeline.detector_pixel_count == MAX_PASS_PIXELS
    assert harness.decoded_frames == {0, 3}
    assert 70 <= len(harness.crops[visit.id]) <= 100


def test_wind_needs_no_network_pass():
    shifts = np.random.default_rng(0).normal(0, 1.5, (20, 2))
    harness = PipelineHarness().feed(MOTH, *(shift_image(MOTH, *shift) for shift in shifts))
    assert harness.pipeline.detector_pixel_count == MAX_PASS_PIXELS


def test_arrival_costs_one_small_window_and_walking_and_departure_cost_none():
    harness = (
        PipelineHarness().feed(SHEET, MOTH, MOTH, *(add_moth(SHEET, x, 250) for x in (400, 500))).feed(SHEET, repeat=8)
    )
    assert harness.pipeline.detector_pixel_count - MAX_PASS_PIXELS == 64**2
    assert harness.decoded_frames == {0, 4}


def test_small_insect_is_found_once_it_has_rested_for_a_frame():
    [visit] = PipelineHarness().feed(SHEET, add_moth(SHEET, 300, 250, length_px=22), repeat=6).finish()
    assert visit.start == DUSK + timedelta(seconds=14)


def test_full_pass_recurs_after_the_interval():
    harness = PipelineHarness(parameters=SheetParameters(full_pass_interval=1))
    harness.feed(SHEET, MOTH, add_moth(MOTH, 700, 300, seed=3), repeat=3)
    assert harness.pipeline.detector_pixel_count == 2 * MAX_PASS_PIXELS + 64**2


@pytest.mark.parametrize("gains", [(0.3, 0.3, 0.3), (1.2, 1.2, 1.2), (0.75, 0.9, 1.1)])
def test_exposure_or_white_balance_jump_keeps_the_track(gains):
    [visit] = PipelineHarness().feed(MOTH, apply_gains(MOTH, *gains), MOTH, repeat=5).finish()
    assert visit.frames == 15


def test_dark_frames_are_not_a_departure():
    [visit] = PipelineHarness().feed(MOTH, SHEET // 40, MOTH, repeat=20).finish()
    assert visit.frames == 40


@pytest.mark.parametrize("shape", [(1, 480), (3, 3), (480, 2)])
def test_degenerate_frame_gives_no_visit(shape):
    images = np.random.default_rng(0).integers(0, 256, (4, *shape, 3), np.uint8)
    assert PipelineHarness().feed(*images).finish() == []


def test_first_keyframes_take_priority_and_a_backlog_loses_no_visit():
    harness = PipelineHarness()
    image = add_moth(add_moth(MOTH, 700, 300, seed=3), 500, 420, seed=1)
    harness.feed(SHEET).feed(image, repeat=4, max_keyframe_count=0)
    assert (harness.visits, harness.pipeline.pending_keyframe_count) == ([], 3)
    harness.feed(SHEET, repeat=8, max_keyframe_count=0)
    assert len(harness.feed(SHEET, max_keyframe_count=2).visits) == 2
    assert [visit.state for visit in harness.finish()] == ["closed"] * 3


@pytest.mark.parametrize("seed", range(10))
def test_packed_cells_lie_inside_their_canvas_and_do_not_overlap(seed):
    sizes = np.random.default_rng(seed).integers(5, 20 + 12 * seed, (3 * seed + 1, 2)).tolist()
    patches = [Patch(Box(index, 0, *size), 2.0) for index, size in enumerate(sizes)]
    canvases = list(pack_patches(patches))
    assert sorted(patch for canvas in canvases for patch, _ in canvas.cells) == patches
    for side_px, cells in canvases:
        coverage = np.zeros((side_px, side_px), np.bool_)
        for _, cell in cells:
            coverage[cell.slices] = True
        assert coverage.sum() == sum(np.prod(patch.size) for patch, _ in cells)


def test_time_lapse_examines_only_the_changed_patches():
    image = MOTH
    for index in range(12):
        image = add_moth(image, 70 + 70 * index, 420, seed=index, length_px=24 + 3 * index)
    harness = PipelineHarness(120).feed(MOTH, image)
    assert len(harness.finish()) == 13
    assert harness.pipeline.detector_pixel_count < 1.15 * MAX_PASS_PIXELS
