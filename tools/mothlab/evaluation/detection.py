"""Precision, recall and F1 of detections in single frames."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from mothlab.datasets.box_annotations import LabelledFrame
from mothtrap.frames import Image
from mothtrap.inference.insect_detector import Boxes, DetectorNetwork, DetectorSettings, InsectDetector, compute_iou
from mothtrap.io.atomic_write import write_atomically
from mothtrap.io.csv_tables import write_csv
from mothtrap.io.images import read_image
from mothtrap.io.progress import track_progress

MATCH_IOU, IGNORE_IOU = 0.5, 0.2
MIN_SIZE_FRACTION = 0.015
"""An unmatched detection is not counted if its longer side is under this fraction of the frame's width."""

_SCORE_MARGIN = 0.1
_OUTCOME_COLOURS_BGR = ((0, 170, 0), (255, 80, 0), (0, 0, 255))


class DetectionCounts(NamedTuple):
    """The true positives, false negatives and false positives of one or more frames."""

    matched: int = 0
    missed: int = 0
    false: int = 0

    @property
    def precision(self) -> float:
        """The fraction of counted detections that match an insect; 1 if there are none."""
        return self.matched / (self.matched + self.false) if self.matched + self.false else 1.0

    @property
    def recall(self) -> float:
        """The fraction of insects that are matched; 1 if there are none."""
        return self.matched / (self.matched + self.missed) if self.matched + self.missed else 1.0

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.matched / (2 * self.matched + self.missed + self.false) if any(self) else 1.0


class FrameMatch(NamedTuple):
    """The detections of one frame by outcome, and the insects that were missed."""

    matched: Boxes
    missed: Boxes
    false: Boxes


def match_detections(detections: Boxes, boxes: Boxes, ignored_boxes: Boxes, frame_width: int) -> FrameMatch:
    """Match `detections` one to one with the true `boxes`, at an IoU of at least `MATCH_IOU`.

    An unmatched detection is false unless it is small, or has an IoU of at least `IGNORE_IOU` with an ignored box.
    """
    iou = compute_iou(detections, boxes)
    rows, columns = linear_sum_assignment((iou >= MATCH_IOU) * (len(boxes) + iou), maximize=True)
    is_match = iou[rows, columns] >= MATCH_IOU
    unmatched = np.delete(detections, rows[is_match], axis=0)
    is_large = (unmatched[:, 2:4] - unmatched[:, :2]).max(axis=1) >= MIN_SIZE_FRACTION * frame_width
    is_false = is_large & (compute_iou(unmatched, ignored_boxes) < IGNORE_IOU).all(axis=1)
    return FrameMatch(detections[rows[is_match]], np.delete(boxes, columns[is_match], axis=0), unmatched[is_false])


def count_matches(matches: Iterable[FrameMatch]) -> DetectionCounts:
    """Sum the outcomes of `matches`."""
    return DetectionCounts(*(sum(map(len, outcome)) for outcome in zip(*matches, strict=True)))


def evaluate_frames(
    detector: InsectDetector, frames: Sequence[LabelledFrame], output_directory: Path | None = None
) -> list[FrameMatch]:
    """Run one full pass on each frame and match its detections.

    With `output_directory`, write detections.csv, and each frame with its matched (green), missed (blue) and false
    (red) boxes.
    """
    matches, rows = [], []
    for index, frame in enumerate(track_progress(frames, "Detecting"), 1):
        image = read_image(frame.path)
        detections = detector.detect_frame(image)
        matches.append(match_detections(detections, frame.boxes, frame.ignored_boxes, image.shape[1]))
        if output_directory:
            _save_annotated_image(image, matches[-1], output_directory / f"{index}-{frame.path.stem}.jpg")
            for left, top, right, bottom, score in detections.tolist():
                rows.append([frame.name, *map(round, (left, top, right - left, bottom - top)), round(score, 3)])
    if output_directory:
        write_csv(output_directory / "detections.csv", ["file", "x", "y", "width", "height", "score"], rows)
    return matches


def measure_agreement(network: DetectorNetwork, reference: DetectorNetwork, images: Iterable[Image]) -> float:
    """Return the F1 of `network` against the detections of `reference`, except those near the threshold."""
    threshold, matches = DetectorSettings().threshold, []
    for image in images:
        expected = reference.detect(image, threshold - _SCORE_MARGIN)
        is_required = expected[:, 4] >= threshold + _SCORE_MARGIN
        matches.append(match_detections(network.detect(image, threshold), expected[is_required], expected, 0))
    return count_matches(matches).f1


def format_counts_table(title: str, counts: Mapping[str, DetectionCounts]) -> str:
    """Return `counts` as a Markdown table whose first column is headed `title`."""
    rows = (
        f"| {name} | {' | '.join(map(str, row))} | {row.precision:.3f} | {row.recall:.3f} | {row.f1:.3f} |"
        for name, row in counts.items()
    )
    return "\n".join([f"| {title} | matched | missed | false | precision | recall | F1 |", "|---" * 7 + "|", *rows])


def _save_annotated_image(image: Image, match: FrameMatch, path: Path) -> None:
    canvas = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    for boxes, colour in zip(match, _OUTCOME_COLOURS_BGR, strict=True):
        for box in boxes[:, :4].round().astype(int).tolist():
            cv2.rectangle(canvas, box[:2], box[2:], colour, max(image.shape[1] // 800, 1))
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(cv2.imencode(".jpg", canvas)[1])
