"""The classifier's non-insect probability, combined with a track's behaviour."""

from dataclasses import replace
from datetime import timedelta

import cv2
import pytest

from tests.support.sheets import SHEET, PipelineHarness, add_moth, get_classifier, get_detector

SMALL = add_moth(SHEET, 300, 250, length_px=36)


class SizeClassifier:
    """Gives crops under 60 px a fixed non-insect probability, and larger ones 0."""

    name = "size"

    def __init__(self, probability):
        self.probability = probability
        self.identification = get_classifier().classify(SMALL[220:280, 270:330])

    def embed_view(self, crop):
        return self.probability if max(crop.shape) < 60 else 0.0

    def classify_views(self, views):
        return replace(self.identification, non_insect_probability=max(views))


@pytest.mark.parametrize(("probability", "has_arrived", "count"), [(0.3, 0, 1), (0.9, 0, 0), (0.9, 1, 1), (0.99, 1, 1)])
def test_confidently_detected_arrival_overrides_the_classifier(probability, has_arrived, count):
    harness = PipelineHarness(classifier=SizeClassifier(probability)).feed(SHEET, repeat=has_arrived)
    assert len(harness.feed(SMALL, repeat=5).finish()) == count


def test_mark_that_walks_is_counted_from_its_first_frame():
    harness = PipelineHarness(classifier=SizeClassifier(0.9)).feed(SMALL, repeat=5)
    [visit] = harness.feed(add_moth(SHEET, 360, 250, length_px=36), repeat=2).finish()
    assert visit.frames == 7


@pytest.mark.parametrize("interval_s", [2, 120])
def test_mark_stays_a_mark_whatever_walks_over_it(interval_s):
    harness = PipelineHarness(interval_s, classifier=SizeClassifier(0.9)).feed(SMALL, repeat=5)
    for _ in range(2):
        harness.feed(add_moth(SMALL, 302, 245, seed=2, length_px=90), repeat=10).feed(SMALL, repeat=400)
    assert [visit.frames for visit in harness.finish()] == [10, 10]


def test_uncertain_object_that_stays_all_night_is_retracted():
    harness = PipelineHarness(600, classifier=SizeClassifier(0.3)).feed(SMALL, repeat=5)
    [visit] = harness.visits
    harness.time += timedelta(hours=5)
    assert harness.feed(SMALL).finish() == []
    assert harness.records[visit.id].state == "retracted"


@pytest.mark.parametrize(("empty_frame_count", "visit_count"), [(0, 0), (8, 1)])
def test_speck_from_the_first_frame_counts_only_if_it_leaves(empty_frame_count, visit_count):
    harness = PipelineHarness(classifier=SizeClassifier(0.0)).feed(add_moth(SHEET, 300, 250, length_px=20), repeat=5)
    assert len(harness.boxes[-1]) == 1
    assert len(harness.feed(SHEET, repeat=empty_frame_count).finish()) == visit_count


@pytest.mark.parametrize("interval_s", [2, 60])
@pytest.mark.parametrize(("probability", "visit_count"), [(0.4, 1), (0.9, 0)])
def test_classifier_decides_on_an_arrival_that_the_detector_misses(interval_s, probability, visit_count):
    square = cv2.rectangle(SHEET.copy(), (280, 230), (316, 266), (40, 60, 160), -1)
    assert not len(get_detector().detect(square[160:352, 200:392]))
    harness = PipelineHarness(interval_s, classifier=SizeClassifier(probability))
    assert len(harness.feed(SHEET).feed(square, repeat=6).finish()) == visit_count
