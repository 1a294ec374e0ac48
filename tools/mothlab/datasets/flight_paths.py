"""Simulated insects on measured 3D flight paths."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

from mothtrap.errors import InputError
from mothtrap.kernels.signals import Array
from mothtrap.simulation.flights import PATH_STEP_S, Flier
from mothtrap.simulation.insects import sample_insect

_COLUMNS = "object", "time", "XSplined", "YSplined", "ZSplined"
_MAX_GAP_S = 0.1
_MIN_DURATION_S = 3.0


def read_paths(table: Path, *, is_held_out: bool) -> list[Array]:
    """Return continuous runs of (time in s, x, y, z in m; z is up) from a semicolon-separated Moustic export.

    Every third object is held out for tests. Raise `InputError` if the file is invalid or no selected run lasts 3 s.
    """
    try:
        columns = np.genfromtxt(table, delimiter=";", names=True, encoding="utf-8-sig", ndmin=1)
        rows = np.column_stack([columns[name] for name in _COLUMNS])
    except (OSError, ValueError, IndexError) as error:
        raise InputError(f"{table} must have the columns {';'.join(_COLUMNS)}: {error}") from error
    rows, runs = rows[np.isfinite(rows).all(axis=1)], []
    for index, object_id in enumerate(np.unique(rows[:, 0])):
        if (index % 3 == 2) == is_held_out:
            path = rows[rows[:, 0] == object_id, 1:]
            steps_s = np.diff(path[:, 0])
            runs += np.split(path, np.flatnonzero((steps_s <= 0) | (steps_s > _MAX_GAP_S)) + 1)
    if not (runs := [run for run in runs if np.ptp(run[:, 0]) >= _MIN_DURATION_S]):
        raise InputError(f"{table} has no path that lasts {_MIN_DURATION_S:g} s without a gap")
    return runs


def sample_path_flier(paths: list[Array], rng: Generator, depth_m: float, group: str = "mosquito") -> Flier:
    """Return an insect on a random 3 s of `paths`, seen from the side or below, near the axis at `depth_m`."""
    lengths = np.array([len(path) for path in paths])
    path = paths[rng.choice(len(paths), p=lengths / lengths.sum())]
    t_s = rng.uniform(path[0, 0], path[-1, 0] - _MIN_DURATION_S) + np.arange(0, _MIN_DURATION_S, PATH_STEP_S)
    x, y, z = 1000 * CubicSpline(path[:, 0], path[:, 1:])(t_s).T
    tilt = rng.uniform(0, np.pi / 2)
    up, ahead = np.array([0, -np.cos(tilt), np.sin(tilt)]), np.array([0, np.sin(tilt), np.cos(tilt)])
    path_mm = np.outer(x + 1e-3 * t_s, [1, 0, 0]) + np.outer(y, ahead) + np.outer(z, up)  # the drift defines a heading
    path_mm += np.array([0, 0, 1000 * depth_m]) + rng.normal(0, 50, 3) - path_mm.mean(axis=0)
    return Flier(sample_insect(group, rng), 0.0, path_mm, tuple(up))
