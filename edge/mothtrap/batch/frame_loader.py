"""Decode a sequence of photos or videos into frames."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.sequences import FrameSequence, MediaFile
from mothtrap.batch.timestamps import to_local_time
from mothtrap.frames import DETECTION_WIDTH_PX, Frame, Image
from mothtrap.io.images import ImageFile, UnreadableImageError
from mothtrap.io.resize import MIN_SIDE_PX, downscale_for_detection

# Prefetching beyond one photo per thread keeps the decoders busy during classification.
_MAX_PREFETCH_BYTES = 16_000_000
_SMALL_IMAGE_BYTES = 2 * DETECTION_WIDTH_PX**2
# A JPEG of twice this side (about 30 MP) is decoded at half size for crops, to bound memory.
_MIN_FULL_SIDE_PX = 3100
_ORIENTATION_SAMPLE_COUNT = 7


class FileFrame(NamedTuple):
    """A frame with its source file."""

    frame: Frame
    file: MediaFile
    number: int
    """From 1: within its video, or among the photos of its sequence."""
    frame_interval_s: float
    full_width_px: int
    """The width of `frame.full()`."""
    orientation: int | None = None


class _DecodedPhoto(NamedTuple):
    file: MediaFile
    image_file: ImageFile
    small: Image
    full: Image | None
    """Set if the format cannot be decoded at reduced size."""


class FrameLoader:
    """Decodes `sequence` on `thread_count` threads, and reports unreadable files to `diagnostics`.

    `interval_s` overrides the timestamps of a video. `advance` is called with each completed file or part of a video.
    """

    def __init__(
        self,
        sequence: FrameSequence,
        diagnostics: Diagnostics,
        *,
        thread_count: int = 1,
        interval_s: float | None = None,
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._sequence = sequence
        self._diagnostics = diagnostics
        self._thread_count = thread_count
        self._interval_s = interval_s
        self._advance = advance
        self._orientations = {} if sequence.is_video else _vote_on_orientations(sequence)

    def __iter__(self) -> Iterator[FileFrame]:
        return self._load_video_frames() if self._sequence.is_video else self._load_photo_frames()

    def _load_photo_frames(self) -> Iterator[FileFrame]:
        interval_s, cache = self._sequence.get_frame_interval_s(), _FullImageCache()
        photos = map(self._read_photo, self._sequence) if self._thread_count == 1 else self._prefetch_photos()
        for number, photo in enumerate(photos, 1):
            self._advance(1)
            if isinstance(photo, UnreadableImageError):
                self._diagnostics.skip_file(photo.path, photo.reason)
                continue
            file, image_file, small, full = photo
            get_full = partial(cache.decode_image, image_file) if full is None else full.view
            time = to_local_time(file.utc_s, self._sequence.zone)
            frame = Frame(f"{file.fingerprint} {file.clock_s}", time, small, *image_file.size, get_full)
            divisor = image_file.get_scale_divisor(_MIN_FULL_SIDE_PX) if full is None else 1
            yield FileFrame(frame, file, number, interval_s, frame.width_px // divisor, image_file.orientation)

    def _load_video_frames(self) -> Iterator[FileFrame]:
        from mothtrap.io.video import VideoReader  # PyAV is slow to import

        utc_s = self._sequence.start_s
        for file in self._sequence:
            progress = 0.0
            try:
                with VideoReader(file.path, self._interval_s, self._thread_count) as video:
                    for number, elapsed_s, image in video:
                        utc_s = max(utc_s, file.utc_s + elapsed_s)
                        time, small = to_local_time(utc_s, self._sequence.zone), downscale_for_detection(image)
                        height, width = image.shape[:2]
                        frame = Frame(
                            f"{file.fingerprint} {file.clock_s}#{number}", time, small, width, height, image.view
                        )
                        yield FileFrame(frame, file, number, video.frame_interval_s, width)
                        fraction = number / max(video.frame_count, number)
                        self._advance(fraction - progress)
                        progress = fraction
            except UnreadableImageError as error:
                self._diagnostics.skip_file(error.path, error.reason)
            self._advance(1 - progress)

    def _read_photo(self, file: MediaFile) -> _DecodedPhoto | UnreadableImageError:
        try:
            image_file = ImageFile(file.path)
            orientation = self._orientations.get(image_file.stored_size, image_file.orientation)
            if orientation != image_file.orientation:
                image_file.orientation = orientation
                self._diagnostics.warn(
                    f"The EXIF orientation of some photos in {file.directory.path} differs from the rest. The camera "
                    "is assumed to be fixed, so the most common one is used."
                )
            pixels = image_file.decode(MIN_SIDE_PX)
        except UnreadableImageError as error:
            return error
        is_full_size = pixels.shape[1::-1] == image_file.size
        return _DecodedPhoto(file, image_file, downscale_for_detection(pixels), pixels if is_full_size else None)

    def _prefetch_photos(self) -> Iterator[_DecodedPhoto | UnreadableImageError]:
        from concurrent.futures import Future, ThreadPoolExecutor

        queue: deque[tuple[Future[_DecodedPhoto | UnreadableImageError], int]] = deque()
        with ThreadPoolExecutor(self._thread_count) as pool:
            for file in self._sequence:
                queue.append((pool.submit(self._read_photo, file), _estimate_prefetch_bytes(file)))
                while len(queue) > self._thread_count and sum(size for _, size in queue) > _MAX_PREFETCH_BYTES:
                    yield queue.popleft()[0].result()
            while queue:
                yield queue.popleft()[0].result()


class _FullImageCache:
    """Holds one full-size image, decoded on demand into a reused buffer."""

    def __init__(self) -> None:
        self._source: ImageFile | None = None
        self._pixels = self._buffer = np.empty(0, np.uint8)

    def decode_image(self, source: ImageFile) -> Image:
        if source is not self._source:
            if self._buffer.size < (byte_count := source.get_decoded_byte_count(_MIN_FULL_SIDE_PX)):
                self._buffer = np.empty(byte_count, np.uint8)
            self._pixels, self._source = source.decode(_MIN_FULL_SIDE_PX, self._buffer), source
        return self._pixels


def _vote_on_orientations(sequence: FrameSequence) -> dict[tuple[int, int], int]:
    """Return the most common EXIF orientation of each stored size. A camera that looks down reports it at random."""
    votes: Counter[tuple[tuple[int, int], int]] = Counter()
    for index in range(0, len(sequence), -(-len(sequence) // _ORIENTATION_SAMPLE_COUNT)):
        if _is_jpeg(file := sequence[index]):
            with suppress(UnreadableImageError):
                image_file = ImageFile(file.path)
                votes[image_file.stored_size, image_file.orientation] += 1
    return dict(vote for vote, _ in reversed(votes.most_common()))


def _is_jpeg(file: MediaFile) -> bool:
    return file.name.lower().endswith((".jpg", ".jpeg"))


def _estimate_prefetch_bytes(file: MediaFile) -> int:
    """A JPEG is held as its file and a small image; other formats at a full size that is not yet known."""
    with suppress(OSError):
        if _is_jpeg(file):
            return file.path.stat().st_size + _SMALL_IMAGE_BYTES
    return _MAX_PREFETCH_BYTES
