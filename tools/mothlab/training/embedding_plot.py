"""Plots t-SNE positions and their labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mothlab.training.label_propagation import UNLABELLED
from mothtrap.inference.heads import Floats
from mothtrap.io.atomic_write import write_atomically

# Saturated colours first. Grey is reserved for unlabelled items.
_COLOURS = [colormaps["tab20"](index) for start in (0, 1) for index in range(start, 20, 2) if index not in (14, 15)]


def plot_embeddings(
    positions: Floats, indices: NDArray[np.int64], is_seed: NDArray[np.bool_], names: Sequence[str], path: Path
) -> None:
    """Write a scatter plot to `path`. Classes are annotated, since they may outnumber the colours."""
    figure = Figure((9, 9), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], title="Ringed: labelled by you. Grey: left without a label.")
    (x, y), is_grey = positions.T, indices == UNLABELLED
    area = float(np.clip(12_000 / len(positions), 3, 40))
    axes.scatter(x[is_grey], y[is_grey], s=area, color="0.75", linewidths=0)
    for index, name in enumerate(names):
        colour, is_member = _COLOURS[index % len(_COLOURS)], indices == index
        axes.scatter(x[is_member], y[is_member], s=area, color=colour, linewidths=0)
        is_ringed = is_member & is_seed
        axes.scatter(x[is_ringed], y[is_ringed], s=area + 30, color=colour, edgecolors="black", zorder=2)
        text = axes.annotate(name, tuple(np.median(positions[is_member], axis=0)), (0, 18), textcoords="offset points")
        text.set(ha="center", size=9, parse_math=False, bbox={"facecolor": "white", "edgecolor": colour, "alpha": 0.8})
    with write_atomically(path) as temp_path:
        figure.savefig(temp_path, dpi=110)
