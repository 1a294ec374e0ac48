"""Event recordings as delimited text."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.events.columns import ColumnConverter, NotARecordingError, TimeUnit, is_coordinate, is_polarity
from mothtrap.events.raw_reader import parse_sensor
from mothtrap.kernels.events import Events, Sensor

_BLOCK_CHARACTERS = 1 << 20
_MAX_PREAMBLE_LINES = 100
_MAX_LINE_CHARACTERS = 4096
_DELIMITERS = "\t;, "
_COLUMN_NAME = re.compile(
    r"(?:(?P<x>x)|(?P<y>y))(?:@(?P<side_px>\d+))?"
    r"|(?P<p>p|pol|polarity|on)"
    r"|(?P<t>t|ts|time|time[ _-]?stamp)(?:[ _-]*[(\[]?(?P<unit>s|ms|[uµμ]s|ns)[)\]]?)?"
)
_VALUE = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?|true|false")
_GEOMETRY = re.compile(r"% *geometry:? *(\d+)[,x](\d+)")
_EMPTY_OR_COMMENT_LINE = re.compile(r"\n(?:[ \t,;\"]+|%.*|# .*)(?=\n)")
# The x, y, p and t columns of the orders that files without a header use: x,y,t,p; Metavision's x,y,p,t; t,x,y,p.
_HEADERLESS_LAYOUTS = ((0, 1, 3, 2), (0, 1, 2, 3), (1, 2, 3, 0))
_TIME_UNITS: dict[str, TimeUnit] = {"s": "s", "ms": "ms", "us": "us", "µs": "us", "μs": "us", "ns": "ns"}


@dataclass(frozen=True, slots=True)
class _Header:
    delimiter: str
    line_count: int
    """The number of lines before the first event."""
    column_count: int
    columns: tuple[int, ...] | None = None
    """The indexes of x, y, p and t, or None if the file does not name its columns."""
    time_unit: TimeUnit | None = None
    geometry: str | None = None


class CsvRecording:
    """A table with one event in each row, delimited by commas, semicolons, tabs or spaces.

    A time unit in the header takes precedence over `time_unit`.
    """

    start_time: datetime | None = None

    def __init__(self, path: Path, time_unit: TimeUnit | None = None) -> None:
        self.path = path
        self.warnings: list[str] = []
        with self._open() as file:
            self._header = _read_header(path, file)
        self._time_unit = self._header.time_unit or time_unit
        self.sensor: Sensor | None = parse_sensor(self._header.geometry) if self._header.geometry else None
        next(iter(self), None)  # validate the first block now, before any output is written

    def __iter__(self) -> Iterator[Events]:
        self.warnings = []
        converter, columns = ColumnConverter(self.path, self._time_unit), None
        for rows in self._read_blocks():
            columns = columns or (_HEADERLESS_LAYOUTS[1] if self._header.columns else self._infer_columns(rows))
            yield converter.convert(*(rows[:, index] for index in columns))
        if not converter.event_count:
            self.warnings.append(f"{self.path} holds no events")

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _read_blocks(self) -> Iterator[NDArray[np.float64]]:
        with self._open() as file:
            for _ in range(self._header.line_count):
                file.readline(_MAX_LINE_CHARACTERS)
            line_number = self._header.line_count + 1
            while text := file.read(_BLOCK_CHARACTERS) + file.readline(_MAX_LINE_CHARACTERS):
                complete_lines, _, last_line = text.rpartition("\n")
                if 0 < len(_split_line(last_line.rstrip("-"), self._header.delimiter)) < self._header.column_count:
                    self.warnings.append(f"{self.path} is cut off in its last line; the events before it were read")
                    text = complete_lines
                if len(rows := self._parse_block(text, line_number)):
                    yield rows
                line_number += text.count("\n")

    def _parse_block(self, text: str, first_line_number: int) -> NDArray[np.float64]:
        try:
            return self._parse_rows(text)
        except ValueError as error:
            lines = text.split("\n")
            if len(lines) == 1:
                raise InputError(
                    f"{self.path}, line {first_line_number}: {text[:80]!r} is not an event with numbers x, y, t and p"
                ) from error
        # Bisect the block to find the number of the invalid line.
        middle = len(lines) // 2
        self._parse_block("\n".join(lines[:middle]), first_line_number)
        self._parse_block("\n".join(lines[middle:]), first_line_number + middle)
        raise InputError(f"{self.path}, from line {first_line_number}: a quotation mark is not closed")

    def _parse_rows(self, text: str) -> NDArray[np.float64]:
        text = _EMPTY_OR_COMMENT_LINE.sub("", f"\n{text}\n").lower().replace("true", "1").replace("false", "0")
        if text.isspace():
            return np.empty((0, 4))
        delimiter = self._header.delimiter
        lines = (text if delimiter == "," else text.replace(",", ".")).split("\n")
        return np.loadtxt(
            lines,
            delimiter=delimiter.strip(" ") or None,
            usecols=self._header.columns or range(4),
            comments=None,
            quotechar='"',
            ndmin=2,
        )

    def _infer_columns(self, rows: NDArray[np.float64]) -> tuple[int, ...]:
        """Return the layout whose values fit `rows` best: valid pixels and polarities, then ordered timestamps."""

        def score_layout(layout: tuple[int, ...]) -> tuple[int, int]:
            x, y, p, t = (rows[:, index] for index in layout)
            valid_count = is_coordinate(x).sum() + is_coordinate(y).sum() + is_polarity(p).sum()
            return int(valid_count), int((np.diff(t) >= 0).sum())

        return max(_HEADERLESS_LAYOUTS, key=score_layout)


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = [cell.strip() for cell in next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _read_header(path: Path, file: TextIO) -> _Header:
    """Skip titles and comments, up to the column names or the first row of four numbers."""
    geometry = None
    for line_index in range(_MAX_PREAMBLE_LINES):
        line = file.readline(_MAX_LINE_CHARACTERS).lower()
        if match := _GEOMETRY.match(line):
            geometry = "x".join(match.groups())
        for delimiter in _DELIMITERS:
            cells = _split_line(line, delimiter)
            if len(cells) == 4 and all(map(_VALUE.fullmatch, cells)):
                return _Header(delimiter, line_index, 4, geometry=geometry)
            matches = [_COLUMN_NAME.fullmatch(cell) for cell in _split_line(line.lstrip("#% "), delimiter)]
            found = [[(i, match) for i, match in enumerate(matches) if match and match[name]] for name in "xypt"]
            if all(found):
                if any(len(columns) > 1 for columns in found):
                    raise InputError(f"{path}, line {line_index + 1}: two columns have the same meaning")
                indexes, (x, y, _, t) = zip(*(columns[0] for columns in found), strict=True)
                if x["side_px"] and y["side_px"]:
                    geometry = f"{x['side_px']}x{y['side_px']}"
                return _Header(
                    delimiter, line_index + 1, max(indexes) + 1, indexes, _TIME_UNITS.get(t["unit"]), geometry
                )
    raise NotARecordingError(f"{path} is not an event recording: it has no columns x, y, t and p")
