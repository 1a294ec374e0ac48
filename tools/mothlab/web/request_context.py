"""What a request handler needs: the application's services and the query arguments."""

from datetime import date
from pathlib import Path
from typing import NamedTuple, cast

from flask import current_app, request

from mothlab.web.crop_analysis import CropAnalyser
from mothlab.web.table_refresh import TableRefresher
from mothtrap.inference.species_list import SpeciesList
from mothtrap.store.reviews import ReviewKind

_MIN_DATE, _MAX_DATE = date(1900, 1, 1), date(2999, 12, 31)


class Services(NamedTuple):
    """The objects that outlive a request."""

    database_path: Path
    analyser: CropAnalyser
    species_list: SpeciesList | None
    table_refresher: TableRefresher


def get_services() -> Services:
    """Return the services of the current application."""
    return cast("Services", current_app.extensions["services"])


def get_text_argument(name: str) -> str | None:
    """Return the query argument `name`, or None if it is missing or empty."""
    return request.args.get(name) or None


def get_integer_argument(name: str, default: int, minimum: int = 0, maximum: int = 10**9) -> int:
    """Return the query argument `name` clamped to its range, or `default` if it is missing or invalid."""
    value = request.args.get(name, type=int)
    return default if value is None else min(max(value, minimum), maximum)


def get_date_argument(name: str) -> date | None:
    """Return the query argument `name` as a date, or None if it is missing or invalid."""
    value = request.args.get(name, type=date.fromisoformat)
    return value and min(max(value, _MIN_DATE), _MAX_DATE)


def get_kind_argument() -> ReviewKind:
    """Return the record type that the query argument `kind` names."""
    return "flight" if request.args.get("kind") == "flight" else "visit"
