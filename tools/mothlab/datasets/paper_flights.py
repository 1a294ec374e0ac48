"""The data set of Pohle-Fröhlich et al. 2025, as it is downloaded, and their results on it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mothtrap.errors import InputError
from mothtrap.kernels.points import PointCloud

SPLIT_FILE = "train_test_split_7030.txt"
TRACK_NAME = re.compile(r"\d+_([a-z]{3})_pts\d+_start\d+")
CLASSES = {"bee": "honey bee", "bum": "bumble bee", "was": "wasp", "dra": "dragonfly", "but": "butterfly"}
"""By their first three letters. The paper uses no other class."""

_PAPER_RECALL = {"honey bee": 0.83, "bumble bee": 0.90, "wasp": 0.82, "dragonfly": 0.98, "butterfly": 0.78}
_PAPER_ACCURACY = 0.907


def find_split(source: Path) -> Path | None:
    """The download has two sets of fragments. The paper's figures are for those of 4,096 points."""
    candidates = [source] if source.name == SPLIT_FILE else sorted(source.rglob(SPLIT_FILE))
    return min(candidates, key=lambda path: "4096pts" not in path.parent.name, default=None)


def list_fragments(split: Path) -> Iterator[tuple[Path, str, str, bool]]:
    """Yield each fragment's path, group and track ID, and whether it is in the paper's test set."""
    files = {path.stem: path for path in split.parent.rglob("*.csv")}
    for line_number, line in enumerate(split.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        fields = [field.strip() for field in line.split(",")]
        if not any(fields) or (line_number == 1 and fields[0] == "split"):
            continue
        if len(fields) != 3 or fields[0] not in ("train", "test"):
            raise InputError(f"{split}, line {line_number}: expected train or test, a class and a file's name.")
        subset, name, stem = fields
        if group := CLASSES.get(name[:3]):
            if stem not in files:
                raise InputError(f"{split}, line {line_number}: {stem}.csv is missing. Is the download complete?")
            yield files[stem].resolve(), group, get_track_id(files[stem]), subset == "test"


def get_track_id(fragment: Path) -> str:
    """`hn-bee-1_11_1` is of track 11 in the scene `hn-bee-1`."""
    return fragment.stem.rpartition("_")[0]


def is_fragment(path: Path) -> bool:
    """Return whether `path` is a preprocessed fragment of the download."""
    return path.suffix == ".csv" and any((directory / SPLIT_FILE).exists() for directory in path.parents[:2])


def read_fragment(path: Path) -> PointCloud:
    """Rows of x, y and t, which are already sampled and scaled."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").strip().replace(",", " ").splitlines()
    rows = lines[1:] if lines and lines[0].lstrip('" ').startswith("x") else lines
    try:
        xyz = np.loadtxt(rows or ["no rows"], np.float32, usecols=(0, 1, 2), ndmin=2)
    except ValueError as error:
        raise InputError(f"{path} is not a fragment with columns x, y and t: {error}") from error
    if not (np.abs(xyz) < 2).all():
        raise InputError(f"{path} is not a fragment: its points do not lie in the unit sphere.")
    return PointCloud(xyz, np.zeros(len(xyz), np.int8))


def format_paper_comparison(pairs: Sequence[tuple[str, str]]) -> str:
    """Format the confusion matrix of (true, predicted) `pairs` beside the paper's recall for each class."""
    counts, totals = Counter(pairs), Counter(true for true, _ in pairs)
    predicted = list(dict.fromkeys([*_PAPER_RECALL, *(top for _, top in pairs)]))
    lines = [["true \\ pred", *predicted, "fragments", "| paper: recall"]]
    for true, recall in _PAPER_RECALL.items():
        fractions = [f"{counts[true, top] / totals[true]:.2f}" if totals[true] else "-" for top in predicted]
        lines.append([true, *fractions, str(totals[true]), f"| {recall:12.2f}"])
    accuracy = sum(true == top for true, top in pairs) / len(pairs)
    table = "\n".join(f"{first:<12}" + "".join(f" {cell:>10}" for cell in cells) for first, *cells in lines)
    return f"{table}\nAccuracy: {accuracy:.1%} here, and {_PAPER_ACCURACY:.1%} in the paper, on its whole test part."
