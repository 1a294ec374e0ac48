"""Merge the sequences of one run that are copies of the same footage."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.fingerprints import FootageMatch, match_footage
from mothtrap.batch.sequences import FrameSequence

MAX_CANDIDATES = 8
# An image that more sequences than this share, such as a black frame, does not identify any of them.
MAX_SEQUENCES_PER_IMAGE = 32


def merge_copies(sequences: list[FrameSequence], diagnostics: Diagnostics) -> list[FrameSequence]:
    """Return `sequences` with each copy merged into its original, which is the longest, then the shortest in path.

    The other nights of a copied camera take the original's camera path.
    """
    if len(sequences) < 2:
        return sequences
    distinct = [np.unique(sequence.identities["fingerprint"]) for sequence in sequences]
    fingerprints, counts = np.unique(np.concatenate(distinct), return_counts=True)
    repeated = set(fingerprints[counts > 1].tolist())
    kept: dict[int, FrameSequence] = {}
    owners: defaultdict[int, list[int]] = defaultdict(list)
    original_paths = {}
    for index in sorted(range(len(sequences)), key=lambda i: (-len(sequences[i]), len(str(sequences[i][0].path)))):
        sequence, shared = sequences[index], repeated.intersection(distinct[index].tolist())
        postings = (owners[key] for key in shared if len(owners[key]) <= MAX_SEQUENCES_PER_IMAGE)
        for candidate, _ in Counter(owner for posting in postings for owner in posting).most_common(MAX_CANDIDATES):
            if match := _match_copy(sequence, kept[candidate], diagnostics):
                kept[candidate] = _add_missing_files(kept[candidate], sequence, match)
                original_paths[sequence.camera_path] = kept[candidate].camera_path
                break
        else:
            kept[index] = sequence
            for key in shared:
                owners[key].append(index)
    originals = set(original_paths.values())
    return [
        sequence
        if sequence.camera_path in originals
        else replace(sequence, camera_path=original_paths.get(sequence.camera_path, sequence.camera_path))
        for _, sequence in sorted(kept.items())
    ]


def _match_copy(sequence: FrameSequence, original: FrameSequence, diagnostics: Diagnostics) -> FootageMatch | None:
    match = match_footage(sequence.identities, original.identities)
    if match is None or (match.is_weak and sequence.camera_path != original.camera_path):
        return None
    directories = f"{original.directories[0].path} and {sequence.directories[0].path}"
    if match.is_redated and sequence.is_dated and original.is_dated:
        diagnostics.warn(
            f"{directories} hold identical files, dated to the nights of {original.night} and {sequence.night}. "
            "Both nights are counted; remove the one whose dates are wrong."
        )
        return None
    diagnostics.warn(f"{directories} hold identical files. They are counted once.")
    return match


def _add_missing_files(original: FrameSequence, copy: FrameSequence, match: FootageMatch) -> FrameSequence:
    missing = copy.select_files(~np.isin(copy.identities["fingerprint"], original.identities["fingerprint"]))
    missing.identities["utc_s"] += match.shift_s
    return original.merge(missing) if len(missing) else original
