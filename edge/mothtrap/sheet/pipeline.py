"""The sheet pipeline of one camera and night: frames in, visits out."""

import hashlib
import math
from collections import deque
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import NamedTuple

import msgspec

from mothtrap.config import Config
from mothtrap.config.sheet import SheetSettings
from mothtrap.frames import Box, Frame, Image
from mothtrap.inference.identification import Identification
from mothtrap.inference.insect_detector import InsectDetector, get_default_scale, resize_by_area
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.io.images import read_image
from mothtrap.records.visit import UNKNOWN, Visit, VisitState
from mothtrap.sheet.change_detection import ChangeDetector
from mothtrap.sheet.checkpoint import SheetCheckpoint, StoredIdentification, TrackCheckpoint, TrackState
from mothtrap.sheet.detection import Detection
from mothtrap.sheet.detector import GatedDetector
from mothtrap.sheet.keyframes import Demand, Keyframe, KeyframeSet
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.track import Track
from mothtrap.sheet.tracker import Tracker
from mothtrap.sheet.visits import CountingRule

# Beyond this, tracks wait for a later frame to take their keyframes.
MAX_PENDING_BYTES = 48_000_000
_MAX_ASPECT_RATIO_ERROR = 0.02


class VisitChange(NamedTuple):
    """A new revision of a visit."""

    visit: Visit
    crop: Image | None
    """The best crop so far, or None if it was reported before."""


@dataclass(slots=True, eq=False)
class _Candidate:
    """A track that counts as a visit, unless it proves not to be an insect."""

    track: Track
    keyframes: KeyframeSet = field(default_factory=KeyframeSet)
    has_ended: bool = False
    is_counted: bool = False
    reported_identification: Identification | None = None


