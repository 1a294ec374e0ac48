"""The annotated video of Bjerge et al. 2021: each track with its bounding box and label."""

import zlib
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from mothtrap.errors import MothtrapError
from mothtrap.frames import Box, Frame, Image
from mothtrap.io.resize import resize_image
from mothtrap.records.visit import Visit

LONGER_SIDE_PX = 1280
FRAMES_PER_S = 10

_UNCOUNTED_COLOUR = (160, 160, 160)
_COLOURS = [(230, 159, 0), (86, 180, 233), (0, 200, 140), (240, 228, 66), (255, 120, 60), (230, 140, 200)]


class Annotator:
    """Draws a track in grey until it is counted, then in colour with its current label."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}

    def update_labels(self, visits: Iterable[Visit]) -> None:
        """Set the label of each visit, or remove it if the visit is retracted."""
        for visit in visits:
            if visit.state == "retracted":
                self._labels.pop(visit.id, None)
            else:
                confidence = "" if visit.confidence is None or visit.rank == "unknown" else f" {visit.confidence:.0%}"
                self._labels[visit.id] = f"{visit.id[:4]} {visit.taxon}{confidence}"

    def draw_tracks(self, frame: Frame, track_boxes: list[tuple[str, Box]]) -> Image:
        """Return `frame` with `track_boxes` drawn on it, as BGR with even width and height."""
        scale = min(LONGER_SIDE_PX / max(frame.width_px, frame.height_px), 1)
        width, height = (max(round(side * scale / 2), 1) * 2 for side in (frame.width_px, frame.height_px))
        image = resize_image(frame.full(), width, height).copy()
        scale_x, scale_y = width / frame.width_px, height / frame.height_px
        for track_id, box in track_boxes:
            label = self._labels.get(track_id)
            colour = _COLOURS[zlib.crc32(track_id.encode()) % len(_COLOURS)] if label else _UNCOUNTED_COLOUR
            left, top = round(box.x * scale_x), round(box.y * scale_y)
            bottom = round((box.y + box.height) * scale_y)
            cv2.rectangle(image, (left, top), (round((box.x + box.width) * scale_x), bottom), colour, 2)
            if label:
                _draw_label(image, label, left, top - 18 if top >= 40 else bottom, colour)
        _draw_label(image, f"{frame.time:%Y-%m-%d %H:%M:%S}  visits: {len(self._labels)}", 0, 0, (255, 255, 255))
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), np.uint8)


class AnnotatedVideo(Annotator):
    """Writes annotated frames to an MPEG-4 file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._writer: cv2.VideoWriter | None = None
        self._size = (0, 0)

    def add_frame(self, frame: Frame, track_boxes: list[tuple[str, Box]]) -> None:
        """Annotate and append `frame`. Raises MothtrapError if the file cannot be created."""
        image = self.draw_tracks(frame, track_boxes)
        if self._writer is None:
            self._size = image.shape[1], image.shape[0]
            self._writer = cv2.VideoWriter(str(self._path), cv2.VideoWriter.fourcc(*"mp4v"), FRAMES_PER_S, self._size)
            if not self._writer.isOpened():
                raise MothtrapError(f"OpenCV cannot write an MPEG-4 video in {self._path.parent}.")
        self._writer.write(resize_image(image, *self._size))

    def close(self) -> None:
        """Finish the file."""
        if self._writer:
            self._writer.release()


def _draw_label(image: Image, text: str, left: int, top: int, colour: tuple[int, int, int]) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
    left = max(min(left, image.shape[1] - width - 4), 0)
    cv2.rectangle(image, (left, top), (left + width + 4, top + 17), colour, cv2.FILLED)
    cv2.putText(image, text, (left + 2, top + 13), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
