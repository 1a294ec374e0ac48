"""Content-defined chunking, so that a trap downloads only the parts of a file that it does not have."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
from msgspec import Struct

from mothtrap.errors import InputError
from mothtrap.station.remote.protocol import Digest

MAX_TRANSFER_BYTES = 64_000_000

_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 8_000, 56_000
_MAX_INDEX_BYTES = 600_000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class FileIndex(Struct, frozen=True):
    """The chunks of each file of a request, in order. The index is itself transferred as a chunk."""

    byte_count: int
    files: dict[str, tuple[Digest, ...]]

    @property
    def digests(self) -> set[str]:
        """The digests of all chunks."""
        return {digest for digests in self.files.values() for digest in digests}


def compute_digest(chunk: bytes) -> str:
    """Return the SHA-256 of `chunk` in hexadecimal."""
    return hashlib.sha256(chunk).hexdigest()


def split_content(content: bytes) -> Iterator[bytes]:
    """Split `content` where the hash of 8 bytes is lowest in a window, so that an edit moves few boundaries."""
    start = 0
    while len(content) - start > _MAX_CHUNK_BYTES + 8:
        first = start + _MIN_CHUNK_BYTES
        words = np.ndarray(_MAX_CHUNK_BYTES - _MIN_CHUNK_BYTES, "<u8", content, first, (1,))
        end = first + int((~words * _HASH_MULTIPLIER).argmin())
        yield content[start:end]
        start = end
    yield content[start:]


def split_files(files: Mapping[str, bytes]) -> tuple[str, dict[str, bytes]]:
    """Return the digest of the index of `files`, and all chunks by digest, the index included."""
    chunks: dict[str, bytes] = {}
    digests_by_name = {}
    for name, content in files.items():
        file_chunks = [(compute_digest(chunk), chunk) for chunk in split_content(content)]
        chunks.update(file_chunks)
        digests_by_name[name] = tuple(digest for digest, _ in file_chunks)
    index = msgspec.json.encode(FileIndex(sum(map(len, files.values())), digests_by_name))
    return compute_digest(index), chunks | {compute_digest(index): index}


def decompress_chunk(payload: bytes, digest: str) -> bytes:
    """Return the chunk in `payload`. Raise `InputError` unless it has `digest`."""
    try:
        chunk = zlib.decompressobj().decompress(payload, _MAX_INDEX_BYTES)
    except zlib.error:
        chunk = b""
    if compute_digest(chunk) != digest:
        raise InputError("a chunk on the broker does not match its signed digest")
    return chunk
