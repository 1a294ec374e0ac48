"""Plots of segments, for manual labelling."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mothlab.datasets.examples import Example
from mothlab.training.flight_task import FlightTask
from mothtrap.inference.point_clouds import MAX_RADIUS
from mothtrap.io.atomic_write import write_atomically

_COLUMN_COUNT = 8
_UNITS = ("Hz", "m/s", "mm")


def plot_segments(examples: Sequence[Example], path: Path) -> None:
    """Plot each stabilised segment, coloured by polarity and titled with its spreadsheet row, to `path`."""
    task, row_count = FlightTask({"least_events": 1}), -(-len(examples) // _COLUMN_COUNT)
    figure = Figure((2 * _COLUMN_COUNT, 2.2 * row_count))
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.2 / row_count, 0.05, 0.25)
    for index, example in enumerate(examples):
        cloud, measurements = task.prepare_cloud(example)
        measured = [f"{value:.3g} {unit}" for value, unit in zip(measurements, _UNITS, strict=True) if value]
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, index + 1, aspect="equal", xticks=[], yticks=[])
        axes.set(xlim=(-MAX_RADIUS, MAX_RADIUS), ylim=(MAX_RADIUS, -MAX_RADIUS))
        axes.set_title(f"row {index + 2}\n{', '.join(measured)}", fontsize=9)
        for colour, is_shown in (("C0", cloud.polarity <= 0), ("C3", cloud.polarity > 0)):
            x, y, _ = cloud.xyz[is_shown].T
            axes.plot(
                x, y, ".", color=colour, markersize=2, markeredgewidth=0, alpha=np.clip(800 / len(cloud.xyz), 0.3, 1)
            )
    with write_atomically(path) as temp_path:
        figure.savefig(temp_path, dpi=100)
