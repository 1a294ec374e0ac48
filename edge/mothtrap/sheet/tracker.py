"""Tracks every object on the sheet.

Most insects rest, so each track first matches its own template. Only the tracks that fail enter the assignment, which
is why a passing insect cannot take a resting moth's track.
"""

import math
from collections.abc import Callable, Iterable
from enum import Enum, auto
from itertools import compress

from mothtrap.frames import Box, Frame, Image
from mothtrap.inference.insect_detector import resize_by_area
from mothtrap.kernels.templates import TemplateMatch, match_templates
from mothtrap.sheet.association import Gate, associate
from mothtrap.sheet.change_detection import Changes, Gains, measure_gains
from mothtrap.sheet.checkpoint import TrackState
from mothtrap.sheet.detection import Detection, create_detections
from mothtrap.sheet.detector import GatedDetector, Region
from mothtrap.sheet.initiation import CONCENTRIC_FRACTION, TrackInitiator, find_duplicates, find_unions
from mothtrap.sheet.motion_compensation import compensate_camera_shift
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.regions import CoverageMask, is_touching
from mothtrap.sheet.track import Track
from mothtrap.sheet.visits import CountingRule

_MIN_MISSED_FRAME_COUNT = 2
# A weak detection is part of a confident one that covers this fraction of it.
_MAX_TAKEN_FRACTION = 0.7
# For this many frames an insect may have walked on behind a flier.
_MAX_OCCLUDED_WALK_FRAME_COUNT = 6


class Presence(Enum):
    """What a track's template shows at its position."""

    UNMOVED = auto()
    OVERLAPPED = auto()
    """Most of the insect is unchanged, and something covers or adjoins the rest."""
    COVERED = auto()
    """Something is there: the insect in another pose, or another object."""
    DISPLACED = auto()
    VACATED = auto()


_RESTING = (Presence.UNMOVED, Presence.OVERLAPPED)


