"""Benchmarks `assign` against SciPy, through the public function."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from mothlab.bench.harness import BenchmarkContext, BenchmarkResult, compare_cpu_time
from mothtrap.kernels import assign

Matrix = NDArray[np.float64]


def run_benchmarks(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Time `assign` on two cost distributions at three sizes."""
    rng = np.random.default_rng(0)
    for kind, generate in (
        ("uniform costs", _generate_uniform_costs),
        ("distances after a step", _generate_distance_costs),
    ):
        for size, count in ((10, 500), (100, 20), (1000, 3 if bench.full else 1)):
            matrices = [generate(rng, size) for _ in range(count)]  # distinct, to defeat branch prediction
            yield compare_cpu_time(
                f"assign, {size} x {size}, {kind}",
                partial(_solve_each, assign, matrices),
                {"SciPy": partial(_solve_each, linear_sum_assignment, matrices)},
                min_target=1.5,
                round_count=15 if bench.full else 3,
                job_count=count,
            )


def _generate_uniform_costs(rng: np.random.Generator, size: int) -> Matrix:
    return rng.random((size, size))


def _generate_distance_costs(rng: np.random.Generator, size: int) -> Matrix:
    before = rng.random((size, 2))
    after = rng.permutation(before + rng.normal(0, 0.01, before.shape))
    return np.asarray(np.linalg.norm(before[:, None] - after, axis=2))


def _solve_each(solve: Callable[[Matrix], object], matrices: list[Matrix]) -> None:
    for matrix in matrices:
        solve(matrix)
