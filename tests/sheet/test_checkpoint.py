"""Restarts, the next night, and stored checkpoints."""

from datetime import timedelta
from pathlib import Path

import pytest

from mothtrap.sheet.checkpoint import CheckpointError, CheckpointVersionError, decode_checkpoint, encode_checkpoint
from tests.support.sheets import DUSK, NIGHT, SHEET, PipelineHarness, add_moth

MOTH = add_moth(SHEET, 300, 250)
DAY = timedelta(days=1)
VERSION_1 = (Path(__file__).parents[1] / "fixtures" / "sheet" / "checkpoint_v1.json").read_bytes()


def round_trip(harness):
    return decode_checkpoint(encode_checkpoint(harness.pipeline.create_checkpoint()))


def test_resting_moth_keeps_its_visit_across_restart():
    before = PipelineHarness().feed(MOTH, add_moth(MOTH, 700, 300, seed=3), repeat=5)
    resting, departed = before.visits
    after = PipelineHarness(time=DUSK + timedelta(minutes=20), checkpoint=round_trip(before)).feed(MOTH, repeat=8)
    assert [(visit.id, visit.frames, visit.end) for visit in after.finish()] == [
        (resting.id, 18, after.time - after.interval),
        (departed.id, 5, DUSK + timedelta(seconds=18)),
    ]


def test_measurements_survive_restart():
    before = PipelineHarness().feed(MOTH, add_moth(SHEET, 380, 250), repeat=5)
    [after], [uninterrupted] = PipelineHarness(checkpoint=round_trip(before)).finish(), before.finish()
    assert (after.box_area_px, after.moved_px) == (uninterrupted.box_area_px, uninterrupted.moved_px)


def test_object_from_previous_night_counts_only_after_moving():
    tonight = PipelineHarness(
        night=NIGHT + DAY, time=DUSK + DAY, checkpoint=round_trip(PipelineHarness().feed(MOTH, repeat=5))
    )
    assert tonight.feed(MOTH, repeat=10).visits == []
    assert len(tonight.feed(add_moth(SHEET, 360, 250), repeat=6).finish()) == 1


def test_object_in_empty_photo_is_not_counted():
    harness = PipelineHarness(empty_sheet=MOTH).feed(add_moth(MOTH, 700, 300, seed=3), repeat=5)
    [visit] = harness.finish()
    assert harness.get_centre(visit, 4)[0] > 650


def test_clock_correction_shifts_open_visit():
    harness = PipelineHarness().feed(MOTH, repeat=5)
    harness.pipeline.shift_clock(-DAY)
    harness.time -= DAY
    [visit] = harness.feed(MOTH, repeat=5).finish()
    assert (visit.start, visit.end) == (DUSK - DAY, DUSK - DAY + timedelta(seconds=18))


def test_resting_moths_restored_from_version_1_are_not_counted_twice():
    """The fixture has a mark, two open visits, and a track too short to have been reported."""
    image = add_moth(add_moth(add_moth(MOTH, 150, 100, 2, length_px=40), 700, 300, 3), 500, 420, 1)
    harness = PipelineHarness(time=DUSK + timedelta(minutes=20), checkpoint=decode_checkpoint(VERSION_1))
    assert [(visit.id, visit.frames) for visit in harness.feed(image, repeat=8).finish()] == [
        ("6ead3970f0f18ba7", 20),
        ("3672a97c5f4f80f7", 15),
        ("0e17a9913e0ca2a1", 10),
    ]


@pytest.mark.parametrize("data", [VERSION_1[:500], VERSION_1.replace(b"start_s", b"stbrt_s"), b'{"night":"\xff"}'])
def test_corrupt_checkpoint_raises(data):
    with pytest.raises(CheckpointError, match="cannot be decoded"):
        decode_checkpoint(data)


def test_newer_checkpoint_raises():
    with pytest.raises(CheckpointVersionError, match="format_version=99"):
        decode_checkpoint(b'{"format_version":99}')


def test_empty_photo_of_another_aspect_ratio_is_ignored_and_reported():
    harness = PipelineHarness(empty_sheet=MOTH[:, :540]).feed(MOTH, repeat=5)
    assert harness.pipeline.is_empty_photo_ignored
    assert len(harness.finish()) == 1


def test_version_1_track_ends_if_its_moth_has_left():
    harness = PipelineHarness(time=DUSK + timedelta(minutes=20), checkpoint=decode_checkpoint(VERSION_1))
    assert [visit.id for visit in harness.feed(MOTH).visits if visit.state == "closed"] == ["3672a97c5f4f80f7"]


def test_migrated_checkpoint_can_be_saved_before_the_first_frame():
    harness = PipelineHarness(checkpoint=round_trip(PipelineHarness(checkpoint=decode_checkpoint(VERSION_1))))
    assert [visit.frames for visit in harness.feed(MOTH).finish()] == [13, 7]
