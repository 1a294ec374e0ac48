"""CSV files: written for spreadsheets to open safely, and read as people save them."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TextIO

from mothtrap.errors import InputError
from mothtrap.io.atomic_write import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
_THOUSANDS_SPACE = re.compile(r"(?<=\d)\s(?=\d{3}(?!\d))")
_MAX_HEADER_LINE = 20


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]], delimiter: str = ",") -> None:
    """Replace `path` atomically, streaming `rows`. Cells are written as by `print_csv`."""
    with (
        write_atomically(path) as temp_path,
        temp_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        print_csv(stream, columns, rows, delimiter)


def print_csv(stream: TextIO, columns: Sequence[str], rows: Iterable[Iterable[object]], delimiter: str = ",") -> None:
    """None is an empty cell, times are ISO 8601, and text that starts like a formula gets a leading apostrophe."""
    writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_format_cell, columns))
    writer.writerows(map(_format_cell, row) for row in rows)


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        is_formula = value.startswith(_FORMULA_STARTS) and not _PLAIN_NUMBER.fullmatch(value)
        return ("'" + value if is_formula else value).replace("\r", "\n")  # csv leaves a lone \r unquoted
    if isinstance(value, bool):
        return "true" if value else "false"
    return value.isoformat() if isinstance(value, datetime) else value


@dataclass(frozen=True, slots=True)
class CsvRow:
    """One line of a table. Columns are named in lower case, with `_` between words."""

    path: Path
    line: int
    cells: dict[str, str]
    delimiter: str

    def get_text(self, column: str) -> str:
        """Return the stripped cell in `column`, or an empty string if the file has no such column."""
        value = unicodedata.normalize("NFC", self.cells.get(column, "").strip())
        return value[1:] if value.startswith("'") and value[1:].startswith(_FORMULA_STARTS) else value

    def get_number(self, column: str) -> float:
        """Parse the cell in `column` as a finite number. Raise `InputError` if it is invalid or ambiguous."""
        value = _THOUSANDS_SPACE.sub("", self.get_text(column).replace("\N{MINUS SIGN}", "-"))
        decimal_mark = "," if self.delimiter == ";" else "."
        if decimal_mark not in value and _THOUSANDS_OR_DECIMALS.fullmatch(value):
            raise self.create_error(
                column, f"could be thousands or decimals: use {decimal_mark!r} for decimals, and no other mark"
            )
        try:
            number = float(value.replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.create_error(column, "is not a number")
        return number

    def get_optional_number(self, column: str) -> float | None:
        """Parse the cell like `get_number`, but return None if it is empty or marked as missing."""
        return None if self.get_text(column).upper() in ("", "NA", "N/A", "NAN") else self.get_number(column)

    def get_integer(self, column: str) -> int:
        """Parse the cell in `column` as an integer. Raise `InputError` otherwise."""
        number = self.get_number(column)
        if not number.is_integer():
            raise self.create_error(column, "is not an integer")
        return int(number)

    def create_error(self, column: str, error_message: str) -> InputError:
        """Return an error that names the file, the line, `column` and its value."""
        return InputError(f"{self.path}, line {self.line}: {column} {self.get_text(column)!r} {error_message}")


def read_csv(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> Iterator[CsvRow]:
    """Read the rows below the first line that names every `required` column.

    Commas, semicolons or tabs may delimit the cells. `aliases` maps other names of a column to the one used here.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            header_line, delimiter, columns = _find_header(path, stream, required, aliases or {})
            reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
            for cells in reader:
                line = header_line + reader.line_num
                if "".join(cells[len(columns) :]).strip():
                    raise InputError(f"{path}, line {line}: {len(cells)} cells, but only {len(columns)} columns")
                if "".join(cells).strip():
                    yield CsvRow(path, line, dict(zip(columns, cells, strict=False)), delimiter)
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file, or has a stray quotation mark: {error}") from None


def _find_header(
    path: Path, stream: TextIO, required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    missing = list(required)
    for number, line in enumerate(islice(stream, _MAX_HEADER_LINE), 1):
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t"}
        for delimiter, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            names = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]
            columns = [aliases.get(name, name) for name in names]
            missing = min(missing, [name for name in required if name not in columns], key=len)
            if not missing:
                if duplicates := [name for name in required if columns.count(name) > 1]:
                    raise InputError(f"{path}, line {number}: two columns are called {duplicates[0]}")
                return number, delimiter, columns
    raise InputError(f"{path} has no column called {', '.join(missing)}. It needs: {', '.join(required)}.")
