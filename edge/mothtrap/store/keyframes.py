"""The source frame of a visit. It is local to the data directory and never published."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from mothtrap.frames import Image


class KeyframeLocation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The `keyframe` column of a visit. A live trap keeps no frame, so it sets only `crop_width_mm`."""

    path: bytes | None = None
    """The absolute path of a photo or video that shows the insect, as `os.fsencode` gives it."""
    frame_number: int | None = None
    """The frame within a video, from 1. None for a photo."""
    orientation: int | None = None
    """The EXIF orientation that was applied in place of the photo's own."""
    box: tuple[int, int, int, int] | None = None
    """The insect's x, y, width and height in that frame, in source pixels."""
    crop_width_mm: float | None = None


def load_keyframe_image(location: KeyframeLocation) -> "Image | None":
    """Return the frame at `location` as full-size RGB, or None if its file is gone or unreadable."""
    from mothtrap.io.images import ImageFile, UnreadableImageError
    from mothtrap.io.video import VideoReader

    if location.path is None:
        return None
    path = Path(os.fsdecode(location.path))
    try:
        if location.frame_number is None:
            file = ImageFile(path)
            file.orientation = location.orientation or file.orientation
            return file.decode()
        with VideoReader(path) as video:
            return video.read_frame(location.frame_number)
    except UnreadableImageError:
        return None
