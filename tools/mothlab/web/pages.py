"""The HTML pages. With `?download=NAME`, a page returns the numbers of one of its charts as CSV instead."""

import sqlite3
from collections import Counter
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import urlencode

from flask import Flask, Response, abort, render_template, request

from mothlab.fleet.database import open_for_reading
from mothlab.fleet.ingest import count_rejected_messages
from mothlab.fleet.queries import overview
from mothlab.fleet.queries.nights import NightRange, count_arrivals, load_coverage, load_trap_nights
from mothlab.fleet.queries.records import list_flights, list_latest_visits, load_taxon_ranks
from mothlab.fleet.queries.traps import list_traps, load_health_history, load_timezones
from mothlab.fleet.taxa import find_lineage
from mothlab.web.charts import Column, ColumnChart, LineChart, Table, build_nightly_chart, build_time_chart, list_dates
from mothlab.web.formatting import get_timezone_name
from mothlab.web.images import get_view_directory
from mothlab.web.request_context import get_date_argument, get_integer_argument, get_services, get_text_argument
from mothlab.web.trap_status import build_status_context
from mothtrap.records.status import Health
from mothtrap.records.visit import UNKNOWN

_FLIGHT_PAGE_SIZE = 60
_CATCH_SIZE = 15
_ARRIVAL_BIN_S = 1800
_MAX_SEASON = timedelta(days=3660)
_HEALTH_LABELS = {"battery_percent": "Battery, %", "battery_v": "Battery, V", "temperature_c": "Temperature, °C"}
_STATUSES = ("complete", "running", "incomplete", "degraded")


class Page(NamedTuple):
    """A template's variables, and the tables that can be downloaded."""

    context: dict[str, Any]
    tables: dict[str, Table]


def register_routes(app: Flask) -> None:
    """Add the pages to `app`."""
    builders = {
        "tonight": _build_tonight_page,
        "fleet": _build_fleet_page,
        "trap": _build_trap_page,
        "season": _build_season_page,
        "flights": _build_flights_page,
        "review": _build_review_page,
    }
    for name, build_page in builders.items():
        app.add_url_rule("/" if name == "tonight" else f"/{name}", name, partial(_respond, name, build_page))


def build_url(**changes: object) -> str:
    """Return the current page's URL with `changes` to its query. None removes an argument."""
    arguments = {name: value for name, value in (request.args.to_dict() | changes).items() if value}
    return f"{request.path}?{urlencode(arguments)}"


def _respond(name: str, build_page: Callable[[sqlite3.Connection], Page]) -> Response:
    with open_for_reading(get_services().database_path) as connection:
        page = build_page(connection)
    if not (table_name := get_text_argument("download")):
        html = render_template(f"{name}.html", page_name=name, **page.context)
        return Response(html, headers={"Cache-Control": "no-store"})
    table = page.tables.get(table_name) or abort(404, f"This page has no table {table_name!r}.")
    headers = {"Content-Disposition": f'attachment; filename="{name}-{table_name}.csv"'}
    return Response(table.to_csv(), mimetype="text/csv", headers=headers)


def _build_fleet_page(connection: sqlite3.Connection) -> Page:
    return Page(build_status_context(connection) | {"rejected_counts": count_rejected_messages(connection)}, {})


def _build_review_page(connection: sqlite3.Connection) -> Page:
    orders = sorted({order for name in load_taxon_ranks(connection) if (order := find_lineage(name).order)})
    return Page(
        {"traps": list_traps(connection), "orders": orders, "has_flights": overview.has_flights(connection)}, {}
    )


