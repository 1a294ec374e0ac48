"""`mothtrap process` on real frames, against JPEG decoding alone and against the method of the AMI pipeline."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from mothlab.bench.harness import (
    MOTHTRAP,
    BenchmarkContext,
    BenchmarkResult,
    measure_child_process,
    measure_cpu_seconds,
)
from mothtrap.io.csv_tables import read_csv
from mothtrap.io.images import IMAGE_SUFFIXES, read_image

_TIME_ZONE_BY_DATA_SET = {
    "lepmon-20250703": "Europe/Berlin",
    "mcc-20190901": "Europe/Copenhagen",
    "hubbard-brook": "America/New_York",
    "ami-singles": "America/New_York",
}
_CROP_SIDE_PX = 128


def run_benchmarks(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the CPU time of the whole command, start-up included. The AMI baseline runs only with `--full`."""
    for name, zone in _TIME_ZONE_BY_DATA_SET.items():
        directory = context.get_data_path(f"frames/{name}")
        paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
        output_directory = context.temp_directory / name
        options = "--timezone", zone, "--jobs", "1", "--boxes"
        usage = measure_child_process(MOTHTRAP, "process", directory, "--out", output_directory, *options)
        (decode_s,) = measure_cpu_seconds(partial(_decode_frames, paths), round_count=1)
        label, note = f"{name}, {len(paths)} frames", f"{usage.peak_mb:.0f} MB"
        yield BenchmarkResult(label, usage.cpu_s, "s", decode_s, "full decode", note=note, baseline_is_lower_bound=True)
        if context.full:
            box_count = sum(1 for _ in read_csv(output_directory / "boxes.csv", ["track_id"]))
            run_baseline = _create_ami_baseline(round(box_count / len(paths)))
            run_baseline(paths[0])
            start_s = time.process_time()
            for path in paths:
                run_baseline(path)
            baseline_s = time.process_time() - start_s
            yield BenchmarkResult(
                label, usage.cpu_s, "s", baseline_s, "Faster R-CNN and ResNet-50", note=f"{box_count} boxes"
            )


def _decode_frames(paths: list[Path]) -> None:
    for path in paths:
        read_image(path)


def _create_ami_baseline(boxes_per_frame: int) -> Callable[[Path], None]:
    """Return the faster of AMI's set-ups, with untrained weights: a detector on the frame, a classifier on each box."""
    import torch
    from torchvision import models

    torch.set_num_threads(1)
    detector = models.detection.fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None, num_classes=2).eval()
    classifier = models.resnet50(num_classes=2500).eval()
    crops = torch.rand(max(boxes_per_frame, 1), 3, _CROP_SIDE_PX, _CROP_SIDE_PX)

    def process_frame(path: Path) -> None:
        with torch.inference_mode():
            detector([torch.from_numpy(read_image(path)).permute(2, 0, 1) / 255])
            classifier(crops)

    return process_frame