class SheetPipeline:
    """Detects, tracks, classifies and counts insects. It does no I/O, and is not thread-safe.

    Visit ids derive from `trap`, `stream` and the frames' keys. `frame_interval_s` is the frames' typical spacing.
    What `empty_sheet` shows is not counted. With a `checkpoint` of this night its visits continue; with one of an
    earlier night, what has not moved since is not counted. `detector` defaults to the shipped one.
    """

    def __init__(
        self,
        settings: SheetSettings,
        classifier: MothClassifier,
        *,
        trap: str,
        stream: str,
        night: date,
        frame_interval_s: float,
        empty_sheet: Image | None = None,
        checkpoint: SheetCheckpoint | None = None,
        detector: InsectDetector | None = None,
        parameters: SheetParameters | None = None,
    ) -> None:
        self.unclassified_visit_count = 0
        """The visits that ended without a keyframe, because the queue was full whenever they were visible."""
        self.is_empty_photo_ignored = False
        """Whether `empty_sheet` was unused, because its aspect ratio differs from the frames'."""
        self._settings, self._classifier, self._empty_sheet = settings, classifier, empty_sheet
        self._trap, self._stream, self._night = trap, stream, night
        self._network, self._parameters = detector or InsectDetector(), parameters or SheetParameters()
        self._rule = CountingRule(settings, frame_interval_s, self._network.threshold, self._parameters)
        self._zone, self._source_scale = timezone(timedelta()), 1.0
        self._ended_undersized_count = 0
        self._candidates: dict[Track, _Candidate] = {}
        self._changes: list[VisitChange] = []
        self._first_keyframes: deque[tuple[_Candidate, Keyframe]] = deque()
        self._further_keyframes: deque[tuple[_Candidate, Keyframe]] = deque()
        self._pending_bytes = 0
        self._start_tracker(checkpoint.small_shape or (1, 1) if checkpoint else (1, 1))
        if checkpoint:
            self._restore(checkpoint)

    @property
    def pending_keyframe_count(self) -> int:
        """The number of keyframes queued for classification."""
        return len(self._first_keyframes) + len(self._further_keyframes)

    @property
    def undersized_count(self) -> int:
        """The number of tracks tonight that lasted long enough to count, but were under the size limit."""
        return self._ended_undersized_count + self._count_undersized(self._tracker.tracks)

    @property
    def detector_pixel_count(self) -> int:
        """The total size of the detector network's inputs, to which its cost is proportional."""
        return self._tracker.detector.input_pixel_count

    def update(self, frame: Frame) -> list[tuple[str, Box]]:
        """Process `frame`, and queue keyframes. Return the id and source box of each visible track, counted or not."""
        height, width = frame.small.shape[:2]
        if self._tracker.shape != (height, width):
            self.finish()
            self._changes = self.take_changes()
            self._ended_undersized_count = self.undersized_count
            self._start_tracker((height, width))
        self._zone, self._source_scale = timezone(frame.time.utcoffset() or timedelta()), frame.width_px / width
        if self._empty_sheet is not None:
            self._add_marks(self._empty_sheet)
            self._empty_sheet = None
        changes = self._change_detector.find_changes(frame.small)
        if changes is None:
            return []
        ended = self._tracker.update(frame, changes, lambda detection: self._create_id(frame.key, detection))
        self._ended_undersized_count += self._count_undersized(ended)
        self._end_visits(ended)
        visible = [track for track in self._tracker.tracks if track.id and not track.missed_frame_count]
        for track in visible:
            if track not in self._candidates and self._rule.has_min_duration(track) and not track.is_undersized:
                self._candidates[track] = _Candidate(track)
        self._extract_keyframes(frame, [self._candidates[track] for track in visible if track in self._candidates])
        source_shape, scale_y = (frame.height_px, frame.width_px), frame.height_px / height
        return [(track.id, track.bounds.to_box(source_shape, self._source_scale, scale_y)) for track in visible]

    def classify_keyframes(self, max_count: int | None = None) -> None:
        """Classify up to `max_count` queued keyframes, or all. Each track's first keyframe has priority."""
        for _ in range(self.pending_keyframe_count)[:max_count]:
            candidate, keyframe = (self._first_keyframes or self._further_keyframes).popleft()
            self._pending_bytes -= keyframe.crop.nbytes
            candidate.keyframes.classify_keyframe(keyframe, self._classifier)
            track = candidate.track
            if track.state is TrackState.VISIBLE and not track.has_moved and self._is_non_insect(candidate):
                track.state = TrackState.MARK

    def take_changes(self) -> list[VisitChange]:
        """Return the visits that have opened, been reclassified, closed or been retracted since the last call."""
        for candidate in list(self._candidates.values()):
            self._report(candidate)
        changes, self._changes = self._changes, []
        return changes

    def finish(self) -> None:
        """End the night: classify the queued keyframes, and close every visit."""
        self.classify_keyframes()
        self._end_visits(list(self._candidates))

    def create_checkpoint(self) -> SheetCheckpoint:
        """Return the state that a pipeline needs to resume after a restart, or on the next night."""
        entries = []
        for track in self._tracker.tracks:
            candidate = self._candidates.get(track) or _Candidate(track)
            identification = candidate.keyframes.identification
            stored = msgspec.convert(identification, StoredIdentification | None, from_attributes=True)
            quality = candidate.keyframes.best_quality if identification else 0.0
            entries.append(TrackCheckpoint(track.to_stored(), stored, quality, candidate.is_counted))
        return SheetCheckpoint(
            night=self._night,
            small_shape=self._tracker.shape,
            source_scale=self._source_scale,
            utc_offset_s=self._zone.utcoffset(None).total_seconds(),
            undersized_count=self._ended_undersized_count,
            tracks=tuple(entries),
        )

    def shift_clock(self, offset: timedelta, since: datetime | None = None) -> None:
        """Apply a clock correction of `offset` to the stored times, or only to those from `since` on."""
        since_s = since.timestamp() if since else -math.inf
        for track in {*self._candidates, *self._tracker.tracks}:
            track.start_s, track.end_s, track.missing_since_s = (
                time_s + offset.total_seconds() * (time_s >= since_s)
                for time_s in (track.start_s, track.end_s, track.missing_since_s)
            )

    def _start_tracker(self, shape: tuple[int, int]) -> None:
        detector = GatedDetector(self._network, self._parameters, is_time_lapse=self._rule.is_time_lapse)
        self._change_detector = ChangeDetector(shape, self._parameters)
        self._tracker = Tracker(shape, detector, self._network.threshold, self._rule, self._parameters)

    def _add_marks(self, empty_sheet: Image) -> None:
        (height, width), (photo_height, photo_width, _) = self._tracker.shape, empty_sheet.shape
        self.is_empty_photo_ignored = abs(photo_width * height / (photo_height * width) - 1) >= _MAX_ASPECT_RATIO_ERROR
        if not self.is_empty_photo_ignored:
            self._tracker.add_marks(empty_sheet)

    def _restore(self, checkpoint: SheetCheckpoint) -> None:
        self._zone, self._source_scale = timezone(timedelta(seconds=checkpoint.utc_offset_s)), checkpoint.source_scale
        tracks = [Track.from_stored(entry.track) for entry in checkpoint.tracks]
        if checkpoint.night != self._night:
            self._tracker.tracks = [
                track.to_mark() for track in tracks if track.frame_count and track.state is not TrackState.LOST
            ]
            return
        self._tracker.tracks, self._ended_undersized_count = tracks, checkpoint.undersized_count
        for track, entry in zip(tracks, checkpoint.tracks, strict=True):
            stored = entry.identification
            identification = Identification(**msgspec.structs.asdict(stored)) if stored else None
            if identification or entry.is_counted:
                keyframes = KeyframeSet(identification, entry.keyframe_quality)
                self._candidates[track] = _Candidate(track, keyframes, False, entry.is_counted, identification)

    def _create_id(self, frame_key: str, detection: Detection) -> str:
        origin = (self._trap, self._stream, frame_key, *(round(value, 1) for value in detection.bounds))
        return hashlib.blake2b(repr(origin).encode(), digest_size=8).hexdigest()

    def _count_undersized(self, tracks: list[Track]) -> int:
        return sum(bool(track.id) and track.is_undersized and self._rule.has_min_duration(track) for track in tracks)

    def _end_visits(self, tracks: list[Track]) -> None:
        for track in tracks:
            if track in self._candidates:
                self._candidates[track].has_ended = True

    def _extract_keyframes(self, frame: Frame, candidates: list[_Candidate]) -> None:
        demands = [candidate.keyframes.get_demand(candidate.track) for candidate in candidates]
        if Demand.REQUIRED not in demands:
            return
        is_behind = bool(self._first_keyframes)
        for candidate, demand in zip(candidates, demands, strict=True):
            keyframes = candidate.keyframes
            is_first = not keyframes.best_quality
            if demand is not Demand.NONE and self._pending_bytes < MAX_PENDING_BYTES and (is_first or not is_behind):
                keyframe = keyframes.extract_keyframe(frame, candidate.track)
                (self._first_keyframes if is_first else self._further_keyframes).append((candidate, keyframe))
                self._pending_bytes += keyframe.crop.nbytes

    def _is_non_insect(self, candidate: _Candidate) -> bool:
        result = candidate.keyframes.identification
        return result is not None and self._rule.is_non_insect(
            candidate.track, result.non_insect_probability, self._tracker.shape
        )

    def _report(self, candidate: _Candidate) -> None:
        track, keyframes = candidate.track, candidate.keyframes
        identification = keyframes.identification
        has_closed = candidate.has_ended and not keyframes.pending_count
        if has_closed:
            del self._candidates[track]
            self.unclassified_visit_count += identification is None
        elif identification is None:
            return
        is_counted = not (self._is_non_insect(candidate) or track.is_undersized)
        is_revised = has_closed or not candidate.is_counted or identification is not candidate.reported_identification
        if is_counted and is_revised:
            visit = self._build_visit(candidate, "closed" if has_closed else "open")
            self._changes.append(VisitChange(visit, keyframes.unreported_crop))
            keyframes.unreported_crop = None
        elif candidate.is_counted and not is_counted:
            self._changes.append(VisitChange(self._build_visit(candidate, "retracted"), None))
        candidate.is_counted, candidate.reported_identification = is_counted, identification

    def _build_visit(self, candidate: _Candidate, state: VisitState) -> Visit:
        track, identification = candidate.track, candidate.keyframes.identification
        height, width = self._tracker.shape
        length_mm = None
        if self._settings.width_mm and not track.reference.is_at_edge:
            length_mm = round(track.reference.appearance.extent * self._settings.width_mm / width, 1)
        left, top, right, bottom = track.resting_bounds
        return Visit(
            id=track.id,
            trap=self._trap,
            state=state,
            night=self._night,
            start=datetime.fromtimestamp(track.start_s, self._zone),
            end=datetime.fromtimestamp(track.end_s, self._zone),
            frames=track.frame_count,
            taxon=identification.taxon if identification else UNKNOWN,
            rank=identification.rank if identification else "unknown",
            confidence=round(identification.confidence, 3) if identification else None,
            best_species=(identification.best_species or None) if identification else None,
            order=identification.order if identification else None,
            family=identification.family if identification else None,
            length_mm=length_mm,
            box=(
                round(left / width, 3),
                round(top / height, 3),
                round((right - left) / width, 3),
                round((bottom - top) / height, 3),
            ),
            box_area_px=round(track.box_area_sum_px / track.frame_count * self._source_scale**2),
            moved_px=round(track.path_px * self._source_scale),
            at_edge=track.reference.is_at_edge,
            model=self._classifier.name,
        )


