"""Benchmarks the sheet's kernels against the same steps in OpenCV, NumPy, SciPy and lap."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

import cv2
import lap
import numpy as np
from scipy.optimize import linear_sum_assignment

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult, compare_cpu_time
from mothlab.bench.reference_sheet import Table, compute_reference_pair_costs
from mothtrap.config import Config
from mothtrap.frames import Image
from mothtrap.kernels.appearance import measure_objects
from mothtrap.kernels.assignment import match
from mothtrap.kernels.blobs import BlobFinder
from mothtrap.kernels.pair_costs import Features, build_feature_table, compute_pair_costs
from mothtrap.kernels.templates import match_templates
from mothtrap.sheet.parameters import SheetParameters
from mothtrap.sheet.pipeline import SheetPipelineFactory
from mothtrap.simulation.night import NightPlan, SimulatedNight

CROWD_FRAME_COUNT = 8
_PARAMETERS = SheetParameters()
_GAINS, _THRESHOLD = (1.01, 1.0, 0.99), 15
_SQUARE = np.ones((3, 3), np.uint8)


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Time change detection, template matching, and costs with assignment."""
    round_count = 15 if bench.full else 3
    for width, height in ((480, 270), (960, 540)):
        yield from _benchmark_blobs(width, height, round_count)
    yield _benchmark_templates(round_count)
    random = np.random.default_rng(0)
    for insect_count, job_count in ((10, 200), (100, 20), (1000, 2)):
        steps = [_generate_step(random, insect_count) for _ in range(job_count)]
        baselines = {
            "NumPy and SciPy": partial(_call_each, partial(_assign_with, linear_sum_assignment), steps),
            "NumPy and lap": partial(_call_each, partial(_assign_with, lap.lapjv), steps),
        }
        yield compare_cpu_time(
            f"cost and assignment, {insect_count} insects",
            partial(_call_each, _assign_with_kernels, steps),
            baselines,
            min_target=2,
            round_count=round_count,
            job_count=job_count,
        )


def create_crowd_workload() -> Callable[[], None]:
    """Return a function that feeds `CROWD_FRAME_COUNT` 4K frames to a pipeline, all networks included.

    There are 50 moths, and about ten move in each frame. Call it twice: the first call includes their arrival.
    """
    frame_count = 2 * CROWD_FRAME_COUNT
    plan = NightPlan(frame_count=frame_count, moth_count=50, mean_present_count=50, walks_per_frame=0.08)
    night = SimulatedNight(replace(plan, fliers_per_frame=0, light_changes_per_frame=0))
    frames = iter([night.render_frame(index) for index in range(frame_count)])
    pipeline = SheetPipelineFactory(Config()).create_pipeline(
        trap="bench", stream="", night=plan.start.date(), frame_interval_s=plan.interval_s
    )

    def process_frames() -> None:
        for frame in islice(frames, CROWD_FRAME_COUNT):
            pipeline.update(frame)
            pipeline.classify_keyframes()
            pipeline.take_changes()

    return process_frames


def _benchmark_blobs(width: int, height: int, round_count: int) -> Iterator[BenchmarkResult]:
    night = SimulatedNight(NightPlan(width_px=width, height_px=height, light_changes_per_frame=0))
    pairs = list(pairwise(night.render_image(index) for index in range(100, 900, 50)))
    background = np.asarray(np.max([image for image, _ in pairs], axis=0), np.uint8)

    def compute_mask(image: Image, reference: Image) -> cv2.typing.MatLike:
        red, green, blue = cv2.split(cv2.min(cv2.absdiff(image, reference), cv2.absdiff(image, background)))
        _, mask = cv2.threshold(cv2.max(cv2.max(red, green), blue), _THRESHOLD, 255, cv2.THRESH_BINARY)
        return cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_OPEN, _SQUARE), cv2.MORPH_CLOSE, _SQUARE)

    def find_contours(image: Image, reference: Image) -> object:
        contours, _ = cv2.findContours(compute_mask(image, reference), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return [cv2.boundingRect(contour) for contour in contours]

    def find_components(image: Image, reference: Image) -> object:
        return cv2.connectedComponentsWithStats(compute_mask(image, reference))

    find_blobs = partial(
        BlobFinder(height, width).find_blobs, background=background, gains=_GAINS, threshold=_THRESHOLD
    )
    for name, baseline in (("connectedComponentsWithStats", find_components), ("findContours", find_contours)):
        yield compare_cpu_time(
            f"blobs, {width} x {height}",
            partial(_call_each, find_blobs, pairs),
            {f"OpenCV, {name}": partial(_call_each, baseline, pairs)},
            min_target=2,
            round_count=round_count,
            job_count=len(pairs),
        )


def _benchmark_templates(round_count: int) -> BenchmarkResult:
    """Every moth has shifted by two pixels, so each needs a search."""
    night = SimulatedNight(NightPlan(frame_count=8, moth_count=10, width_px=480, height_px=270, fliers_per_frame=0))
    image, boxes = night.render_image(0), [moth.box for moth in night.get_truth(0)]
    shifted, radius_px = np.roll(image, 2, axis=1), _PARAMETERS.search_radius_px
    templates = [measurement.template for measurement in measure_objects(image, _GAINS, boxes)]
    patches = [(shifted[box.expand(radius_px, image.shape).slices], image[box.slices], cv2.TM_SQDIFF) for box in boxes]
    return compare_cpu_time(
        f"template search, {len(boxes)} moths",
        partial(match_templates, shifted, _GAINS, templates, [(0, 0)] * len(boxes), radius_px),
        {"OpenCV, matchTemplate": partial(_call_each, cv2.matchTemplate, patches)},
        min_target=2,
        round_count=round_count,
    )


def _generate_step(random: np.random.Generator, insect_count: int) -> tuple[Table, Table]:
    """Return the feature tables before and after every insect has moved and changed slightly."""
    low = Features(0, 0, 2.5, 2, 0.2, 0, -0.1, radius=0.02, gate=_PARAMETERS.max_gate)
    high = Features(0.87, 0.49, 4, 3.5, 0.8, 0.15, 0, radius=0.02, gate=_PARAMETERS.max_gate)
    before = random.uniform(low, high, (insect_count, len(low)))
    after = random.permutation(before + random.normal(0, 0.02, before.shape) * np.subtract(high, low))
    return build_feature_table(before.tolist()), build_feature_table(after.tolist())


def _assign_with_kernels(tracks: Table, detections: Table) -> object:
    return match(compute_pair_costs(tracks, detections, _PARAMETERS.weights), _PARAMETERS.max_cost)


def _assign_with(solve: Callable[[Table], object], tracks: Table, detections: Table) -> object:
    costs = compute_reference_pair_costs(tracks, detections, _PARAMETERS.weights)
    return solve(np.minimum(costs, _PARAMETERS.max_cost))


def _call_each(function: Callable[..., object], argument_lists: Iterable[tuple[object, ...]]) -> None:
    for arguments in argument_lists:
        function(*arguments)
