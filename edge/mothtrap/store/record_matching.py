"""Match the records of two runs over the same footage that show the same insect."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mothtrap.records.flight import Flight
from mothtrap.records.visit import Visit
from mothtrap.store.crop_cache import get_crop_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MIN_BOX_IOU = 0.2
_MIN_CROP_CORRELATION = 0.7
_MIN_FLIGHT_SCORE = 0.3
# A match must score this many times the next candidate's: a wrong label is worse than an unmatched one.
_MIN_SCORE_RATIO = 1.1
_THUMBNAIL_SIDE_PX = 16
_THUMBNAIL_SCALES = (1.0, 0.85, 0.7)


def match_records[RecordT](
    old_records: Sequence[RecordT], new_records: Sequence[RecordT], score_pair: Callable[[RecordT, RecordT], float]
) -> list[tuple[RecordT, RecordT]]:
    """Return one-to-one pairs, chosen greedily among positive scores. An ambiguous old record is left unmatched."""
    candidates = sorted(
        (-score, old_index, new_index)
        for old_index, old in enumerate(old_records)
        for new_index, new in enumerate(new_records)
        if (score := score_pair(old, new)) > 0
    )
    scores: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for cost, old_index, new_index in candidates:
        scores[old_index][new_index] = -cost
    matches: dict[int, int] = {}
    for cost, old_index, new_index in candidates:
        if new_index in matches or old_index not in scores:
            continue
        alternatives = (
            score for index, score in scores.pop(old_index).items() if index != new_index and index not in matches
        )
        if -cost >= _MIN_SCORE_RATIO * max(alternatives, default=0.0):
            matches[new_index] = old_index
    return [(old_records[old_index], new_records[new_index]) for new_index, old_index in matches.items()]


def score_flights(old: Flight, new: Flight) -> float:
    """Return the overlap in time of two flights of one recording, weighted by their event counts, or 0."""
    event_ratio = min(old.events, new.events) / max(old.events, new.events, 1)
    score = _compute_interval_iou(old.start_us, old.end_us + 1, new.start_us, new.end_us + 1) * event_ratio**0.5
    return score if score >= _MIN_FLIGHT_SCORE else 0.0


class VisitMatcher:
    """Scores pairs of visits. Those stored without a box are compared by their crops in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._thumbnails: dict[tuple[str, str], NDArray[Any] | None] = {}

    def score_visits(self, old: Visit, new: Visit) -> float:
        """Return a positive score if the visits overlap in time and in position, else 0."""
        if old.start > new.end or new.start > old.end:
            return 0.0
        time_iou = _compute_interval_iou(
            old.start.timestamp(), old.end.timestamp() + 1, new.start.timestamp(), new.end.timestamp() + 1
        )
        if old.box and new.box:
            box_iou = compute_box_iou(old.box, new.box)
            return box_iou * (1 + time_iou) if box_iou >= _MIN_BOX_IOU else 0.0
        old_thumbnails, new_thumbnails = self._load_thumbnails(old), self._load_thumbnails(new)
        if old_thumbnails is None or new_thumbnails is None:
            return 0.0
        correlation = float((old_thumbnails @ new_thumbnails.T).max())
        return max(correlation - _MIN_CROP_CORRELATION, 0.0) * time_iou

    def _load_thumbnails(self, visit: Visit) -> "NDArray[Any] | None":
        """Return zero-mean unit vectors of the crop's centre at several scales, since crop margins may differ."""
        import cv2
        import numpy as np

        from mothtrap.io.images import UnreadableImageError, read_image

        key = (visit.trap, visit.id)
        if key not in self._thumbnails:
            try:
                crop = read_image(get_crop_path(self._directory, "visit", *key))
            except UnreadableImageError:
                return self._thumbnails.setdefault(key, None)
            height, width = crop.shape[:2]
            margins = [(int(height * (1 - scale) / 2), int(width * (1 - scale) / 2)) for scale in _THUMBNAIL_SCALES]
            centres = [crop[top : height - top, left : width - left] for top, left in margins]
            size = (_THUMBNAIL_SIDE_PX, _THUMBNAIL_SIDE_PX)
            vectors = np.array([cv2.resize(centre, size, interpolation=cv2.INTER_AREA).ravel() for centre in centres])
            centred = vectors - vectors.mean(axis=1, keepdims=True)
            self._thumbnails[key] = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1)
        return self._thumbnails[key]


def _compute_interval_iou(start_a: float, end_a: float, start_b: float, end_b: float) -> float:
    return max(min(end_a, end_b) - max(start_a, start_b), 0) / (max(end_a, end_b) - min(start_a, start_b))


def compute_box_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """Return the intersection over union of two boxes, each given as x, y, width and height."""
    width, height = (max(min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    intersection = width * height
    return intersection and intersection / (a[2] * a[3] + b[2] * b[3] - intersection)
