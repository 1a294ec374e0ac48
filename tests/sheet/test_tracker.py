"""Association, occlusion and the counting rule."""

from datetime import timedelta

import cv2
import numpy as np
import pytest

from mothtrap.config.sheet import SheetSettings
from tests.support.sheets import DUSK, SHEET, PipelineHarness, add_moth

MOTH = add_moth(SHEET, 300, 250)


@pytest.mark.parametrize(
    ("interval_s", "frames", "count"), [(2, 3, 0), (2, 4, 1), (0.5, 12, 0), (0.5, 13, 1), (7, 1, 1)]
)
def test_visit_needs_four_frames_over_six_seconds_or_one_time_lapse_frame(interval_s, frames, count):
    assert len(PipelineHarness(interval_s).feed(SHEET).feed(MOTH, repeat=frames).feed(SHEET).finish()) == count


def test_visit_opens_when_counted_and_closes_after_lost_timeout():
    harness = PipelineHarness().feed(MOTH, repeat=4)
    assert [visit.state for visit in harness.visits] == ["open"]
    [visit] = harness.feed(SHEET, repeat=7).visits
    assert (visit.state, visit.end) == ("closed", DUSK + timedelta(seconds=6))
    assert len(harness.feed(MOTH, repeat=4).finish()) == 2


def test_gap_between_frames_is_not_a_departure():
    harness = PipelineHarness().feed(MOTH, repeat=2)
    harness.time += timedelta(hours=2)
    [visit] = harness.feed(MOTH, repeat=2).finish()
    assert visit.end - visit.start > timedelta(hours=2)


def test_touching_moths_keep_their_ids():
    walk = [add_moth(MOTH, x, 275, seed=3, rotation_deg=90) for x in (560, 480, 410, 352, 352, 352, 352, 420, 500)]
    harness = PipelineHarness().feed(MOTH, *walk)
    resting, walking = harness.finish()
    assert (resting.frames, walking.frames) == (10, 9)
    assert harness.get_centre(walking, 6) == pytest.approx((352, 275), abs=12)
    assert harness.get_centre(resting, 9) == pytest.approx((300, 250), abs=5)


def test_moth_landing_beside_another_gets_its_own_track():
    pair = add_moth(MOTH, 345, 262, seed=3, rotation_deg=200)
    assert [visit.frames for visit in PipelineHarness().feed(MOTH, pair, repeat=5).finish()] == [10, 5]


def test_fully_overlapping_moths_are_counted_after_they_separate():
    pile, parted = add_moth(MOTH, 308, 256, rotation_deg=20), add_moth(MOTH, 400, 280, rotation_deg=20)
    harness = PipelineHarness().feed(pile, repeat=5)
    assert len(harness.visits) == 1
    assert len(harness.feed(parted, repeat=5).finish()) == 2


@pytest.mark.parametrize("seed", [0, 3])
def test_opening_and_closing_wings_keeps_the_track(seed):
    closed, opened = (add_moth(SHEET, 300, 250, seed, wings_rad=wings) for wings in ((), [0.7]))
    assert [visit.frames for visit in PipelineHarness().feed(closed, opened, closed, repeat=6).finish()] == [18]


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("step_px", [0, 50])
def test_fluttering_keeps_the_track(seed, step_px):
    poses = [(300 + step_px * step, 250, seed, 25 * step) for step in range(9)]
    beating = [add_moth(SHEET, *pose, blur_px=9, wings_rad=(0.2, 0.6, 1.0)) for pose in poses[1:-1]]
    harness = PipelineHarness().feed(add_moth(SHEET, *poses[0]), repeat=5).feed(*beating)
    assert [visit.frames for visit in harness.feed(add_moth(SHEET, *poses[-1]), repeat=5).finish()] == [17]


def test_box_area_and_path_are_in_source_pixels():
    harness = PipelineHarness().feed(*(add_moth(SHEET, x, 250) for x in (300, 301, 300, 380, 340)), repeat=2)
    [visit] = harness.finish()
    areas = [boxes[visit.id].width * boxes[visit.id].height for boxes in harness.boxes]
    assert visit.box_area_px == pytest.approx(np.mean(areas), rel=0.03)
    assert visit.moved_px == pytest.approx(120, abs=6)


def test_leaving_the_frame_briefly_keeps_the_track():
    poses = (40, 10, 0, 0, -8, -100, 5, 30, 70)
    [visit] = PipelineHarness().feed(*(add_moth(SHEET, x, 250) for x in poses), repeat=2).finish()
    assert visit.frames == 16