def _build_tonight_page(connection: sqlite3.Connection) -> Page:
    trap = get_text_argument("trap")
    night = (
        get_date_argument("night")
        or overview.find_latest_night(connection, trap)
        or overview.find_latest_night(connection)
    )
    if night is None:
        return Page({"has_flights": overview.has_flights(connection)}, {})
    night_range = NightRange(night, night, trap)
    nights = sorted(load_trap_nights(connection, night_range), key=lambda entry: -entry.visit_count)
    statuses = Counter(entry.status for entry in nights)
    taxa = overview.count_taxa_in_range(connection, night_range)
    catch = list_latest_visits(connection, night_range, _CATCH_SIZE)
    timezones = load_timezones(connection)
    timezone = timezones.get(catch[0].record.trap, catch[0].record.start.tzinfo) if catch else UTC
    arrivals = _list_arrivals(count_arrivals(connection, night_range, _ARRIVAL_BIN_S), timezone)
    trap_nights = [(entry.trap, entry.status, entry.known_visit_count) for entry in nights]
    has_count = taxa or statuses["running"] or any(entry.is_full_count for entry in nights)
    context = build_status_context(connection) | {
        "night": night,
        "trap": trap,
        "traps": list_traps(connection),
        "previous_night": overview.find_adjacent_night(connection, "<", night, trap),
        "next_night": overview.find_adjacent_night(connection, ">", night, trap),
        "statuses": statuses,
        "visit_count": taxa.total() if has_count else None,
        "named_taxon_count": len(taxa.keys() - {UNKNOWN}),
        "flight_count": sum(entry.flight_count for entry in nights),
        "taxa": taxa.most_common(),
        "trap_nights": trap_nights,
        "catch": catch,
        "timezones": timezones,
        "timezone_name": get_timezone_name(arrivals[0][0]) if arrivals else "",
        "arrivals": _build_arrivals_chart(arrivals),
    }
    tables = {
        "taxa": Table(("taxon", "visits"), taxa.most_common()),
        "traps": Table(("trap", "status", "visits"), trap_nights),
        "arrivals": Table(("half_hour_start", "arrivals"), arrivals),
    }
    return Page(context, tables)


def _list_arrivals(counts: dict[int, int], timezone: tzinfo | None) -> list[tuple[datetime, int]]:
    """Return each half hour from the first to the last arrival, at most two days, with its count."""
    indices = range(max(min(counts), max(counts) - 96), max(counts) + 1) if counts else ()
    return [(datetime.fromtimestamp(index * _ARRIVAL_BIN_S, timezone), counts.get(index, 0)) for index in indices]


def _build_arrivals_chart(arrivals: list[tuple[datetime, int]]) -> ColumnChart:
    tick_step = 2 if len(arrivals) < 20 else 4
    return ColumnChart.pad(
        [
            Column(count, f"From {start:%H:%M}: {count}", "" if index % tick_step else f"{start:%H:%M}")
            for index, (start, count) in enumerate(arrivals)
        ]
    )


def _get_season_range(connection: sqlite3.Connection, trap: str | None) -> NightRange | None:
    """Return the requested year or dates. The default is the 365 nights up to the latest, which may span New Year."""
    if year := get_integer_argument("year", 0, 1900, 2999):
        return NightRange(date(year, 1, 1), date(year, 12, 31), trap)
    last = (
        get_date_argument("last")
        or overview.find_latest_night(connection, trap)
        or overview.find_latest_night(connection)
    )
    if last is None:
        return None
    last = max(last, date.min + _MAX_SEASON)
    first, last = sorted((get_date_argument("first") or last - timedelta(days=364), last))
    return NightRange(max(first, last - _MAX_SEASON), last, trap)


def _build_season_page(connection: sqlite3.Connection) -> Page:
    trap, taxon = get_text_argument("trap"), get_text_argument("taxon")
    if (night_range := _get_season_range(connection, trap)) is None:
        return Page({"has_flights": overview.has_flights(connection)}, {})
    coverage = load_coverage(connection, night_range)
    statuses = {night: entry.statuses for night, entry in coverage.items()}
    zeros = {night: 0 for night, trap_counts in statuses.items() if trap_counts["complete"]}
    counts = zeros | overview.count_by_night(connection, night_range, taxon)
    effort_h = {night: entry.effort_min / 60 for night, entry in coverage.items() if entry.effort_min is not None}
    taxa = overview.count_taxa_in_range(connection, night_range).most_common()

    def build_link(night: date) -> str:
        return "/?" + urlencode({"night": night, "trap": trap or ""})

    context = {
        "taxon": taxon,
        "trap": trap,
        "traps": list_traps(connection),
        "first": night_range.first,
        "last": night_range.last,
        "previous_night": overview.find_adjacent_night(connection, "<", night_range.first, trap),
        "next_night": overview.find_adjacent_night(connection, ">", night_range.last, trap),
        "statuses": sum(statuses.values(), Counter[str]()),
        "visit_count": sum(counts.values()) if counts else None,
        "effort_h": sum(effort_h.values()),
        "taxa": taxa,
        "abundance": build_nightly_chart(counts, statuses, "visits", build_link),
        "effort": build_nightly_chart(effort_h, statuses, "trap-hours", build_link),
    }
    night_rows = (
        (
            *(night, trap, taxon, counts.get(night), effort_h.get(night) and round(effort_h[night], 2)),
            *(statuses[night][status] if night in statuses else 0 for status in _STATUSES),
        )
        for night in (list_dates(min(coverage), max(coverage)) if coverage else ())
    )
    header = ("night", "trap", "taxon", "visits", "effort_h", *(f"traps_{status}" for status in _STATUSES))
    return Page(context, {"nights": Table(header, night_rows), "taxa": Table(("taxon", "visits"), taxa)})