class Tracker:
    """Tracks objects in frames of one `shape`. `score_threshold` is the detector's."""

    def __init__(
        self,
        shape: tuple[int, int],
        detector: GatedDetector,
        score_threshold: float,
        rule: CountingRule,
        parameters: SheetParameters,
    ) -> None:
        self.tracks: list[Track] = []
        self.shape, self.detector = shape, detector
        self._score_threshold, self._rule, self._parameters = score_threshold, rule, parameters
        self._diagonal_px = math.hypot(*shape)
        self._ended: list[Track] = []
        self._initiator = TrackInitiator(score_threshold, rule, parameters)
        self._time_s, self._is_long_gap, self._max_cost = 0.0, False, parameters.max_cost

    def update(self, frame: Frame, changes: Changes, create_id: Callable[[Detection], str]) -> list[Track]:
        """Advance to `frame`, and return the tracks that have ended."""
        self._time_s = frame.time.timestamp()
        if changes.is_static and not self.detector.has_deferred_regions:
            visible = {track for track in self.tracks if not track.missed_frame_count}
        else:
            visible = self._locate_tracks(frame, changes, create_id)
        for track in self.tracks:
            if track in visible:
                track.record_frame(self._time_s, is_undersized=self._rule.is_undersized(track.detection, self.shape))
            else:
                track.record_miss(self._time_s)
                if self._has_timed_out(track):
                    track.state = TrackState.ENDED
        self._remove_ended_tracks()
        ended, self._ended = self._ended, []
        return ended

    def add_marks(self, empty_sheet: Image) -> None:
        """Add a mark for everything that the detector might find in `empty_sheet`, and that has no track yet."""
        boxes = self.detector.detect_everywhere(empty_sheet, self.shape)
        is_new = ~find_duplicates(boxes, [track.bounds for track in self.tracks], self._parameters)
        small = resize_by_area(empty_sheet, *self.shape[::-1])
        detections = create_detections(small, measure_gains(small), boxes[is_new].tolist())
        self.tracks += [Track.from_detection("", detection, 0.0) for detection in detections]

    def _remove_ended_tracks(self) -> None:
        if ended := [track for track in self.tracks if track.state is TrackState.ENDED]:
            self._ended += ended
            self.tracks = [track for track in self.tracks if track not in ended]

    def _sample_missing_templates(self, image: Image, gains: Gains) -> None:
        """Give each migrated track the template at its position, or end it if no object of its size is there."""
        tracks = [track for track in self.tracks if not track.detection.template]
        boxes = [(*track.bounds, 1) for track in tracks]
        for track, detection in zip(tracks, create_detections(image, gains, boxes), strict=True):
            before, now = track.detection.appearance, detection.appearance
            if now.area >= before.area / 3 and now.contrast >= max(
                before.contrast / 4, self._parameters.min_region_contrast
            ):
                track.detection = track.reference = detection
            else:
                track.state = TrackState.ENDED
        self._remove_ended_tracks()

    def _locate_tracks(self, frame: Frame, changes: Changes, create_id: Callable[[Detection], str]) -> set[Track]:
        """Match templates, detect, associate and start tracks. Return the tracks that are visible."""
        image, gains = frame.small, changes.gains
        if self._initiator.is_first_frame:
            self._sample_missing_templates(image, gains)
        presences = self._match_templates(image, gains)
        visible = {track for track, presence in presences.items() if presence in _RESTING}
        unmoved = self._get_boxes(track for track, presence in presences.items() if presence is Presence.UNMOVED)
        displaced = self._get_boxes(t for t in self._get_displaced(presences) if presences[t] is not Presence.VACATED)
        regions = self.detector.find_regions(image, changes, unmoved, displaced)
        pairs, unmatched = self._detect_and_associate(frame, gains, regions, presences)

        for track, detection in pairs.items():
            track.set_detection(detection, is_confident=self._is_confident(detection))
        visible.update(pairs)
        for track, presence in presences.items():
            if track not in visible and track.state is not TrackState.MARK:
                track.state = TrackState.OCCLUDED if presence is Presence.COVERED else TrackState.LOST
        self._drop_duplicates(pairs, visible)
        unmatched += self._initiator.find_undetected_objects(image, gains, regions, unmatched)
        for detection, has_arrived in self._initiator.select(image, gains, unmatched, regions, self.tracks, visible):
            self.tracks.append(track := Track.from_detection(create_id(detection), detection, self._time_s))
            track.has_arrived = has_arrived
            track.set_detection(detection, is_confident=self._is_confident(detection))
            visible.add(track)
        return visible

    def _detect_and_associate(
        self, frame: Frame, gains: Gains, regions: list[Region], presences: dict[Track, Presence]
    ) -> tuple[dict[Track, Detection], list[Detection]]:
        """Return the new detection of each track that has moved, and the confident detections that match no track."""
        if not (regions or self._initiator.is_first_frame):
            return {}, []
        image, parameters, displaced = frame.small, self._parameters, self._get_displaced(presences)
        resting = [track for track, presence in presences.items() if presence in _RESTING]
        resting_boxes = self._get_boxes(resting)
        gates = {
            track: self._get_gate(track, presence)
            for track, presence in presences.items()
            if presence is not Presence.UNMOVED and track.state is not TrackState.MARK
        }

        # A lone region that looks just like a displaced track needs no network pass.
        rested = {track: gates[track] for track in displaced if track.has_rested and not self._is_long_gap}
        compact = [
            region.foreground_box for region in regions if region.is_compact and not region.is_settled and rested
        ]
        blobs = create_detections(image, gains, [(*box.corners, 0) for box in compact], resting_boxes)
        lone = list(compress(blobs, (not any(is_touching(box, other) for other in resting_boxes) for box in compact)))
        pairs = self._associate(rested, lone, {}, parameters.max_explained_cost)
        explained = [blob.bounds for blob in pairs.values()]
        unexplained = [region for region in regions if region.foreground_box.corners not in explained]
        is_urgent = any(t.bounds.size < parameters.min_coarse_size_px for t in displaced if t not in pairs)
        boxes = self.detector.detect(frame, unexplained, resting_boxes, is_urgent=is_urgent)

        unmoved = [track for track in resting if presences[track] is Presence.UNMOVED]
        boxes = boxes[~find_duplicates(boxes, [track.bounds for track in unmoved] + explained, parameters)]
        if not self._is_long_gap:
            boxes = boxes[~find_unions(boxes, [track.bounds for track in resting if not track.detection.is_at_edge])]
        is_confident = boxes[:, 4] >= parameters.arrival_score_factor * self._score_threshold
        confident = create_detections(image, gains, boxes[is_confident].tolist(), self._get_boxes(unmoved))
        pairs = self._associate(gates, confident, pairs, self._max_cost)

        # The network gives a low score, or none, to a blurred or overlapped insect.
        if not self._is_long_gap and any(track not in pairs for track in displaced):
            weak = create_detections(image, gains, boxes[~is_confident].tolist(), self._get_boxes(unmoved)) + blobs
            taken = CoverageMask(self.shape, [d.bounds.to_box(self.shape) for d in [*confident, *pairs.values()]])
            weak = [
                detection
                for detection in weak
                if taken.get_foreground_fraction(detection.template) < _MAX_TAKEN_FRACTION
            ]
            pairs = self._associate({t: gates[t] for t in displaced}, weak, pairs, parameters.max_weak_cost)
        unmatched = [detection for detection in confident if detection not in pairs.values()]
        # Where most of an insect is unchanged, a smaller box is only its uncovered part.
        return {t: d for t, d in pairs.items() if presences[t] not in _RESTING or d.size > t.detection.size}, unmatched

    def _get_displaced(self, presences: dict[Track, Presence]) -> list[Track]:
        """Return the tracks that were visible in the previous frame and no longer match, except undersized ones."""
        return [
            track
            for track, presence in presences.items()
            if track.state is TrackState.VISIBLE and presence not in _RESTING and not track.is_undersized
        ]

    def _is_confident(self, detection: Detection) -> bool:
        return (
            detection.score >= self._score_threshold
            and detection.appearance.sharpness >= self._parameters.min_sharpness
        )

    def _drop_duplicates(self, moved: Iterable[Track], visible: set[Track]) -> None:
        """If a `moved` track has landed on the same object as another, the shorter of the two is lost."""
        for track in moved:
            others = [other for other in self.tracks if other in visible and other is not track and other.id]
            is_duplicate = find_duplicates([other.bounds for other in others], [track.bounds], self._parameters)
            for other in compress(others, is_duplicate & (track in visible)):
                shorter = min(track, other, key=lambda duplicate: duplicate.frame_count)
                shorter.state = TrackState.LOST
                visible.discard(shorter)

    def _associate(
        self, gates: dict[Track, Gate], detections: list[Detection], pairs: dict[Track, Detection], max_cost: float
    ) -> dict[Track, Detection]:
        """Return `pairs`, extended by the assignment of `detections` to the other tracks in `gates`."""
        unmatched = {track: gate for track, gate in gates.items() if track not in pairs}
        max_cost = min(max_cost, self._max_cost)
        return pairs | associate(unmatched, detections, max_cost, self._diagonal_px, self._parameters)

    def _match_templates(self, image: Image, gains: Gains) -> dict[Track, Presence]:
        parameters = self._parameters

        def match_all() -> list[TemplateMatch]:
            templates, offsets = [t.detection.template for t in self.tracks], [t.offset for t in self.tracks]
            radius_px = parameters.search_radius_px
            return match_templates(image, gains, templates, offsets, radius_px, parameters.unmoved_similarity)

        self._restore_resting_poses(image, gains)
        matches = match_all()
        if compensate_camera_shift(image, gains, self.tracks, matches, parameters):
            matches = match_all()
        # A motion-triggered camera saves no frames while nothing moves: if most insects are unmoved, it missed nothing.
        previous = [match for track, match in zip(self.tracks, matches, strict=True) if not track.missed_frame_count]
        unmoved_count = sum(match.foreground_similarity >= parameters.unmoved_similarity for match in previous)
        gap_s = self._time_s - max((track.end_s for track in self.tracks), default=self._time_s)
        is_unobserved = self._rule.is_time_lapse or 2 * unmoved_count < len(previous) - 1
        gap_s = max(gap_s * is_unobserved, parameters.short_gap_s)
        fraction = min(math.log(gap_s / parameters.short_gap_s, parameters.long_gap_s / parameters.short_gap_s), 1.0)
        self._max_cost = parameters.max_cost * (parameters.max_long_gap_cost / parameters.max_cost) ** fraction
        self._is_long_gap = fraction == 1
        presences = {}
        for track, match in zip(self.tracks, matches, strict=True):
            presence = presences[track] = self._classify_match(track, match)
            if presence in _RESTING:
                track.set_offset(match.offset_x, match.offset_y)
            if track.state is TrackState.MARK and (presence is Presence.VACATED or track.has_moved):
                track.state = TrackState.VISIBLE if track.id else TrackState.ENDED
        self._remove_ended_tracks()
        return {track: presences[track] for track in self.tracks}

    def _restore_resting_poses(self, image: Image, gains: Gains) -> None:
        """Undo the latest moves of each track whose insect is still where it rested: they followed something else."""
        poses = {track: track.resting_pose for track in self.tracks if track.resting_pose}
        if not poses:
            return
        templates, offsets = [pose[0].template for pose in poses.values()], [pose[1] for pose in poses.values()]
        for (track, pose), match in zip(poses.items(), match_templates(image, gains, templates, offsets), strict=True):
            if min(match.similarity, match.foreground_similarity) >= self._parameters.unmoved_similarity:
                (track.detection, track.offset), track.resting_pose = pose, None

    def _classify_match(self, track: Track, match: TemplateMatch) -> Presence:
        parameters = self._parameters
        if track.detection.is_at_edge and match.vacancy <= parameters.max_occluded_vacancy:
            # The template shows only a part of the insect, and more of it has come into view.
            bounds = track.detection.bounds.translate(match.offset_x, match.offset_y)
            if bounds.get_edge_distance(self.shape) >= parameters.search_radius_px:
                return Presence.COVERED
        if min(match.similarity, match.foreground_similarity) >= parameters.unmoved_similarity:
            return Presence.UNMOVED
        # After an interruption, a partial match may be another insect.
        is_continuous = track.has_rested and not (self._is_long_gap or track.state is TrackState.LOST)
        min_similarity = parameters.overlapped_similarity if is_continuous else parameters.unmoved_similarity
        if match.foreground_similarity >= min_similarity and match.vacancy <= parameters.max_overlapped_vacancy:
            return Presence.OVERLAPPED
        if match.vacancy <= parameters.max_occluded_vacancy:
            return Presence.COVERED
        return Presence.VACATED if match.vacancy >= parameters.min_vacated_vacancy else Presence.DISPLACED

    def _get_gate(self, track: Track, presence: Presence) -> Gate:
        parameters, size_px = self._parameters, track.reference.bounds.size
        if presence is Presence.OVERLAPPED:
            return Gate(CONCENTRIC_FRACTION * size_px, size_px)
        is_vacated = presence is Presence.VACATED or track.state is TrackState.LOST
        overlap_px = 0.0 if is_vacated else size_px / 2
        gate = min(parameters.min_gate + parameters.gate_per_s * (self._time_s - track.end_s), parameters.max_gate)
        if not track.missed_frame_count:
            return Gate(gate * self._diagonal_px, 0.0 if self._is_long_gap else overlap_px)
        penalty = parameters.missing_penalty * self._max_cost
        is_walking = track.state is TrackState.OCCLUDED or not track.stationary_frame_count
        max_missed = _MAX_OCCLUDED_WALK_FRAME_COUNT if is_walking else _MIN_MISSED_FRAME_COUNT
        if track.missed_frame_count <= max_missed:
            return Gate(gate * self._diagonal_px, overlap_px, penalty)
        return Gate(size_px * (1.0 if track.detection.is_at_edge else 0.5), 0.0, penalty)

    def _get_boxes(self, tracks: Iterable[Track]) -> list[Box]:
        return [track.bounds.to_box(self.shape) for track in tracks]

    def _has_timed_out(self, track: Track) -> bool:
        parameters = self._parameters
        if track.state is TrackState.MARK or track.missed_frame_count < _MIN_MISSED_FRAME_COUNT:
            return False
        if track.state is TrackState.OCCLUDED and track.has_rested:
            timeout_s = parameters.occluded_timeout_s
        else:
            timeout_s = parameters.edge_timeout_s if track.detection.is_at_edge else parameters.lost_timeout_s
        return self._time_s - track.missing_since_s > timeout_s
