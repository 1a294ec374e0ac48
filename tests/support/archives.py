"""Small synthetic archives, and helpers that run `mothtrap process` on them."""

import csv
import sys
from datetime import datetime, timedelta

import cv2
import numpy as np
from click.testing import CliRunner

from mothtrap.cli import main
from tests.support.sheets import add_moth

DUSK = datetime.fromisoformat("2024-06-01T23:59:40+02:00")
COMMAND = [sys.executable, "-c", "from mothtrap.cli import main; main()", "process"]
ZONE = ["--timezone", "Europe/Copenhagen"]
# For each moth: its first frame, the frame after its last, and its initial position.
THREE_MOTHS = ((2, 99999, (200, 150)), (4, 12, (500, 350)), (6, 99999, (700, 130)))


def draw_frame(index, moths=THREE_MOTHS, step_px=4):
    """Return a 960 x 540 BGR frame. Each moth moves `step_px` to the right in each of its first 25 frames."""
    image = np.full((540, 960, 3), 205, np.uint8)
    for number, (first, end, (x, y)) in enumerate(moths):
        if first <= index < end:
            x += step_px * min(index - first, 25)
            image = add_moth(image, x, y, seed=number)
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)


def write_night(directory, moths=THREE_MOTHS, frame_count=20, start=DUSK, by_day=False, step_px=4, seed=None):
    """Write frames 2 s apart, named as Motion names them, and return their paths. `seed` adds sensor noise."""
    rng, files = np.random.default_rng(seed), []
    for index in range(frame_count):
        time, image = start + timedelta(seconds=2 * index), draw_frame(index, moths, step_px)
        if seed is not None:
            image[:16] += rng.integers(0, 4, (16, 960, 1), np.uint8)
        files.append(directory / (f"{time:%Y_%m_%d}" if by_day else "") / f"7-{time:%Y%m%d%H%M%S}-00.jpg")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(files[-1]), image)
    return files


def run_process(*arguments, out, zone=ZONE, exit_code=0):
    """Run the command in this process, check its exit code and return its output."""
    command = ["process", *map(str, arguments), "--out", str(out), *zone]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def read_rows(file):
    """Return the rows of a CSV file as dictionaries."""
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))
