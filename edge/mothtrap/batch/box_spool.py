"""Buffer every track's boxes until it is known which tracks count."""

import pickle
from collections.abc import Container, Iterator
from datetime import datetime
from typing import BinaryIO

from mothtrap.frames import Box

BOX_COLUMNS = ("file", "track_id", *Box._fields, "frame", "time")


class BoxSpool:
    """The boxes in the binary file `file`. The contents of several spools can be concatenated."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def add_frame(self, label: str, number: int, time: datetime, track_boxes: list[tuple[str, Box]]) -> None:
        """Append the boxes of frame `number`, from the file `label`."""
        if track_boxes:
            boxes = [(track_id, *box) for track_id, box in track_boxes]
            pickle.dump((label, number, time.isoformat(), boxes), self.file)

    def iter_rows(self, track_ids: Container[str], start: int, end: int) -> Iterator[tuple[object, ...]]:
        """Yield the `BOX_COLUMNS` of the tracks in `track_ids`, between the byte offsets `start` and `end`."""
        self.file.seek(start)
        while self.file.tell() < end:
            label, number, time, boxes = pickle.load(self.file)
            yield from ((label, *box, number, time) for box in boxes if box[0] in track_ids)
