"""Identify files and footage by their content."""

import hashlib
import os
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.io.images import UnreadableImageError

# `clock_s` is the time that the file states, which does not depend on the time zone.
FILE_IDENTITY = np.dtype([("fingerprint", "<i8"), ("clock_s", "<f8"), ("utc_s", "<f8")])

_MAX_UNSAMPLED_BYTES = 1 << 16
_SAMPLE_BYTES = 1 << 12
_SAMPLE_COUNT = 4
_MAX_METADATA_SEGMENTS = 256
_JPEG_METADATA_MARKERS = frozenset((0xFF00 + code).to_bytes(2) for code in (*range(0xE0, 0xF0), 0xFE))
_MAX_ZONE_DIFFERENCE_S = 15 * 3600


class FootageMatch(NamedTuple):
    """The evidence that two lists of files are the same footage."""

    shift_s: float
    """The difference in UTC time of a shared file, from the first list to the second."""
    is_weak: bool
    """The only shared content is one repeated image, such as a black frame, which any camera could produce."""

    @property
    def is_redated(self) -> bool:
        """Whether the times differ by more than a time zone can explain."""
        return abs(self.shift_s) > _MAX_ZONE_DIFFERENCE_S


def hash_to_integer(data: bytes) -> int:
    """Return a signed 64-bit hash of `data`."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def format_fingerprint(fingerprint: int) -> str:
    """Return `fingerprint` as 16 hexadecimal digits."""
    return fingerprint.to_bytes(8, signed=True).hex()


def compute_file_fingerprint(path: str) -> int:
    """Hash the length and evenly spaced samples of a file's content, or all of a small file.

    A JPEG's metadata is excluded, so that editing its EXIF time does not change its fingerprint.
    Raises UnreadableImageError if the file is empty or cannot be read.
    """
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path would double the cost)
            descriptor = file.fileno()
            if not (size_bytes := os.fstat(descriptor).st_size):
                raise UnreadableImageError(Path(path), "the file is empty")
            start = min(_skip_jpeg_metadata(descriptor), size_bytes)
            length = size_bytes - start
            if length <= _MAX_UNSAMPLED_BYTES:
                return hash_to_integer(os.pread(descriptor, length, start))
            offsets = range(start + length // _SAMPLE_COUNT // 2, size_bytes, length // _SAMPLE_COUNT)
            samples = b"".join(os.pread(descriptor, _SAMPLE_BYTES, offset) for offset in offsets)
            return hash_to_integer(length.to_bytes(8) + samples)
    except OSError as error:
        raise UnreadableImageError(Path(path), error.strerror or str(error)) from None


def match_footage(first: NDArray[Any], second: NDArray[Any]) -> FootageMatch | None:
    """Compare two `FILE_IDENTITY` arrays. Return None if they are different footage.

    They are the same if more distinct images agree than differ at equal clock times, or if, whatever the times, most
    of the distinct images of the shorter one are in the other.
    """
    files = [
        {(fingerprint, clock_s): utc_s for fingerprint, clock_s, utc_s in array.tolist()} for array in (first, second)
    ]
    counts = [Counter(array["fingerprint"].tolist()) for array in (first, second)]
    shared = counts[0].keys() & counts[1].keys()
    unique = {fingerprint for fingerprint in shared if counts[0][fingerprint] == counts[1][fingerprint] == 1}
    agreeing = files[0].keys() & files[1].keys()
    conflict_times = {*first["clock_s"].tolist()} & {*second["clock_s"].tolist()} - {clock_s for _, clock_s in agreeing}
    conflict_count = max(len({key[0] for key in side if key[1] in conflict_times}) for side in files)
    if len({fingerprint for fingerprint, _ in agreeing}) > conflict_count:
        return FootageMatch(median(files[1][key] - files[0][key] for key in agreeing), len(shared) < 2 and not unique)
    if unique and 2 * len(shared) > min(map(len, counts)):
        times = [{key[0]: utc_s for key, utc_s in side.items()} for side in files]
        return FootageMatch(median(times[1][fingerprint] - times[0][fingerprint] for fingerprint in unique), False)
    return None


def _skip_jpeg_metadata(descriptor: int) -> int:
    """Return the offset of the first segment after a JPEG's application and comment segments; 0 for another format."""
    if os.pread(descriptor, 2, 0) != b"\xff\xd8":
        return 0
    offset = 2
    for _ in range(_MAX_METADATA_SEGMENTS):
        header = os.pread(descriptor, 4, offset)
        if header[:2] not in _JPEG_METADATA_MARKERS:
            break
        offset += 2 + int.from_bytes(header[2:])
    return offset
