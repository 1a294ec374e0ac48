"""The speed of the shipped classifiers, and their accuracy on real crops that they were not trained on."""

from collections.abc import Iterator
from pathlib import Path

from mothlab.bench.harness import (
    MOTHTRAP,
    BenchmarkContext,
    BenchmarkResult,
    measure_child_process,
    measure_cpu_seconds,
)
from mothlab.evaluation.classification import compute_order_metrics
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.taxonomy import MOTH_ORDER
from mothtrap.io.csv_tables import read_csv
from mothtrap.io.images import read_image

_TIMED_CROP_COUNT = 40
# The files in crops/mothbox are named by what they show.
_ORDERS_BY_FILE_PREFIX = {
    "moth": MOTH_ORDER,
    "beetle": "Coleoptera",
    "ant": "Hymenoptera",
    "bee.": "Hymenoptera",
    "cicada": "Hemiptera",
    "cricket": "Orthoptera",
}


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yield the moth classifier results."""
    yield BenchmarkResult("load and verify both bundles", measure_cpu_seconds(MothClassifier)[0])
    classifier, crops = MothClassifier(), bench.get_data_path("crops")
    usage = measure_child_process(MOTHTRAP, "classify", crops / "mothbox" / "moth.jpg")
    yield BenchmarkResult("mothtrap classify, one crop", usage.cpu_s, note=f"{usage.peak_mb:.0f} MB at the peak")
    held_out = read_bundle(get_shipped_bundle_path("orders")).manifest.held_out
    assert held_out
    rows = read_csv(crops / "mothbox-panama" / "labels.csv", ["file", "order", "group"])
    night = {
        row.path.with_name(row.get_text("file")): row.get_text("order")
        for row in rows
        if row.get_text("group") in held_out.test
    }
    sites = dict.fromkeys(sorted(crops.glob("ami/*/*.jpg")), MOTH_ORDER) | {
        path: order for prefix, order in _ORDERS_BY_FILE_PREFIX.items() for path in crops.glob(f"mothbox/{prefix}*")
    }
    for title, orders in {"held-out night": night, "other sites": sites}.items():
        yield from _score_orders(title, classifier, orders)
    holes = [classifier.classify(read_image(path)).is_non_insect for path in crops.glob("mothbox/hole*")]
    yield BenchmarkResult("other sites: holes classified as non-insects", sum(holes), f"of {len(holes)}")


def _score_orders(title: str, classifier: MothClassifier, orders: dict[Path, str]) -> Iterator[BenchmarkResult]:
    images = [read_image(path) for path in orders]
    timed = images[:: len(images) // _TIMED_CROP_COUNT + 1]
    (cpu_s,) = measure_cpu_seconds(lambda: [classifier.classify(image) for image in timed], round_count=1)
    yield BenchmarkResult(f"{title}: classify one crop", cpu_s / len(timed))
    pairs = [(order, classifier.classify(image).order) for order, image in zip(orders.values(), images, strict=True)]
    for name, proportion in compute_order_metrics(pairs).items():
        yield BenchmarkResult(f"{title}: {name}", 100 * proportion.value, "%", note=str(proportion))
