"""Selects the few full-resolution crops of a track that are worth classifying, and pools their results."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from mothtrap.frames import Frame, Image
from mothtrap.inference.identification import Identification
from mothtrap.inference.moth_classifier import MothClassifier, ViewEmbedding
from mothtrap.sheet.detection import Detection
from mothtrap.sheet.track import Track

CROP_MARGIN_FRACTION = 0.1
_MAX_KEYFRAME_COUNT = 3
# A keyframe of this many times the quality replaces the earlier ones.
_QUALITY_RATIO = 1.4
# An optional keyframe waits this long for another track to need the full-resolution decode.
_SHARED_DECODE_FRAME_COUNT = 8


class Demand(Enum):
    """Whether a track needs a keyframe from the current frame."""

    NONE = auto()
    IF_DECODED = auto()
    REQUIRED = auto()


class Keyframe(NamedTuple):
    """A crop that waits for the classifier."""

    crop: Image
    quality: float


def estimate_quality(track: Track) -> float:
    """Return how well `track` now shows the insect. The detector scores blurred and overlapped insects lower."""
    return (track.detection.score or track.reference.score) * (0.4 if track.detection.is_at_edge else 1.0)


@dataclass(slots=True)
class KeyframeSet:
    """The keyframes of one track, and the identification that they give."""

    identification: Identification | None = None
    best_quality: float = 0.0
    keyframe_count: int = 0
    pending_count: int = 0
    unreported_crop: Image | None = None
    """The best crop so far, until it has been reported."""
    _last_detection: Detection | None = None
    _views: list[tuple[float, ViewEmbedding]] = field(default_factory=list)

    def get_demand(self, track: Track) -> Demand:
        """Return whether to take a keyframe of `track` now: the first, a much better one, or a new pose if in doubt."""
        detection = track.detection
        if detection is self._last_detection or self.keyframe_count >= _MAX_KEYFRAME_COUNT:
            return Demand.NONE
        if not self.best_quality:
            return Demand.REQUIRED
        quality = estimate_quality(track)
        if quality <= _QUALITY_RATIO * self.best_quality:
            last = self._last_detection
            is_new_pose = last and math.dist(last.bounds.centre, detection.bounds.centre) > 0.2 * detection.size
            is_uncertain = self.identification and not self.identification.is_confident
            if not (is_new_pose and is_uncertain and quality * _QUALITY_RATIO >= self.best_quality):
                return Demand.NONE
        return Demand.REQUIRED if track.stationary_frame_count >= _SHARED_DECODE_FRAME_COUNT else Demand.IF_DECODED

    def extract_keyframe(self, frame: Frame, track: Track) -> Keyframe:
        """Copy the crop of `track` from `frame`. Pass the result to `classify_keyframe` later."""
        shape, (small_height, small_width, _) = frame.full().shape, frame.small.shape
        box = track.bounds.to_box(shape, shape[1] / small_width, shape[0] / small_height)
        crop = frame.crop(box.expand(round(CROP_MARGIN_FRACTION * max(box.width, box.height)), shape))
        keyframe = Keyframe(crop, estimate_quality(track))
        if keyframe.quality > self.best_quality:
            self.best_quality, self.unreported_crop = keyframe.quality, crop
        self._last_detection = track.detection
        self.keyframe_count += 1
        self.pending_count += 1
        return keyframe

    def classify_keyframe(self, keyframe: Keyframe, classifier: MothClassifier) -> None:
        """Run the networks on `keyframe`, and identify the insect from its best views."""
        self._views.append((keyframe.quality, classifier.embed_view(keyframe.crop)))
        min_quality = max(quality for quality, _ in self._views) / _QUALITY_RATIO
        self.identification = classifier.classify_views(
            [view for quality, view in self._views if quality >= min_quality]
        )
        self.pending_count -= 1