class SheetPipelineFactory:
    """Loads the models and the empty-sheet photo once, and creates pipelines for live and batch use.

    `bundle` overrides `config.model.bundle`. `timezone` locates the trap if `config` does not.
    """

    def __init__(self, config: Config, bundle: Path | None = None, timezone: tzinfo | None = None) -> None:
        self.classifier = MothClassifier.from_config(config, timezone, bundle=bundle)
        self.detector = InsectDetector(config.model.detector_bundle)
        self._settings, self._empty_sheet = config.sheet, None
        if config.sheet.empty_photo:
            photo = read_image(config.sheet.empty_photo)
            height, width = photo.shape[:2]
            scale = min(get_default_scale(width, height), 1.0)
            self._empty_sheet = resize_by_area(photo, round(width * scale), round(height * scale))

    def create_pipeline(
        self, *, trap: str, stream: str, night: date, frame_interval_s: float, checkpoint: SheetCheckpoint | None = None
    ) -> SheetPipeline:
        """Create the pipeline of one camera and night. The arguments are those of `SheetPipeline`."""
        return SheetPipeline(
            self._settings,
            self.classifier,
            trap=trap,
            stream=stream,
            night=night,
            frame_interval_s=frame_interval_s,
            empty_sheet=self._empty_sheet,
            checkpoint=checkpoint,
            detector=self.detector,
        )