def test_blurred_flier_is_not_counted_and_takes_no_track():
    fliers = [add_moth(MOTH, x, 250, seed=1, length_px=260, blur_px=30) for x in (560, 470, 380, 300, 220, 150)]
    harness = PipelineHarness().feed(MOTH, repeat=4).feed(*fliers).feed(MOTH, repeat=4)
    [visit] = harness.finish()
    assert (visit.start, visit.end) == (DUSK, DUSK + timedelta(seconds=26))
    assert harness.get_centre(visit, 13) == pytest.approx((300, 250), abs=5)


def test_track_survives_occlusion():
    small = add_moth(SHEET, 300, 250, length_px=45)
    covered = add_moth(small, 300, 245, seed=2, length_px=130)
    harness = PipelineHarness(interval_s=120).feed(small, repeat=4).feed(covered, repeat=5).feed(small, SHEET, repeat=4)
    assert [(visit.frames, visit.state) for visit in harness.visits] == [(8, "closed"), (5, "closed")]


def test_defocused_resting_moth_is_counted():
    blurred = cv2.GaussianBlur(MOTH, (0, 0), 3.5)
    assert [visit.frames for visit in PipelineHarness().feed(SHEET, blurred, repeat=8).finish()] == [8]


def test_length_requires_width_mm():
    [unscaled] = PipelineHarness().feed(MOTH, repeat=4).finish()
    narrow = add_moth(SHEET, 300, 250, seed=3, rotation_deg=30)
    [scaled] = PipelineHarness(settings=SheetSettings(width_mm=320)).feed(narrow, repeat=4).finish()
    assert unscaled.length_mm is None
    assert scaled.length_mm == pytest.approx(70 / 3, rel=0.1)


@pytest.mark.parametrize("interval_s", [120, 20_000])
def test_time_lapse_links_only_unmoved_or_identical_insects(interval_s):
    before = add_moth(add_moth(MOTH, 600, 150, seed=2), 600, 400, seed=3)
    after = add_moth(add_moth(MOTH, 640, 170, seed=2, rotation_deg=60), 605, 400, seed=1)
    visits = PipelineHarness(interval_s).feed(before, after).finish()
    frame_counts = {(round(visit.box[0], 1), round(visit.box[1], 1), visit.frames) for visit in visits}
    assert sorted(visit.frames for visit in visits) == [1, 1, 2, 2]
    assert {count for _, top, count in frame_counts if top > 0.6} == {1}


def test_visit_box_is_the_longest_resting_position():
    images = [add_moth(SHEET, x, 270) for x in (400, 480, 480, 480, 480, 560, 560)]
    [visit] = PipelineHarness().feed(*images).finish()
    left, top, width, height = visit.box
    assert (left + width / 2, top + height / 2, height) == pytest.approx((0.5, 0.5, 70 / 540), abs=0.015)


def test_insect_outside_the_region_is_ignored():
    harness = PipelineHarness(settings=SheetSettings(region=(0.5, 0, 1, 1)))
    [visit] = harness.feed(add_moth(MOTH, 700, 300, seed=3), repeat=4).finish()
    assert visit.box[0] > 0.5


def test_inverted_region_is_rejected():
    with pytest.raises(ValueError, match="left < right"):
        SheetSettings(region=(0.5, 0, 0.2, 1))


@pytest.mark.parametrize(("width_mm", "visit_count"), [(160, 1), (640, 2)])
def test_size_limit_uses_width_mm_and_undersized_insects_are_reported(width_mm, visit_count):
    harness = PipelineHarness(settings=SheetSettings(width_mm=width_mm, min_area_mm2=30))
    harness.feed(add_moth(MOTH, 700, 300, length_px=30), repeat=4)
    assert (len(harness.visits), harness.pipeline.undersized_count) == (visit_count, 2 - visit_count)
    assert harness.feed(SHEET, repeat=8).pipeline.undersized_count == 2 - visit_count


def test_crowd_keeps_its_tracks():
    def draw_crowd(step):
        image = SHEET
        for index in range(60):
            x, y = 50 + 90 * (index % 10) + 14 * step, 45 + 88 * (index // 10)
            image = add_moth(image, x, y, seed=index % 7, rotation_deg=37 * index, length_px=44)
        return image

    harness = PipelineHarness(settings=SheetSettings(min_frames=100)).feed(*map(draw_crowd, range(3)))
    first, last = harness.boxes[0], harness.boxes[-1]
    assert 58 <= sum(track in last and abs(last[track].x - box.x - 28) <= 8 for track, box in first.items()) <= 62
