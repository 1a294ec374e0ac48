"""Download the files of a verified request. Chunks are cached on disk, so a download resumes after a power cut."""

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mothtrap.errors import InputError
from mothtrap.station.remote.chunks import (
    MAX_TRANSFER_BYTES,
    FileIndex,
    compute_digest,
    decompress_chunk,
    split_content,
)
from mothtrap.station.remote.protocol import build_chunk_topic, decode_json
from mothtrap.uplink import Uplink

_MAX_SUBSCRIPTIONS = 8
_STALL_TIMEOUT_S = 300


class Download:
    """Fetches the chunks of the index `index_digest` that are neither in `cache_directory` nor in `local_files`."""

    def __init__(
        self, trap: str, index_digest: str, uplink: Uplink, cache_directory: Path, local_files: Iterable[Path]
    ) -> None:
        self.index_digest = index_digest
        self._trap, self._uplink, self._cache_directory = trap, uplink, cache_directory
        self._index: FileIndex | None = None
        self._received: dict[str, bytes] = {}
        self._subscribed: set[str] = set()
        self._progress_s = time.monotonic()
        cache_directory.mkdir(parents=True, exist_ok=True)
        # A cached chunk is found by its content, so one that a power cut has truncated is fetched again.
        chunks = [path.read_bytes() for path in cache_directory.iterdir()]
        for path in local_files:
            with suppress(OSError):
                chunks.extend(split_content(path.read_bytes()))
        self._chunks = {compute_digest(chunk): chunk for chunk in chunks}

    def poll_files(self) -> dict[str, bytes] | None:
        """Continue the download, and return the files by name once it is complete.

        Raises:
            InputError: The files are too large, or the broker does not deliver a chunk.
        """
        while self._received:
            digest, chunk = self._received.popitem()
            (self._cache_directory / digest).write_bytes(chunk)
        if self._index is None and self.index_digest in self._chunks:
            self._index = decode_json(self._chunks[self.index_digest], FileIndex)
            if self._index.byte_count > MAX_TRANSFER_BYTES:
                raise InputError(f"its {self._index.byte_count:,} bytes exceed the limit of {MAX_TRANSFER_BYTES:,}")
        missing = (self._index.digests if self._index else {self.index_digest}) - self._chunks.keys()
        if self._index and not missing:
            return {
                name: b"".join(map(self._chunks.__getitem__, digests)) for name, digests in self._index.files.items()
            }
        if not self._uplink.is_connected:
            self._progress_s = time.monotonic()
        elif time.monotonic() - self._progress_s > _STALL_TIMEOUT_S:
            raise InputError(f"{len(missing)} chunks are missing or corrupt on the broker: deploy it again")
        for digest in islice(sorted(missing - self._subscribed), _MAX_SUBSCRIPTIONS - len(self._subscribed)):
            self._subscribed.add(digest)
            self._uplink.subscribe(build_chunk_topic(self._trap, digest), self._on_chunk)
        return None

    def close(self) -> None:
        """End the remaining subscriptions."""
        for digest in self._subscribed:
            self._uplink.unsubscribe(build_chunk_topic(self._trap, digest))

    def _on_chunk(self, topic: str, payload: bytes) -> None:
        digest = topic.rpartition("/")[2]
        with suppress(InputError):  # stays subscribed, so that a corrected chunk still arrives
            self._chunks[digest] = self._received[digest] = decompress_chunk(payload, digest)
            self._subscribed.remove(digest)
            self._uplink.unsubscribe(topic)
            self._progress_s = time.monotonic()
