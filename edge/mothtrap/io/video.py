"""Decode a video file with PyAV."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np

from mothtrap.frames import Image
from mothtrap.io.images import UnreadableImageError, check_image_size

# Insects on a sheet are tracked as well at this rate as at a camera's 30 frames a second.
MAX_FRAMES_PER_S = 5

_UNREADABLE = "not a video that can be read, or cut off"


class VideoFrame(NamedTuple):
    """One decoded frame."""

    number: int
    """The frame's position in the file, from 1."""
    elapsed_s: float
    image: Image
    """Upright RGB."""


class VideoReader:
    """An iterable over the frames of a video, subsampled to about `MAX_FRAMES_PER_S`.

    `interval_s` is the real time between frames of a time-lapse; it overrides the file's timestamps.
    Raises UnreadableImageError if the file holds no video.
    """

    def __init__(self, path: Path, interval_s: float | None = None, thread_count: int = 1) -> None:
        self._path = path
        self._interval_s = interval_s
        try:
            self._container = av.open(f"file:{path}")
        except av.FFmpegError:
            raise UnreadableImageError(path, _UNREADABLE) from None
        stream = next(iter(self._container.streams.video), None)
        if stream is None or not stream.cctx or not stream.cctx.width or not stream.guessed_rate:
            raise UnreadableImageError(path, _UNREADABLE)
        check_image_size(path, stream.cctx.width, stream.cctx.height)
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", thread_count
        self._stream = stream
        frames_per_s = float(
            stream.average_rate if stream.average_rate and self._container.duration else stream.guessed_rate
        )
        self._frame_period_s = interval_s or 1 / frames_per_s
        self._stride = max(1, round(1 / (self._frame_period_s * MAX_FRAMES_PER_S)))
        self.frame_count = stream.frames or round((self._container.duration or 0) / av.time_base * frames_per_s)
        self.duration_s = self.frame_count * self._frame_period_s
        self.frame_interval_s = self._frame_period_s * self._stride

    @property
    def creation_time(self) -> datetime | None:
        """The start time in the container's metadata, or None."""
        with suppress(KeyError, ValueError):
            time = datetime.fromisoformat(self._container.metadata["creation_time"])
            return time if time.tzinfo else None
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[VideoFrame]:
        """Yield the frames that can be decoded, then raise UnreadableImageError if the file is truncated."""
        number, elapsed_s, first_time_s = 0, -self._frame_period_s, 0.0
        for number, frame in enumerate(self._decode_frames(), 1):
            time_s = 0.0 if self._interval_s else frame.time or 0.0
            first_time_s = time_s if number == 1 else first_time_s
            offset_s = time_s - first_time_s
            elapsed_s = round(offset_s if offset_s > max(elapsed_s, 0) else elapsed_s + self._frame_period_s, 6)
            if (number - 1) % self._stride == 0:
                yield VideoFrame(number, elapsed_s, _convert_to_rgb(frame))
        # Some containers only estimate their duration.
        if number == 0 or (number < 0.98 * self.frame_count - 1 and elapsed_s < 0.98 * self.duration_s):
            raise UnreadableImageError(self._path, f"cut off: only {number} of {self.frame_count} frames were read")

    def read_frame(self, number: int) -> Image | None:
        """Return the frame with the given `VideoFrame.number`, or None if the video is shorter."""
        return next(map(_convert_to_rgb, islice(self._decode_frames(), number - 1, None)), None)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Skip corrupt packets, and stop where the container becomes unreadable."""
        with suppress(av.FFmpegError):
            for packet in self._container.demux(self._stream):
                with suppress(av.FFmpegError):
                    yield from self._stream.decode(packet)


def _convert_to_rgb(frame: av.VideoFrame) -> Image:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)), np.uint8)
