"""One small file per record, under a quota: a visit's best crop or a flight's segment."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from mothtrap.config.uplink import StorageSettings
from mothtrap.io.atomic_write import write_atomically

if TYPE_CHECKING:
    from numpy.typing import NDArray

LIVE_CROP_SIDE_PX = 320
DESK_CROP_SIDE_PX = 1024
LIVE_QUOTA_MB = 2000.0
# A crop is compressed harder if it exceeds this size for each pixel of a square of the maximum side: 20 kB at 320 px.
_MAX_BYTES_PER_PX = 0.195
_MAX_NAME_LENGTH = 200
_SUFFIXES = {"visit": ".jpg", "flight": ".npy"}
_KINDS = {suffix: kind for kind, suffix in _SUFFIXES.items()}


def get_crop_path(directory: Path, kind: str, trap: str, record_id: str) -> Path:
    """Return the path of the crop of a record of `kind` ("visit" or "flight") in the data directory `directory`."""
    name = quote(record_id, safe="")
    if len(name) > _MAX_NAME_LENGTH:
        name = sha256(name.encode()).hexdigest()
    return directory / "crops" / trap / (name + _SUFFIXES[kind])


def encode_crop(image: "NDArray[Any]", max_side_px: int) -> bytes:
    """Encode an RGB image as a JPEG whose longer side is at most `max_side_px`."""
    import cv2
    import numpy as np
    import simplejpeg

    scale = max_side_px / max(image.shape[:2])
    if scale < 1:
        size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    for quality in (90, 80, 60, 30):
        jpeg: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, "RGB", "420")
        if len(jpeg) <= _MAX_BYTES_PER_PX * max_side_px**2:
            break
    return jpeg


def encode_segment(points: "NDArray[Any]") -> bytes:
    """Encode a flight's point cloud in NumPy's .npy format."""
    import numpy as np

    buffer = io.BytesIO()
    np.save(buffer, points, allow_pickle=False)
    return buffer.getvalue()


class CropCache:
    """Writes crops within the quota and the free-space limit of `settings`. Usage is read from the files.

    Without `is_live` there is no default quota, and only a configured quota evicts a file.
    A file for which `is_reviewed(kind, trap, record_id)` is true is never evicted, and leaves the quota.
    """

    def __init__(
        self,
        directory: Path,
        settings: StorageSettings,
        get_free_bytes: Callable[[], float],
        is_reviewed: Callable[[str, str, str], bool],
        *,
        is_live: bool,
    ) -> None:
        self._directory = directory / "crops"
        default_quota_mb = LIVE_QUOTA_MB if is_live else math.inf
        self._quota_bytes = (default_quota_mb if settings.crops_mb is None else settings.crops_mb) * 1e6
        self._reserve_bytes = settings.reserve_mb * 1e6
        self._get_free_bytes = get_free_bytes
        self._is_reviewed = is_reviewed
        self._used_bytes = 0
        self.dropped_count = 0

    def save_file(self, path: Path, content: bytes) -> None:
        """Write `content` to `path`, evicting the oldest files as needed. Count it as dropped if it does not fit."""
        if not self._quota_bytes:
            return
        sizes = self._file_sizes
        growth_bytes = len(content) - sizes.get(str(path), 0)
        excess_bytes = growth_bytes + max(
            self._used_bytes - self._quota_bytes, self._reserve_bytes - self._get_free_bytes()
        )
        # If evicting every file would not be enough, keep them until a database write needs the space.
        if excess_bytes <= self._used_bytes:
            self.evict_oldest(excess_bytes)
            with suppress(OSError):
                with write_atomically(path) as temp_path:
                    temp_path.write_bytes(content)
                if self._quota_bytes < math.inf:
                    self._used_bytes += len(content) - sizes.pop(str(path), 0)
                    sizes[str(path)] = len(content)
                return
        self.dropped_count += 1

    def evict_oldest(self, requested_bytes: float) -> int:
        """Delete the oldest unreviewed files until `requested_bytes` are freed. Return the number of bytes freed."""
        freed_bytes = 0
        while self._file_sizes and freed_bytes < requested_bytes:
            path = Path(oldest := next(iter(self._file_sizes)))
            size_bytes = self._file_sizes.pop(oldest)
            self._used_bytes -= size_bytes
            if not self._is_reviewed(_KINDS.get(path.suffix, "visit"), path.parent.name, unquote(path.stem)):
                path.unlink(missing_ok=True)
                freed_bytes += size_bytes
                self.dropped_count += 1
        return freed_bytes

    @cached_property
    def _file_sizes(self) -> dict[str, int]:
        """The size of each evictable file by path, oldest first. Without a quota, no file is evictable."""
        if self._quota_bytes == math.inf:
            return {}
        files = [(path.stat(), str(path)) for path in self._directory.glob("*/*") if path.is_file()]
        sizes = {path: stat.st_size for stat, path in sorted(files, key=lambda file: file[0].st_mtime_ns)}
        self._used_bytes = sum(sizes.values())
        return sizes
