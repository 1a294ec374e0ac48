"""Reads a truth file and what `process` wrote, for scoring."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from mothlab.evaluation.tracking import ReportedBox, SheetScore, TrueBox, score_boxes
from mothtrap.batch.file_names import VIDEO_SUFFIXES
from mothtrap.errors import InputError
from mothtrap.frames import Box
from mothtrap.io.csv_tables import CsvRow, read_csv
from mothtrap.records.visit import UNKNOWN

_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def score_files(output_path: Path, truth_file: Path) -> SheetScore:
    """Score an output directory, or its boxes.csv. Frames are matched by file name, and in a video by `frame` too."""
    boxes_file = output_path / "boxes.csv" if output_path.is_dir() else output_path
    if not boxes_file.exists():
        raise InputError(f"{output_path} has no boxes.csv. Run `mothtrap process` with --boxes.")
    truth = list(read_truth(truth_file))
    reported = read_reported_boxes(boxes_file)
    if not truth:
        raise InputError(f"{truth_file} has no rows.")
    if reported and {row.frame for row in truth}.isdisjoint(row.frame for row in reported):
        raise InputError(f"{truth_file} and {boxes_file} have no file name in common. Are they of the same night?")
    visits_file = boxes_file.with_name("visits.csv")
    if not visits_file.exists():
        return score_boxes(truth, reported)
    return score_boxes(truth, reported, _parse_taxa(read_csv(visits_file, ["track_id", "taxon"])))


def read_reported_boxes(path: Path) -> list[ReportedBox]:
    """Return the rows of a boxes.csv that `process` wrote."""
    return [
        ReportedBox(_parse_frame(row), row.get_text("track_id"), _parse_box(row))
        for row in read_csv(path, ["file", "track_id", *Box._fields])
    ]


def read_truth(path: Path) -> Iterator[TrueBox]:
    """Yield the rows of a ground-truth CSV file. Raise `InputError` on an invalid row."""
    seen_keys = set()
    for row in read_csv(path, ["file", "individual", *Box._fields], {"species": "taxon", "filename": "file"}):
        must_count = (
            _BOOLEANS.get(row.get_text("must_count").lower().removesuffix(".0")) if "must_count" in row.cells else True
        )
        if must_count is None:
            raise row.create_error("must_count", "should be 1 or 0")
        true = TrueBox(_parse_frame(row), row.get_text("individual"), _parse_box(row), _parse_taxon(row), must_count)
        if must_count and not true.individual:
            raise row.create_error("individual", "is empty")
        if must_count and true[:2] in seen_keys:
            raise row.create_error("individual", "is in this frame twice")
        seen_keys.add(true[:2])
        yield true


def _parse_taxa(visits: Iterable[CsvRow]) -> dict[str, str]:
    return {row.get_text("track_id"): _parse_taxon(row) for row in visits}


def _parse_taxon(row: CsvRow) -> str:
    return " ".join(row.get_text("taxon").split()) or UNKNOWN


def _parse_frame(row: CsvRow) -> tuple[str, int]:
    file = PureWindowsPath(row.get_text("file").lower())  # accepts both path separators
    if not file.name:
        raise row.create_error("file", "is empty")
    return file.name, row.get_integer("frame") if file.suffix in VIDEO_SUFFIXES else 0


def _parse_box(row: CsvRow) -> Box:
    return Box(*(round(row.get_number(column)) for column in Box._fields))
