"""Parse the dates and times of weather stations and spreadsheets, with dateutil."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime

from dateutil import parser

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(?:\d{4}|\d\d)\b")
_DOTTED_TIME = re.compile(r"(?<=\s)\d{1,2}\.\d\d(\.\d\d)?$")
# dateutil inverts the sign of "UTC+02:00", as POSIX does, so the prefix is removed first.
_OFFSET_PREFIX = re.compile(r"(?:UTC|GMT) ?(?=[+-]\d)")
# A field that the text omits differs between the results parsed with these two defaults.
_DEFAULTS = (datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1))  # noqa: DTZ001


def infer_day_first(texts: Iterable[str]) -> bool | None:
    """Infer the day and month order of a column. Return None if it is ambiguous, as with 01/02/2024 alone."""
    dates = [(int(match[1]), match[2], int(match[3])) for match in map(_DAY_AND_MONTH.match, texts) if match]
    if any(first > 12 or separator == "." for first, separator, _ in dates):
        return True
    if any(second > 12 for _, _, second in dates):
        return False
    return True if all(first == second for first, _, second in dates) else None


def parse_date_or_time(text: str, day_first: bool) -> datetime | date:
    """Parse `text`, as a date if it has no time of day. Raise ValueError if it is invalid or incomplete."""
    for result_type in (date, datetime):
        with suppress(ValueError):
            return result_type.fromisoformat(text)
    text = _DOTTED_TIME.sub(lambda time: time[0].replace(".", ":"), text)
    text = _OFFSET_PREFIX.sub("", text.replace("\N{MINUS SIGN}", "-"))
    numeric = _DAY_AND_MONTH.match(text)
    if numeric and int(numeric[3 if day_first else 1]) > 12:
        raise ValueError("day and month are in the other order")
    try:
        parsed, control = (
            parser.parse(text, default=default, dayfirst=bool(numeric) and day_first, tzinfos=_get_offset)
            for default in _DEFAULTS
        )
    except OverflowError as error:
        raise ValueError("out of range") from error
    if parsed.date() != control.date():
        raise ValueError("a part of the date is missing")
    result: datetime | date = parsed if parsed == control else parsed.date()
    return result


def _get_offset(_name: str | None, offset_s: int | None) -> int | None:
    """Ignore abbreviations such as CEST, which are ambiguous, so that they are read as local time."""
    return offset_s
