"""A weather table, and its means over a night's trapping hours."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from datetime import timezone as fixed_timezone
from itertools import islice
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from mothlab.datasets.time_parsing import infer_day_first, parse_date_or_time
from mothtrap.errors import InputError
from mothtrap.io.csv_tables import CsvRow, read_csv

UNITS = {"temperature": "°C", "humidity": "%", "wind": "m/s"}

_VALID_RANGES = {"temperature": (-60, 60), "humidity": (0, 105), "wind": (0, 80)}
_HEADER_PATTERNS = {
    "temperature": r"(air )?temp(erature)?",
    "humidity": r"(rel(ative)? )?hum(idity)?|rh",
    "wind": r"wind( ?speed)?",
    "date": r"date|night|day",
    "time": r"(date ?)?time( ?stamp)?|hour",
    "trap": r"trap( id)?",
}
_QUALIFIERS = r"mean|avg|average|local|(utc|gmt)( \d+){0,2}|\d+ ?m|deg|degrees|c|f|celsius|fahrenheit|pct|percent"
_SPEED_UNITS = r"m ?s( 1)?|mps|km ?h|kph|mph|kn|kt|knots"
_CONVERSIONS: dict[str, Callable[[float], float]] = {
    r"km ?h|kph": lambda speed: speed / 3.6,
    r"mph": lambda speed: speed * 0.44704,
    r"kn|kt|knots": lambda speed: speed * 0.514444,
    r"f|fahrenheit": lambda degrees: (degrees - 32) / 1.8,
}
# A zone that follows a time of day belongs to that time, as in "Exported at 10:00 UTC".
_UTC_OFFSET = re.compile(r"(?<!:\d\d )(?<![^\W_])(?:UTC|GMT)(?![a-z])(?: ?([+-])(\d\d?)(?::?(\d\d))?)?", re.IGNORECASE)
_MAX_GAP_S = 3 * 3600
_MARGIN_S = 3600

Values = NDArray[np.float64]


class _HeaderAliases(dict[str, str]):
    """Map a header such as "Wind speed (km/h)" to its column for `read_csv`, and record its words."""

    def __bool__(self) -> bool:
        return True

    def get(self, heading: str, default: Any = None) -> Any:
        words = re.sub(r"[\W_]+", " ", heading).strip()
        unqualified = " ".join(re.sub(rf"\b({_QUALIFIERS}|{_SPEED_UNITS})\b", "", words).split())
        for column, pattern in _HEADER_PATTERNS.items():
            if re.fullmatch(pattern, unqualified):
                self[column] = words
                return column
        return default

    def contains_word(self, column: str, pattern: str) -> bool:
        return column in self and re.search(rf"\b({pattern})\b", self[column]) is not None


@dataclass
class Weather:
    """Readings by trap id, in lower case. Those under "" serve every trap that has none of its own."""

    readings: dict[str, list[tuple[datetime, list[float]]]]
    nightly: dict[tuple[str, date], list[float]]
    timezone: tzinfo | None
    _series: dict[tuple[str, tzinfo | None], tuple[Values, Values]] = field(default_factory=dict)

    def get_mean(self, trap: str, night: date, start: datetime, end: datetime) -> Values | None:
        """Return the mean from `start` to `end`, or None without coverage. Naive readings are in `start`'s zone."""
        trap = trap.casefold()
        if nightly_mean := self.nightly.get((trap, night)) or self.nightly.get(("", night)):
            return np.array(nightly_mean)
        times_s, values = self._get_series(trap if trap in self.readings else "", self.timezone or start.tzinfo)
        start_s, end_s = start.timestamp(), end.timestamp()
        first, last = np.searchsorted(times_s, [start_s, end_s])
        if first == last and end_s - start_s < _MAX_GAP_S:
            first, last = np.searchsorted(times_s, [start_s - _MARGIN_S, end_s + _MARGIN_S])
        if first == last or np.diff([start_s, *times_s[first:last], end_s]).max() > _MAX_GAP_S:
            return None
        return np.asarray(values[first:last].mean(axis=0))

    def _get_series(self, trap: str, timezone: tzinfo | None) -> tuple[Values, Values]:
        if (trap, timezone) not in self._series:
            rows = [
                (timestamp.replace(tzinfo=timestamp.tzinfo or timezone).timestamp(), *values)
                for timestamp, values in self.readings.get(trap, [])
            ]
            table = np.array(sorted(set(rows))).reshape(-1, 1 + len(UNITS))
            self._series[trap, timezone] = (table[:, 0], table[:, 1:])
        return self._series[trap, timezone]


