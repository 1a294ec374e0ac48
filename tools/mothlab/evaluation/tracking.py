"""Tracking detection rate (TDR) and false alarm rate (FAR), after Bjerge et al. 2021, for both pipelines."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mothtrap.frames import Box
from mothtrap.records.visit import UNKNOWN

MIN_OVERLAP = 0.8
MAX_AREA_RATIO = 4


@dataclass(frozen=True)
class TrackingScore[TruthT, TrackT]:
    """The outcome of matching tracks to the ground truth. Adding two scores pools them."""

    matches: list[tuple[TruthT, TrackT]] = field(default_factory=list)
    missed: list[TruthT] = field(default_factory=list)
    false_tracks: list[TrackT] = field(default_factory=list)

    @property
    def tdr(self) -> float:
        """The fraction of true insects that have a matching track; 1 if there are none."""
        return len(self.matches) / (len(self.matches) + len(self.missed)) if self.missed else 1.0

    @property
    def far(self) -> float:
        """The fraction of scored tracks that match no insect."""
        return len(self.false_tracks) / (len(self.matches) + len(self.false_tracks)) if self.false_tracks else 0.0

    def __add__(self, other: "TrackingScore[TruthT, TrackT]") -> "TrackingScore[TruthT, TrackT]":
        return TrackingScore(
            self.matches + other.matches, self.missed + other.missed, self.false_tracks + other.false_tracks
        )


def score_tracks[TruthT, TrackT](
    truths: Sequence[TruthT], tracks: Sequence[TrackT], overlaps: Mapping[tuple[int, int], float]
) -> TrackingScore[TruthT, TrackT]:
    """Match `truths` to `tracks` one to one, in descending order of overlap, down to `MIN_OVERLAP`.

    `overlaps[truth_index, track_index]` is the fraction of their time in which the two coincide. Absent pairs have 0.
    """
    unmatched_truths, unmatched_tracks, matches = dict(enumerate(truths)), dict(enumerate(tracks)), []
    for (row, column), overlap in sorted(overlaps.items(), key=lambda item: -item[1]):
        if overlap >= MIN_OVERLAP and row in unmatched_truths and column in unmatched_tracks:
            matches.append((unmatched_truths.pop(row), unmatched_tracks.pop(column)))
    return TrackingScore(matches, list(unmatched_truths.values()), list(unmatched_tracks.values()))


class TrueBox(NamedTuple):
    """The ground truth for one insect in one frame."""

    frame: Hashable
    individual: Hashable
    box: Box
    taxon: str = UNKNOWN
    must_count: bool = True
    """False for a transient insect, which may be counted or not."""


class ReportedBox(NamedTuple):
    """The box of one counted track in one frame."""

    frame: Hashable
    track: str
    box: Box


class TaxonScore(NamedTuple):
    """The classification counts of one taxon, over the scored tracks."""

    correct_count: int
    predicted_count: int
    true_count: int

    @property
    def precision(self) -> float | None:
        """None if the taxon was never predicted."""
        return self.correct_count / self.predicted_count if self.predicted_count else None

    @property
    def recall(self) -> float | None:
        """None if the taxon is not in the ground truth."""
        return self.correct_count / self.true_count if self.true_count else None

    @property
    def f1(self) -> float | None:
        """None if the taxon was neither predicted nor in the ground truth."""
        total = self.predicted_count + self.true_count
        return 2 * self.correct_count / total if total else None


@dataclass(frozen=True)
class SheetScore(TrackingScore[Hashable, str]):
    """Individuals matched to track ids, with the classification scores."""

    ignored_tracks: list[str] = field(default_factory=list)
    """Unmatched tracks that mostly follow insects without `must_count`."""
    taxa: dict[str, TaxonScore] = field(default_factory=dict)

    @property
    def pooled(self) -> TaxonScore:
        """The sum over all taxa."""
        return TaxonScore(*map(sum, zip((0, 0, 0), *self.taxa.values(), strict=True)))


def is_box_match(reported: Box, true: Box) -> bool:
    """Whether the centre of `reported` lies in `true`, and their areas differ by at most `MAX_AREA_RATIO`."""
    areas = reported.width * reported.height, true.width * true.height
    return (
        true.x <= reported.x + reported.width / 2 <= true.x + true.width
        and true.y <= reported.y + reported.height / 2 <= true.y + true.height
        and max(areas) <= MAX_AREA_RATIO * min(areas)
    )


def score_boxes(
    truth: Iterable[TrueBox], reported: Iterable[ReportedBox], taxa: Mapping[str, str] | None = None
) -> SheetScore:
    """Score the boxes of counted tracks. `taxa` maps track ids to predicted taxa, for the scores by taxon."""
    truth_by_frame: defaultdict[Hashable, list[TrueBox]] = defaultdict(list)
    moth_frames: Counter[Hashable] = Counter()
    true_taxa: dict[Hashable, str] = {}
    for row in truth:
        truth_by_frame[row.frame].append(row)
        if row.must_count:
            moth_frames[row.individual] += 1
            true_taxa[row.individual] = row.taxon

    track_frames: Counter[str] = Counter()
    optional_frames: Counter[str] = Counter()
    shared_frames: Counter[tuple[Hashable, str]] = Counter()
    for frame, track, box in reported:
        matches = [row for row in truth_by_frame.get(frame, ()) if is_box_match(box, row.box)]
        track_frames[track] += 1
        optional_frames[track] += any(not row.must_count for row in matches)
        shared_frames.update((row.individual, track) for row in matches if row.must_count)

    rows = {moth: index for index, moth in enumerate(moth_frames)}
    columns = {track: index for index, track in enumerate(track_frames)}
    overlaps = {
        (rows[moth], columns[track]): frame_count / max(moth_frames[moth], track_frames[track])
        for (moth, track), frame_count in shared_frames.items()
    }
    score = score_tracks(list(rows), list(columns), overlaps)
    ignored = [track for track in score.false_tracks if 2 * optional_frames[track] > track_frames[track]]
    false_tracks = [track for track in score.false_tracks if 2 * optional_frames[track] <= track_frames[track]]
    taxon_scores = {} if taxa is None else _score_taxa(dict(score.matches), false_tracks, true_taxa, taxa)
    return SheetScore(score.matches, score.missed, false_tracks, ignored, taxon_scores)


def _score_taxa(
    matches: dict[Hashable, str], false_tracks: list[str], true_taxa: dict[Hashable, str], taxa: Mapping[str, str]
) -> dict[str, TaxonScore]:
    true_counts = Counter(true_taxa.values())
    spellings = {name.casefold(): name for name in true_counts}

    def get_taxon(track: str) -> str:
        name = taxa.get(track, UNKNOWN)
        return spellings.get(name.casefold(), name)

    predicted = Counter(map(get_taxon, [*matches.values(), *false_tracks]))
    correct = Counter(true_taxa[moth] for moth, track in matches.items() if get_taxon(track) == true_taxa[moth])
    return {
        name: TaxonScore(correct[name], predicted[name], true_counts[name]) for name in sorted(predicted | true_counts)
    }
