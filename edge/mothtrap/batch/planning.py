"""Decide each sequence's trap, and which stored sequences it replaces."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.fingerprints import format_fingerprint, hash_to_integer, match_footage
from mothtrap.batch.run_index import RunIndex, SequenceSource
from mothtrap.batch.run_index_v1 import convert_v1_index, get_v1_camera_key, match_v1_sources
from mothtrap.batch.sequences import FrameSequence
from mothtrap.records.mqtt_codec import make_trap_id
from mothtrap.store import Store

type CameraPath = tuple[str, ...]

_MAX_BASE_ID_LENGTH = 56


class Replacement(NamedTuple):
    """A stored sequence of the same footage."""

    source: SequenceSource
    shift_s: float
    """The change in its UTC times, such as from another time zone."""
    is_partial: bool = False
    """Only some of its directories were given again, so its visits outside the new time span remain."""


@dataclass
class SequencePlan:
    """What to do with one sequence."""

    sequence: FrameSequence
    source_id: str
    replacements: list[Replacement] = field(default_factory=list)
    trap: str = ""
    is_trap_given: bool = False

    @property
    def camera(self) -> str:
        """The camera path as text."""
        return os.fsencode("/".join(self.sequence.camera_path)).decode(errors="backslashreplace")

    @property
    def complete_directory_count(self) -> int:
        """The number of directories that were given whole."""
        return sum(directory.is_complete for directory in self.sequence.directories)


def plan_sequences(
    sequences: list[FrameSequence], store: Store, given_trap: str | None, diagnostics: Diagnostics
) -> list[list[SequencePlan]]:
    """Return the plans of each camera, in time order. `given_trap` is the id that the user gave, if any."""
    planner = _Planner(store, diagnostics)
    cameras: defaultdict[CameraPath, list[SequencePlan]] = defaultdict(list)
    for sequence in _separate_overlaps(sequences, diagnostics):
        cameras[sequence.camera_path].append(planner.create_plan(sequence))
    if given_trap and len(cameras) > 1:
        diagnostics.warn(
            f"{len(cameras)} cameras were found. They are tracked separately, but all as trap {given_trap}."
        )
    if given_trap:
        for plan in (plan for plans in cameras.values() for plan in plans):
            plan.trap, plan.is_trap_given = given_trap, True
    else:
        planner.assign_traps(cameras)
    for plans in cameras.values():
        for plan in plans:
            planner.warn_about_other_footage(plan)
    return list(cameras.values())


def _separate_overlaps(sequences: list[FrameSequence], diagnostics: Diagnostics) -> Iterator[FrameSequence]:
    """Give a camera path of its own to a sequence that overlaps another in time: one camera cannot have taken both."""
    end_times: defaultdict[tuple[CameraPath, date, bool], list[float]] = defaultdict(list)
    for sequence in sorted(sequences, key=lambda sequence: (sequence.camera_path, sequence.start_s)):
        lanes = end_times[sequence.camera_path, sequence.night, sequence.is_video]
        lane = next((index for index, end_s in enumerate(lanes) if end_s < sequence.start_s), len(lanes))
        lanes[lane : lane + 1] = [sequence.end_s]
        if lane:
            diagnostics.warn(
                f"{sequence.directories[0].path} overlaps in time with different files from the same path, so it is "
                "treated as another camera."
            )
            *parents, name = sequence.camera_path or ("trap",)
            sequence = replace(sequence, camera_path=(*parents, f"{name}-{lane + 1}"))
        yield sequence


class _Planner:
    def __init__(self, store: Store, diagnostics: Diagnostics) -> None:
        self._has_v1_sources = convert_v1_index(store)
        self._index = RunIndex(store)
        self._diagnostics = diagnostics
        self._stored_traps = self._index.list_traps()
        self._owners: dict[str, SequencePlan] = {}  # by the id of each source that this run writes or replaces

    def create_plan(self, sequence: FrameSequence) -> SequencePlan:
        content = sequence.identities[["fingerprint", "clock_s"]].tolist()
        plan = SequencePlan(sequence, format_fingerprint(hash_to_integer(repr(content).encode())))
        for source, shift_s in self._match_stored(plan) if self._stored_traps else ():
            if owner := self._owners.get(source.id):  # the stored sequence now spans two nights
                owner.replacements = [replacement._replace(is_partial=False) for replacement in owner.replacements]
                plan.trap, plan.is_trap_given = source.trap, source.is_trap_given
            else:
                is_partial = plan.complete_directory_count < source.complete_directory_count
                plan.replacements.append(Replacement(source, shift_s, is_partial))
                self._owners[source.id] = plan
        if plan.replacements:
            source = max((replacement.source for replacement in plan.replacements), key=lambda s: s.frame_count)
            plan.source_id, plan.trap, plan.is_trap_given = source.id, source.trap, source.is_trap_given
        else:
            while plan.source_id in self._owners or self._index.get_source(plan.source_id):
                plan.source_id = format_fingerprint(hash_to_integer(f"{plan.source_id}{plan.camera}".encode()))
            self._owners[plan.source_id] = plan
        return plan

    def assign_traps(self, cameras: dict[CameraPath, list[SequencePlan]]) -> None:
        """New footage joins the trap of its camera's other footage, in this run or an earlier one, or gets a new id."""
        suffix_counts = Counter(path[-length:] for path in cameras for length in range(1, len(path) + 1))
        used_ids = set(self._stored_traps)
        for path, plans in cameras.items():
            if not (new_plans := [plan for plan in plans if not plan.trap]):
                continue
            known = [(plan.trap, plan.is_trap_given) for plan in plans if plan.trap] or self._list_path_traps(plans[0])
            trap, is_given = next((item for item in known if self._is_available(item[0], new_plans)), ("", False))
            if not trap:
                trap = self._create_trap_id(path, suffix_counts, used_ids, is_path_reused=bool(known))
            for plan in new_plans:
                plan.trap, plan.is_trap_given = trap, is_given

    def warn_about_other_footage(self, plan: SequencePlan) -> None:
        if self._stored_traps and self._list_retained_sources(plan.trap, plan):
            self._diagnostics.warn(
                f"{plan.trap}, night of {plan.sequence.night}: other files of this night were processed earlier, and "
                "are tracked separately. An insect that appears in both counts twice; if they are from one camera, "
                "process them together."
            )

    def _match_stored(self, plan: SequencePlan) -> list[tuple[SequenceSource, float]]:
        sequence, matches = plan.sequence, []
        candidates = self._index.find_candidates(sequence.identities["fingerprint"])
        candidates += self._index.list_camera_sources(plan.camera, sequence.night)
        candidates += filter(None, [self._index.get_source(plan.source_id)])
        for source in {source.id: source for source in candidates if not source.is_from_v1}.values():
            match = match_footage(self._index.load_identities(source.id), sequence.identities)
            if match and match.is_weak:
                is_same = source.camera == plan.camera or not (
                    self._exists_elsewhere(source, plan) or source.id in self._owners
                )
            elif match and match.is_redated and source.is_dated and sequence.is_dated:
                is_same = not self._exists_elsewhere(source, plan)
            else:
                is_same = True
            if match and is_same:
                matches.append((source, match.shift_s))
        return matches + (match_v1_sources(self._index, sequence) if self._has_v1_sources else [])

    def _exists_elsewhere(self, source: SequenceSource, plan: SequencePlan) -> bool:
        path = Path(os.fsdecode(source.first_path))
        return path.exists() and all(file.name != path.name or file.path != path for file in plan.sequence)

    def _list_path_traps(self, plan: SequencePlan) -> list[tuple[str, bool]]:
        """Return the traps that earlier runs named after this camera path."""
        keys = (plan.camera, get_v1_camera_key("/".join(plan.sequence.camera_path)))
        sources = (source for key in keys for source in self._index.list_camera_sources(key))
        return list(dict.fromkeys((source.trap, False) for source in sources if not source.is_trap_given))

    def _list_retained_sources(self, trap: str, plan: SequencePlan) -> list[SequenceSource]:
        sources = self._index.list_night_sources(trap, plan.sequence.night)
        return [source for source in sources if source.id not in self._owners]

    def _is_available(self, trap: str, plans: list[SequencePlan]) -> bool:
        """Return False if `trap` has different footage of the same time."""
        return not any(
            source.start.timestamp() <= plan.sequence.end_s and plan.sequence.start_s <= source.end.timestamp()
            for plan in plans
            for source in self._list_retained_sources(trap, plan)
        )

    def _create_trap_id(
        self, path: CameraPath, suffix_counts: Counter[CameraPath], used_ids: set[str], *, is_path_reused: bool
    ) -> str:
        """Use the shortest suffix of `path` that no other camera has, or else a number."""
        suffixes = [path[-length:] for length in range(1, len(path) + 1) if suffix_counts[path[-length:]] == 1]
        names = [make_trap_id("-".join(suffix)) for suffix in suffixes or [path[-1:]]]
        numbered = (f"{names[0][:_MAX_BASE_ID_LENGTH]}-{number}" for number in count(2))
        trap = next((name for name in names[: 1 if is_path_reused else 2] if name not in used_ids), None)
        trap = trap or next(name for name in numbered if name not in used_ids)
        used_ids.add(trap)
        if names[0] in self._stored_traps:
            self._diagnostics.warn(
                f"The trap {names[0]} already has different footage, from another path or of the same time, so "
                f"/{'/'.join(path)} is counted as trap {trap}. If they are one trap, run again with --trap {names[0]}."
            )
        return trap
