"""Candidate names and similarity groups for stored crops."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mothtrap.inference.moth_classifier import CropDescription, MothClassifier
from mothtrap.inference.region import Location
from mothtrap.io.images import UnreadableImageError, read_image

UNGROUPED = -1
"""The group of a crop that resembles no other."""

_CACHE_SIZE = 10_000
# In samples of 70 moth photos of 8 species, groups were at least 98% pure up to a distance of 0.6.
_MAX_GROUP_DISTANCE = 0.55


class CropAnalyser:
    """Runs the classifier on crop files, and caches the results. Safe to use from several threads."""

    def __init__(self, bundle: Path | None, species_list: Path | None) -> None:
        self._get_classifier = lru_cache(4)(lambda location: MothClassifier(bundle, species_list, location))
        self._cache: OrderedDict[tuple[Path, int, Location], CropDescription] = OrderedDict()
        self._lock = threading.Lock()
        if bundle:
            self._get_classifier(Location())  # reject an invalid bundle at start-up

    def describe(self, path: Path, location: Location) -> CropDescription | None:
        """Return the candidates and embedding of the crop at `path`, or None if it is missing or unreadable."""
        try:
            key = (path, path.stat().st_mtime_ns, location)
            with self._lock:
                if key not in self._cache:
                    self._cache[key] = self._get_classifier(location).describe_crop(read_image(path))
                    if len(self._cache) > _CACHE_SIZE:
                        self._cache.popitem(last=False)
                self._cache.move_to_end(key)
                return self._cache[key]
        except (FileNotFoundError, UnreadableImageError):
            return None

    def embed_until_timeout(self, paths: Sequence[Path], timeout_s: float) -> list[NDArray[np.float32] | None]:
        """Return the embeddings of the first of `paths`. A repeated call gets further, through the cache."""
        deadline_s = time.monotonic() + timeout_s
        embeddings = []
        for path in paths:
            description = self.describe(path, Location())
            embeddings.append(description.embedding if description else None)
            if time.monotonic() > deadline_s:
                break
        return embeddings


def group_by_similarity(embeddings: Sequence[NDArray[np.float32] | None]) -> list[tuple[int, int]]:
    """Return (index, group) for each embedding, in display order.

    Groups come from average-linkage clustering on cosine distance. The largest is first, and `UNGROUPED` is last.
    Within each, similar crops are adjacent.
    """
    from scipy.cluster import hierarchy

    valid = {index: embedding for index, embedding in enumerate(embeddings) if embedding is not None}
    if len(valid) < 2:
        return [(index, UNGROUPED) for index in range(len(embeddings))]
    indices = list(valid)
    linkage = hierarchy.linkage(np.stack(list(valid.values())), "average", "cosine")
    labels = hierarchy.fcluster(linkage, _MAX_GROUP_DISTANCE, "distance")
    sizes = np.bincount(labels)[labels]
    groups = np.where(sizes > 1, labels, UNGROUPED)
    leaves = sorted(hierarchy.leaves_list(linkage), key=lambda leaf: (-sizes[leaf], groups[leaf]))
    missing = [(index, UNGROUPED) for index in range(len(embeddings)) if index not in valid]
    return [(indices[leaf], int(groups[leaf])) for leaf in leaves] + missing
