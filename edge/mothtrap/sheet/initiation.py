"""Decides which unmatched detections start tracks."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Image
from mothtrap.inference.insect_detector import Boxes, compute_iou
from mothtrap.kernels.templates import match_templates
from mothtrap.sheet.change_detection import Gains
from mothtrap.sheet.checkpoint import TrackState
from mothtrap.sheet.detection import Bounds, Detection, create_detections
from mothtrap.sheet.detector import Region
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.regions import CoverageMask, is_touching
from mothtrap.sheet.track import Track
from mothtrap.sheet.visits import CountingRule

CONCENTRIC_FRACTION = 0.2
"""Boxes are concentric if their centres are within this fraction of the smaller one's size."""
_MIN_CHANGED_FRACTION = 0.25
_MAX_COVERED_FRACTION = 0.65


def find_duplicates(
    boxes: Boxes | Sequence[Bounds], known: Sequence[Bounds], parameters: SheetParameters
) -> NDArray[np.bool_]:
    """Return whether each of `boxes` shows the same object as one of `known`."""
    if not (len(boxes) and known):
        return np.zeros(len(boxes), np.bool_)
    overlaps = compute_iou(np.asarray(boxes, np.float32), np.array(known, np.float32))
    return np.asarray((overlaps >= parameters.duplicate_iou).any(axis=1))


def find_unions(boxes: Boxes, known: Sequence[Bounds]) -> NDArray[np.bool_]:
    """Return whether each of `boxes` is one of `known` joined to a neighbour. Opened wings stay concentric instead."""
    if not (len(boxes) and known):
        return np.zeros(len(boxes), np.bool_)
    inner = np.array(known, np.float32)
    inner_area, area = ((rows[:, 2:4] - rows[:, :2]).prod(axis=1) for rows in (inner, boxes))
    iou = compute_iou(boxes, inner)
    intersection = iou * (area[:, None] + inner_area) / (1 + iou)
    inner_centre, centre = ((rows[:, 2:4] + rows[:, :2]) / 2 for rows in (inner, boxes))
    max_offset = CONCENTRIC_FRACTION * (inner[:, 2:] - inner[:, :2]).max(axis=1)
    is_off_centre = np.linalg.norm(centre[:, None] - inner_centre, axis=2) > max_offset
    is_enclosing = (intersection >= 0.8 * inner_area) & (4 * inner_area > area[:, None])
    return np.asarray((is_enclosing & is_off_centre).any(axis=1))


class TrackInitiator:
    """Combines the detector's score with evidence from time: an insect arrives, and a stain was always there."""

    def __init__(self, score_threshold: float, rule: CountingRule, parameters: SheetParameters) -> None:
        self._score_threshold, self._rule, self._parameters = score_threshold, rule, parameters
        self._first_frame: tuple[Image, Gains] | None = None
        self._previous_frame: tuple[Image, Gains] | None = None

    @property
    def is_first_frame(self) -> bool:
        """Whether `select` has not been called yet."""
        return self._first_frame is None

    def find_undetected_objects(
        self, image: Image, gains: Gains, regions: Sequence[Region], detections: Sequence[Detection]
    ) -> list[Detection]:
        """Return the large, solid, sharp objects in `regions` that the network has examined in full and missed.

        Their score is just enough for `select` to accept one that has arrived on empty sheet. The classifier then
        decides, so an insect unlike the detector's training data is still counted.
        """
        parameters = self._parameters
        min_size_px = parameters.speck_size_fraction * max(image.shape)
        score = parameters.arrival_score_factor * self._score_threshold
        rows = [
            (*region.foreground_box.corners, score)
            for region in regions
            if region.is_compact
            and (region.is_settled or self._rule.is_time_lapse)
            and max(region.foreground_box[2:]) >= min_size_px
            and not any(is_touching(region.foreground_box, d.bounds.to_box(image.shape)) for d in detections)
        ]
        return [
            detection
            for detection in create_detections(image, gains, rows)
            if detection.appearance.contrast >= parameters.min_undetected_contrast
            and detection.appearance.sharpness >= parameters.min_sharpness
            and not detection.is_at_edge
        ]

    def select(
        self,
        image: Image,
        gains: Gains,
        detections: Sequence[Detection],
        regions: Sequence[Region],
        tracks: Sequence[Track],
        visible: Collection[Track],
    ) -> list[tuple[Detection, bool]]:
        """Return the `detections` that are new objects, and whether each has arrived since the first frame."""
        first_frame, previous_frame, self._previous_frame = (
            self._first_frame,
            self._previous_frame,
            (image.copy(), gains),
        )
        self._first_frame = first_frame or self._previous_frame
        if not detections:
            return []
        parameters, shape = self._parameters, image.shape
        bounds = [detection.bounds for detection in detections]
        is_tracked = find_duplicates(bounds, [track.bounds for track in visible], parameters)
        is_mark = find_duplicates(bounds, [t.bounds for t in tracks if t.state is TrackState.MARK], parameters)
        changed = CoverageMask(shape, [region.box for region in regions])
        occupied = CoverageMask(shape, [track.bounds.to_box(shape) for track in visible], 1)
        # Between consecutive frames, a change within an insect that has just moved is that insect.
        has_moved = [track for track in visible if track.stationary_frame_count < 0 and not self._rule.is_time_lapse]
        explained = CoverageMask(shape, [track.bounds.to_box(shape) for track in has_moved], 1)
        selected = []
        for index, detection in enumerate(detections):
            box = detection.bounds.to_box(shape)
            vacancy = self._measure_vacancy(detection, *previous_frame) if previous_frame else 0.0
            has_arrived = vacancy >= parameters.min_vacated_vacancy or (
                first_frame is not None and not self._is_shown_in(detection, *first_frame)
            )
            is_changed = has_arrived and changed.get_fraction(box) >= _MIN_CHANGED_FRACTION
            if (
                is_tracked[index]
                or (is_mark[index] and not is_changed)
                or not self._rule.is_in_region(detection, shape)
            ):
                continue
            covered_fraction = occupied.get_foreground_fraction(detection.template)
            if is_changed:
                is_separate = self._rule.is_time_lapse or vacancy > parameters.max_occluded_vacancy
                known_fraction = (explained if is_separate else occupied).get_foreground_fraction(detection.template)
                score_factor = parameters.arrival_score_factor + parameters.overlap_score_factor * covered_fraction
            else:
                known_fraction = covered_fraction
                score_factor = parameters.unchanged_score_factor if first_frame else 1.0
            if detection.score >= score_factor * self._score_threshold and known_fraction < _MAX_COVERED_FRACTION:
                selected.append((detection, has_arrived))
                if not self._rule.is_time_lapse:
                    explained.add(box)
                if is_changed or not self._rule.is_time_lapse:
                    occupied.add(box)
        return selected

    def _measure_vacancy(self, detection: Detection, image: Image, gains: Gains) -> float:
        return match_templates(image, gains, [detection.template], [(0, 0)])[0].vacancy

    def _is_shown_in(self, detection: Detection, image: Image, gains: Gains) -> bool:
        [match] = match_templates(image, gains, [detection.template], [(0, 0)], self._parameters.search_radius_px)
        return match.foreground_similarity >= self._parameters.unmoved_similarity
