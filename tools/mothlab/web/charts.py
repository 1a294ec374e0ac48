"""Chart geometry. The templates draw it in percentages, so a chart fits any viewport."""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple, Self

from mothtrap.io.csv_tables import print_csv

# A night in which traps differ is shaded for the first of these statuses that any trap has.
_SHADE_PRIORITY = ("incomplete", "degraded", "running", "excluded")
_MIN_COLUMN_COUNT = 14
_MAX_LINE_GAP = timedelta(hours=24)


class Table(NamedTuple):
    """The numbers of a chart, for download."""

    header: Sequence[str]
    rows: Iterable[Iterable[object]]

    def to_csv(self) -> str:
        """Return the table as CSV text."""
        stream = io.StringIO()
        print_csv(stream, self.header, self.rows)
        return stream.getvalue()


class Column(NamedTuple):
    """One column of a chart. A `value` of None is not drawn, and `shade` is the CSS class of its background."""

    value: float | None
    title: str
    tick: str = ""
    shade: str = ""
    link: str | None = None


@dataclass(frozen=True)
class ColumnChart:
    """A column chart whose axis starts at zero."""

    columns: Sequence[Column]

    @classmethod
    def pad(cls, columns: list[Column]) -> Self:
        """Return a chart of `columns`, followed by blank ones if they are few, so that none is very wide."""
        return cls(columns + [Column(None, "")] * (_MIN_COLUMN_COUNT - len(columns)))

    @cached_property
    def axis_max(self) -> float:
        """The smallest round, even number at or above every value."""
        return _round_up(max((column.value or 0 for column in self.columns), default=0))

    @property
    def shades(self) -> list[str]:
        """The background classes in use, for the legend."""
        return sorted({column.shade for column in self.columns} - {""})

    def build_svg_path(self, shade: str | None = None) -> str:
        """Return the columns, or the backgrounds of `shade`, as one SVG path that is one unit wide per column."""
        heights = [self.axis_max * (column.shade == shade) if shade else column.value for column in self.columns]
        return "".join(f"M{x} 0v{height:.3g}h1V0z" for x, height in enumerate(heights) if height)


class LineChart(NamedTuple):
    """An SVG `path` in a box of 100 by 100, with its axis range and its (x, label) ticks."""

    path: str
    axis_min: float
    axis_max: float
    ticks: list[tuple[float, str]]


def build_nightly_chart(
    values: Mapping[date, float | None],
    statuses: Mapping[date, Counter[str]],
    unit: str,
    build_link: Callable[[date], str] | None = None,
) -> ColumnChart:
    """Chart `values` from the first to the last night of `statuses`, which counts each night's traps by status."""
    if not statuses:
        return ColumnChart([])
    nights = list_dates(min(statuses), max(statuses))
    columns = []
    for night in nights:
        trap_counts = statuses.get(night) or Counter(not_run=1)
        shade = next((status for status in _SHADE_PRIORITY if trap_counts[status]), "")
        value = values.get(night)
        details = [] if value is None else [f"{round(value, 1):,} {unit}"]
        details += [
            status.replace("_", " ") if trap_counts.total() == 1 else f"{count} {status.replace('_', ' ')}"
            for status, count in trap_counts.items()
            if status != "complete"
        ]
        columns.append(
            Column(
                value,
                f"{night}: {', '.join(details) or 'unknown'}",
                _format_date_tick(night, len(nights)),
                shade or ("" if trap_counts["complete"] else "not_run"),
                build_link(night) if build_link and night in statuses else None,
            )
        )
    return ColumnChart.pad(columns)


def build_time_chart(points: Sequence[tuple[datetime, float]]) -> LineChart:
    """Chart `points`, which are in time order. The line breaks wherever `_MAX_LINE_GAP` passes without a point."""
    start, end = points[0][0], max(points[-1][0], points[0][0] + timedelta(hours=1))
    low, high = min(value for _, value in points), max(value for _, value in points)
    step = 5 if high - low > 5 else 1
    axis_min = step * math.floor(low / step)
    axis_max = axis_min + 2 * step * max(math.ceil((high - axis_min) / step / 2), 1)
    commands, previous = [], None
    for timestamp, value in points:
        x, y = 100 * ((timestamp - start) / (end - start)), 100 * (axis_max - value) / (axis_max - axis_min)
        # A zero-length segment makes an isolated point visible.
        commands.append(
            f"L{x:.2f} {y:.1f}" if previous and timestamp - previous <= _MAX_LINE_GAP else f"M{x:.2f} {y:.1f}h0"
        )
        previous = timestamp
    days = list_dates(start.date(), end.date())[1:]
    ticks = [(datetime.combine(day, time(), start.tzinfo), _format_date_tick(day, len(days))) for day in days]
    if len(days) < 3:
        ticks = [(timestamp, f"{timestamp:%-d %b %H:%M %Z}") for timestamp in (start, end)]
    positions = [(100 * ((timestamp - start) / (end - start)), label) for timestamp, label in ticks if label]
    return LineChart("".join(commands), axis_min, axis_max, positions)


def build_curve_chart(values: Sequence[float]) -> LineChart:
    """Chart `values` against 1, 2, ..., as a line from the origin."""
    axis_max, count = _round_up(max(values)), len(values)
    points = (f"L{100 * x / count:.2f} {100 - 100 * value / axis_max:.1f}" for x, value in enumerate(values, 1))
    tick_step = 10 ** (len(str(count)) - 1)
    ticks = [(100 * x / count, f"{x:,}") for x in range(0, count + 1, tick_step)]
    return LineChart("M0 100" + "".join(dict.fromkeys(points)), 0, axis_max, ticks)


def list_dates(first: date, last: date) -> list[date]:
    """Return the dates from `first` to `last`, inclusive."""
    return [date.fromordinal(ordinal) for ordinal in range(first.toordinal(), last.toordinal() + 1)]


def _format_date_tick(day: date, day_count: int) -> str:
    if day_count > 70:
        month_step = 1 if day_count < 400 else 3 if day_count < 1200 else 12
        is_tick = day.day == 1 and (day.month - 1) % month_step == 0
        return f"{day:%b %Y}" if is_tick and day.month == 1 else f"{day:%b}" if is_tick else ""
    tick_days = (1, 11, 21) if day_count > 24 else range(1, 30, 4) if day_count > 4 else range(32)
    return f"{day.day} {day:%b}" if day.day in tick_days else ""


def _round_up(value: float) -> float:
    steps = (step * 10**power for power in range(20) for step in (2, 4, 6, 8, 10, 12, 16))
    return next((step for step in steps if step >= value), value)