def read_weather(path: Path, timezone: tzinfo | None = None, day_first: bool | None = None) -> Weather:
    """Read a weather table. A row is a reading, or with a date alone the mean of the night that begins on it."""
    aliases = _HeaderAliases()
    rows = list(read_csv(path, list(UNITS), aliases))
    if not rows:
        raise InputError(f"{path} has no rows below its headings.")
    column = next((name for name in ("date", "time") if name in rows[0].cells), None)
    if column is None:
        raise InputError(f"{path} has no column called time or date.")
    if day_first is None and (day_first := infer_day_first(row.get_text(column) for row in rows)) is None:
        raise rows[0].create_error(column, "could begin with the day or the month. Give --day-first or --month-first.")
    weather = Weather(defaultdict(list), {}, timezone or _find_stated_timezone(path, rows[0].line - 1))
    for row in rows:
        if values := _parse_values(row, aliases):
            _add_row(weather, row, column, day_first, values)
    _validate_table(path, weather)
    return weather


def _find_stated_timezone(path: Path, line_count: int) -> tzinfo | None:
    """Return the time zone that the title rows or the header state in the first `line_count` lines of `path`."""
    with path.open(encoding="utf-8-sig") as stream:
        text = "".join(islice(stream, line_count)).replace("\N{MINUS SIGN}", "-")
    if "utc_offset_seconds" in text:  # Open-Meteo, which applies this one offset to every row
        offsets_s = {next(read_csv(path, ["utc_offset_seconds"])).get_integer("utc_offset_seconds")}
    elif names := set(re.findall(r"[A-Z]\w+(?:/[A-Z][\w-]+)+", text)) & available_timezones():
        if len(names) == 1:
            return ZoneInfo(names.pop())
        raise InputError(f"{path} states several time zones: {', '.join(sorted(names))}. Pass --weather-timezone.")
    else:
        offsets_s = {
            (-60 if sign == "-" else 60) * (60 * int(hours or 0) + int(minutes or 0))
            for sign, hours, minutes in _UTC_OFFSET.findall(text)
        }
    if len(offsets_s) > 1 or any(abs(offset_s) > 14 * 3600 for offset_s in offsets_s):
        raise InputError(f"{path} does not state one valid UTC offset above its rows. Pass --weather-timezone.")
    return fixed_timezone(timedelta(seconds=offsets_s.pop())) if offsets_s else None


def _parse_values(row: CsvRow, aliases: _HeaderAliases) -> list[float] | None:
    """Return the row's values in `UNITS`, or None if one is missing."""
    values = []
    for column, (minimum, maximum) in _VALID_RANGES.items():
        if (value := row.get_optional_number(column)) is None:
            return None
        for unit, convert in _CONVERSIONS.items():
            value = convert(value) if aliases.contains_word(column, unit) else value
        if not minimum <= value <= maximum:
            raise row.create_error(
                column, f"is not between {minimum} and {maximum} {UNITS[column]}. Leave a missing value empty."
            )
        values.append(value)
    return values


def _add_row(weather: Weather, row: CsvRow, column: str, day_first: bool, values: list[float]) -> None:
    time_text = row.get_text("time") if column == "date" else ""
    time_text = f"{time_text}:00" if time_text.isdecimal() and len(time_text) <= 2 else time_text
    try:
        timestamp = parse_date_or_time(f"{row.get_text(column)} {time_text}".strip(), day_first)
    except ValueError:
        raise row.create_error(
            column, f"{f'with time {time_text!r} ' if time_text else ''}is not like 2025-07-31 23:00"
        ) from None
    if isinstance(timestamp, datetime):
        weather.readings[row.get_text("trap").casefold()].append((timestamp, values))
    elif weather.nightly.setdefault((row.get_text("trap").casefold(), timestamp), values) != values:
        raise row.create_error(column, "comes twice, with no time of day")


def _validate_table(path: Path, weather: Weather) -> None:
    readings = [reading for trap_readings in weather.readings.values() for reading in trap_readings]
    humidities = [values[1] for values in (*weather.nightly.values(), *(values for _, values in readings))]
    if not humidities:
        raise InputError(f"{path}: no row has all of {', '.join(UNITS)}.")
    if max(humidities) <= 1:
        raise InputError(f"{path}: no humidity is above 1. Give it in per cent.")
    if readings and all(timestamp.time() == time() for timestamp, _ in readings):
        raise InputError(f"{path}: every time is midnight. For a row a night, give its evening's date with no time.")
    if readings:  # a spreadsheet leaves out a time of 00:00
        for (trap, day), values in weather.nightly.items():
            weather.readings[trap].append((datetime.combine(day, time(), readings[0][0].tzinfo), values))
        weather.nightly.clear()