def _build_trap_page(connection: sqlite3.Connection) -> Page:
    context = build_status_context(connection)
    trap = get_text_argument("trap")
    row = next((row for row in context["trap_rows"] if row.trap == trap), None) or abort(404, "There is no such trap.")
    day_count = get_integer_argument("days", 30, 1, 365)
    last = overview.find_latest_night(connection, trap) or datetime.now(UTC).date()
    night_range = NightRange(date.fromordinal(max(last.toordinal() - day_count + 1, 1)), last, trap)
    nights = {entry.night: entry for entry in load_trap_nights(connection, night_range)}
    night_rows = [
        (night, entry.status, entry.known_visit_count, entry.effort_min and round(entry.effort_min / 60, 2))
        if (entry := nights.get(night))
        else (night, "not_run", None, None)
        for night in (list_dates(min(nights), last) if nights else ())
    ]
    catch_night = max((night for night, entry in nights.items() if entry.visit_count), default=last)
    taxa = overview.count_taxa_in_range(connection, night_range).most_common()
    timezones = load_timezones(connection)
    timezone = timezones.get(row.trap, UTC)
    history = [
        (timestamp.astimezone(timezone), health)
        for timestamp, health in load_health_history(connection, row.trap, day_count * 86_400)
    ]
    context |= {
        "row": row,
        "day_count": day_count,
        "nights": night_rows,
        "taxa": taxa,
        "catch": list_latest_visits(connection, NightRange(catch_night, catch_night, trap), _CATCH_SIZE),
        "timezones": timezones,
        "health_charts": _build_health_charts(history),
        "sheet_view": max(get_view_directory(row.trap).glob("*.jpg"), default=None),
    }
    tables = {
        "health": Table(
            ("time", *_HEALTH_LABELS), ((time, *attrgetter(*_HEALTH_LABELS)(health)) for time, health in history)
        ),
        "nights": Table(("night", "status", "visits", "effort_h"), night_rows),
        "taxa": Table(("taxon", "visits"), taxa),
    }
    return Page(context, tables)


def _build_health_charts(history: list[tuple[datetime, Health]]) -> dict[str, LineChart]:
    """Chart each quantity that has values. The voltage is shown only if the charge is unknown."""
    charts: dict[str, LineChart] = {}
    for name, label in _HEALTH_LABELS.items():
        points = [(time, value) for time, health in history if (value := getattr(health, name)) is not None]
        if points and not (name == "battery_v" and charts):
            charts[label] = build_time_chart(points)
    return charts


def _build_flights_page(connection: sqlite3.Connection) -> Page:
    trap, group, page = get_text_argument("trap"), get_text_argument("group"), get_integer_argument("page", 0)
    groups = overview.count_flights_by_group(connection, trap)
    flight_count, offset = groups[group] if group else groups.total(), page * _FLIGHT_PAGE_SIZE
    context = {
        "trap": trap,
        "traps": list_traps(connection),
        "timezones": load_timezones(connection),
        "group": group,
        "groups": groups.most_common(),
        "flights": list_flights(connection, trap, group, min(_FLIGHT_PAGE_SIZE, max(flight_count - offset, 0)), offset),
        "page": page,
        "has_next_page": flight_count > offset + _FLIGHT_PAGE_SIZE,
    }
    return Page(context, {"groups": Table(("group", "flights"), groups.most_common())})
