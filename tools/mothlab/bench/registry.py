"""The benchmark areas. Each is a module of this package that defines `run_benchmarks(context)`."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult, BenchmarkUnavailableError

MODULE_BY_AREA = {
    "archives": "batch",
    "assignment": "assignment",
    "commands": "commands",
    "ecology": "ecology",
    "events": "events",
    "fleet": "fleet",
    "fleet_pages": "fleet_pages",
    "flights": "flights",
    "labelling": "labelling",
    "moths": "moths",
    "naming": "flight_classification",
    "real_nights": "real_nights",
    "segments": "segments",
    "sheet": "sheet",
    "sheet_scores": "sheet_scores",
    "station": "station",
}


def run_area(area: str, full: bool, data: Path | None) -> Iterator[BenchmarkResult]:
    """Yield the results of `area`. Missing data or libraries end it with a "not measured" row."""
    with TemporaryDirectory(prefix="mothlab-bench-") as temp_directory:
        try:
            module = import_module(f"{__package__}.{MODULE_BY_AREA[area]}")
            yield from module.run_benchmarks(BenchmarkContext(full, Path(temp_directory), data))
        except BenchmarkUnavailableError as reason:
            yield BenchmarkResult("not measured", note=str(reason))
        except ModuleNotFoundError as error:
            yield BenchmarkResult("not measured", note=f"needs {error.name}, from the `bench` or `import` extra")
