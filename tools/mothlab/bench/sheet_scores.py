"""Scores `mothtrap process` on real frames and simulated nights with known ground truth."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import simplejpeg

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult
from mothlab.bench.real_sprites import load_real_sheet, load_real_sprites
from mothlab.datasets.box_annotations import LabelledFrame, read_labelled_frames
from mothlab.evaluation.detection import FrameMatch, count_matches, match_detections
from mothlab.evaluation.tracking import ReportedBox, SheetScore, TrackingScore, TrueBox, score_boxes
from mothlab.evaluation.tracking_files import read_reported_boxes, read_truth
from mothtrap.batch.process import ProcessOptions, ProcessSummary, process_inputs
from mothtrap.config import Config
from mothtrap.config.model import ModelSettings
from mothtrap.config.station import TrapSettings
from mothtrap.io.images import ImageFile, read_image
from mothtrap.simulation.night import NightPlan, SimulatedNight

MCC_VARIANTS = ("plain", "mirrored", "reversed", "darkened")
_PLAIN = NightPlan(frame_count=900, moth_count=60, width_px=1920, height_px=1080)
NIGHT_KINDS = {
    "plain": _PLAIN,
    "wind": replace(_PLAIN, jitter=8 / 3840),
    "camera shifts": replace(_PLAIN, camera_shift_count=4),
    "lively": replace(_PLAIN, pose_changes_per_frame=0.03),
}
UNRELATED_FRAMES = ("ami-singles/01-20231110214539-snapshot.jpg", "ami-singles/01-20231111032659-snapshot.jpg")
# The tracker's parameters were chosen on seeds below this.
_FIRST_TEST_SEED = 1000


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield F1 on single frames, false visits and links, and TDR and FAR on sequences."""
    frames = bench.get_data_path("frames")
    matches = defaultdict(list)
    for frame in read_labelled_frames(frames / "boxes.csv"):
        matches[frame.name.partition("/")[0]].append(match_single_frame(frame))
    for name, frame_matches in matches.items():
        counts = count_matches(frame_matches)
        yield BenchmarkResult(f"{name}: F1", counts.f1, "", note=f"{counts}; the shipped detector trained on these")
    empty_count = len({box.track for box in process_frames(frames / "mothbox-empty")})
    yield BenchmarkResult("mothbox-empty: visits", empty_count, "", max_target=0)
    for interval_s in (20480, 120):
        link_count = count_links([frames / name for name in UNRELATED_FRAMES], interval_s)
        yield BenchmarkResult(f"unrelated frames {interval_s} s apart: links", link_count, "", max_target=3)
    for variant in MCC_VARIANTS:
        yield from _report_rates(f"mcc-20190901, {variant}", score_mcc(frames, variant), 0)
    seeds = range(_FIRST_TEST_SEED, _FIRST_TEST_SEED + (4 if bench.full else 1))
    materials = {seed: (load_real_sprites(frames.parent, seed), load_real_sheet(frames.parent, seed)) for seed in seeds}
    for kind, plan in NIGHT_KINDS.items():
        nights = (SimulatedNight(replace(plan, seed=seed), *material) for seed, material in materials.items())
        score: TrackingScore[Any, str] = sum(map(score_night, nights), TrackingScore())
        yield from _report_rates(f"simulated nights, {kind}", score, 0.03 if kind == "plain" else 0.05)


def _report_rates(name: str, score: TrackingScore[Any, str], max_error: float) -> Iterator[BenchmarkResult]:
    note = f"{len(score.matches)} of {len(score.matches) + len(score.missed)}"
    yield BenchmarkResult(f"{name}: TDR", score.tdr, "", min_target=1 - max_error, note=note)
    yield BenchmarkResult(f"{name}: FAR", score.far, "", max_target=max_error, note=f"{len(score.false_tracks)} false")


def process_frames(directory: Path, detector: Path | None = None) -> list[ReportedBox]:
    """Run `process` on `directory`, with the `detector` bundle or the shipped one. Return the counted boxes."""
    config = Config(trap=TrapSettings(timezone=ZoneInfo("UTC")), model=ModelSettings(detector_bundle=detector))
    with TemporaryDirectory() as output_directory:
        process_inputs([directory], Path(output_directory), config, ProcessOptions(boxes=True), ProcessSummary())
        return read_reported_boxes(Path(output_directory, "boxes.csv"))


def process_sequence(paths: Sequence[Path], interval_s: float, detector: Path | None = None) -> list[ReportedBox]:
    """Like `process_frames`, on copies of `paths` that are named `interval_s` apart and have no EXIF time."""
    with TemporaryDirectory() as directory:
        for index, path in enumerate(paths):
            jpeg = simplejpeg.encode_jpeg(read_image(path), 98)
            Path(directory, _format_file_name(index * interval_s)).write_bytes(jpeg)
        return process_frames(Path(directory), detector)


def match_single_frame(frame: LabelledFrame, detector: Path | None = None) -> FrameMatch:
    """Process `frame` alone, and match the counted boxes with its labels."""
    boxes = [reported.box.corners for reported in process_sequence([frame.path], 0, detector)]
    detections = np.array(boxes, np.float32).reshape(-1, 4)
    return match_detections(detections, frame.boxes, frame.ignored_boxes, ImageFile(frame.path).size[0])


def count_links(paths: Sequence[Path], interval_s: float) -> int:
    """Return how many visits span more than one of `paths`, when those are `interval_s` apart."""
    return sum(count > 1 for count in Counter(box.track for box in process_sequence(paths, interval_s)).values())


def score_night(night: SimulatedNight) -> SheetScore:
    """Save `night` as JPEG files, process them, and score the tracks."""
    truth = []
    with TemporaryDirectory() as directory:
        for index, path in enumerate(night.save_photos(Path(directory))):
            truth += [TrueBox((path.name, 0), *moth) for moth in night.get_truth(index)]
        return score_boxes(truth, process_frames(Path(directory)))


def score_mcc(frames_directory: Path, variant: str) -> SheetScore:
    """Score the real frames of Bjerge et al. 2021, in one of `MCC_VARIANTS`."""
    paths = sorted((frames_directory / "mcc-20190901").glob("*.jpg"), reverse=variant == "reversed")
    names: dict[Hashable, str] = {(path.name, 0): _format_file_name(2 * index) for index, path in enumerate(paths)}
    truth = [row._replace(frame=(names[row.frame], 0)) for row in read_truth(frames_directory / "mcc-20190901.csv")]
    if variant == "mirrored":
        truth = [row._replace(box=row.box._replace(x=3840 - row.box.x - row.box.width)) for row in truth]
    with TemporaryDirectory() as directory:
        for path, name in zip(paths, names.values(), strict=True):
            if variant in ("mirrored", "darkened"):
                image = read_image(path)[:, ::-1].copy() if variant == "mirrored" else read_image(path) // 2
                Path(directory, name).write_bytes(simplejpeg.encode_jpeg(image, 92, colorsubsampling="420"))
            else:
                shutil.copyfile(path, Path(directory, name))
        return score_boxes(truth, process_frames(Path(directory)))


def _format_file_name(elapsed_s: float) -> str:
    return f"01-{NightPlan.start + timedelta(seconds=elapsed_s):%Y%m%d%H%M%S}-00.jpg"
