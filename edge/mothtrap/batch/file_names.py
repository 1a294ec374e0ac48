"""Parse the time, camera and counter from a trap's file and directory names."""

import re
from datetime import date, datetime, time
from typing import NamedTuple

from mothtrap.errors import InputError

RAW_VIDEO_SUFFIXES = frozenset({".h264", ".264", ".h265", ".hevc"})
VIDEO_SUFFIXES = RAW_VIDEO_SUFFIXES | {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv"}

_YEAR = r"(?:19|20)\d\d"
_DATE = rf"({_YEAR})[-_.]?(\d\d)[-_.]?(\d\d)"
_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST = (0, 1, 2), (2, 1, 0), (2, 0, 1)
# Each pattern captures three date fields, hour, minute, second and fraction. With it are the possible positions of
# year, month and day among the date fields. The patterns are tried in this order.
_TIMESTAMP_FORMS = [
    (re.compile(rf"(?<!\d){pattern}(?!\d)(?P<offset>Z(?![a-zA-Z])|\+\d\d:?\d\d(?!\d))?"), orders)
    for pattern, *orders in (
        (rf"({_YEAR})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d{{3}}|\d{{6}})?", _YEAR_FIRST),  # Motion, AMI, DIOPSIS
        (rf"{_DATE}[-_ T]{{1,3}}(\d\d)[-_:.h](\d\d)[-_:.m](\d\d)(?:(?:\.|-(?=\d{{6}}))(\d{{1,6}}))?", _YEAR_FIRST),
        (rf"{_DATE}[-_ T]{{1,3}}(\d\d)(\d\d)(\d\d)(\d{{3}})?", _YEAR_FIRST),
        (r"(\d\d)(\d\d)(\d\d)[-_]?(\d\d)(\d\d)(\d\d)()", _YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST),  # trail cameras
        (rf"{_DATE}(?:_?T_?|[-_ ](?=\d\d[-:h]\d\d$)|(?<=\d{{8}}))(\d\d)[-:h]?(\d\d)()()", _YEAR_FIRST),  # LepMon
        (
            rf"(\d\d)[-_.]?(\d\d)[-_.]?({_YEAR})[-_ T]{{0,3}}(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)()",
            _DAY_FIRST,
            _MONTH_FIRST,
        ),
    )
]
_DAY = re.compile(rf"(?<!\d){_DATE}(?!\d)")
_DIRECTORY_DAY = re.compile(rf"(?<!\d)({_YEAR})[-_./]?([01]\d)[-_./]?([0-3]\d)(?!\d)")
_TIME_OF_DAY = re.compile(r"(?<!\d)([01]\d|2[0-3])[-_:.h]([0-5]\d)[-_:.m]([0-5]\d)(?!\d)")
_NUMBER = re.compile(r"(?<!\d)\d{1,15}(?!\d)")
_GENERIC_WORD = r"(?:img|image|pxl|dsc[fn]?|pict|photo|frame|vid|video)"
# Before the time: Motion's event number, a camera's counter, or the date again.
_NOT_THE_CAMERA = re.compile(rf"{_DATE}|^{_GENERIC_WORD}[-_ ]?(\d*)(?![^-_ ])|^(\d+)[-_ ]*$", re.IGNORECASE)
_EVENT_AFTER_NAME = re.compile(r"(?<=[-_])(\d{1,15})-$")
_NUMBERS_AFTER_SERIAL = re.compile(r"(?<=^\d{15})[-_\d]+$")  # cellular cameras begin with their IMEI
_COUNTER_SUFFIX = re.compile(r"[^\W\d_]*\d{3,}$")
_BRACKET = re.compile(r"_HDR(\d{1,2})$", re.IGNORECASE)
_DERIVED = re.compile(r"_(?:crop|overlay)$", re.IGNORECASE)
_DIRECTORY_DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}[-_./ ]?[01]\d[-_./ ]?[0-3]\d(?:[-_ T]?\d\d[-_:.]?\d\d(?:[-_:.]?\d\d)?)?"
    rf"|[0-3]?\d[-_.][0-3]?\d[-_.]{_YEAR}|(?<=/){_YEAR}(?:[-_/][01]\d)?(?=/|$)|(?<=/)[12]\d[01]\d[0-3]\d(?=/|$))(?!\d)"
    r"|(?<=/DCIM/)\d{3}\w{5}(?=/|$)"
)
_GENERIC_DIRECTORIES = frozenset({"", "data", "dcim", "frames", "images", "photos", "pictures", "snapshots", "videos"})
_PATTERN_FIELDS = {"Y": _YEAR, "y": r"\d\d", "m": r"\d\d", "d": r"\d\d", "H": r"\d\d", "M": r"\d\d", "S": r"\d\d"}


class ParsedName(NamedTuple):
    """The fields of a file name."""

    camera: str = ""
    """The device name before the time, if any."""
    clocks: tuple[datetime | None, ...] = ()
    """The time under each possible order of day, month and year; None where that is invalid. Empty without a time."""
    is_year_last: bool = False
    """Whether no order in `clocks` is the conventional one."""
    day: date | None = None
    """The date of a name that has no time."""
    counter: int = 0
    """A number that increases through a night, such as Motion's event number."""
    frame_index: int = 0
    """Orders the files of one second."""
    bracket_index: int = 0


class TimePattern:
    """A `--time-pattern`: text with strptime's %Y, %y, %m, %d, %H, %M and %S. Raises InputError if it is invalid."""

    def __init__(self, text: str) -> None:
        codes = re.findall("%(.?)", text)
        if sorted(code.replace("y", "Y") for code in codes if code != "S") != sorted("YmdHM") or codes.count("S") > 1:
            raise InputError(
                f"--time-pattern {text!r} must contain each of %Y (or %y), %m, %d, %H and %M once, optionally %S, "
                "and no other code."
            )
        fields = re.sub(
            "%(.)", lambda code: f"(?P<{code[1].replace('y', 'Y')}>{_PATTERN_FIELDS[code[1]]})", re.escape(text)
        )
        self._regex = re.compile(rf"(?<!\d){fields}(?!\d)")

    def parse_path(self, directory: str, stem: str) -> ParsedName:
        """Parse the last valid match that ends in the file name `stem`. It may begin in `directory`."""
        stem_offset = len(directory) + 1
        for match in reversed(list(self._regex.finditer(f"{directory}/{stem}"))):
            fields = match.groupdict()
            clock = _build_clock(*(fields.get(code, "") for code in "YmdHMS"))
            if clock and match.end() > stem_offset:
                before, after = stem[: max(match.start() - stem_offset, 0)], stem[match.end() - stem_offset :]
                return _parse_timed_name(before, (clock,), after)
        return _parse_untimed_name(stem)


def parse_file_name(stem: str) -> ParsedName:
    """Parse a file name without its suffix."""
    for regex, orders in _TIMESTAMP_FORMS:
        for match in regex.finditer(stem):
            fields = match.groups("")
            clocks = tuple(_build_clock(fields[y], fields[m], fields[d], *fields[3:]) for y, m, d in orders)
            if any(clocks):
                parsed = _parse_timed_name(stem[: match.start()], clocks, stem[match.end() :])
                return parsed if orders[0] == _YEAR_FIRST else parsed._replace(is_year_last=True)
    return _parse_untimed_name(stem)


def parse_split_name(directory: str, stem: str) -> ParsedName | None:
    """Parse a name that has only the time of day, with the date from the path `directory`. Return None otherwise."""
    match, days = _TIME_OF_DAY.search(stem), list(_DIRECTORY_DAY.finditer(directory))
    if not match or not days or not (day := _build_date(days[-1])):
        return None
    clock = datetime.combine(day, time.fromisoformat(":".join(match.groups())))
    return _parse_timed_name(stem[: match.start()], (clock,), stem[match.end() :])


def get_name_prefix(stem: str) -> str:
    """Return the words before the counter of a name without a time, such as WS1 for 2023_WS1_0611_WSCT3059."""
    if not (counter := _COUNTER_SUFFIX.search(stem)):
        return ""
    words = re.split(r"[-_. ]+", stem[: counter.start()])
    return "_".join(word for word in words if not re.fullmatch(rf"\d*|{_GENERIC_WORD}", word, re.IGNORECASE))


def is_derived_image(stem: str) -> bool:
    """Return whether the name is that of a crop of a frame, or of an annotated frame."""
    return _DERIVED.search(stem) is not None


def get_camera_path(directory: str, hours: set[int]) -> tuple[str, ...]:
    """Return the parts of `directory` without dates, which are the same for all of one camera's directories.

    `hours` are those of the times of its files. A directory that is named after its only hour is omitted too.
    """
    parent, _, name = directory.rpartition("/")
    if len(hours) == 1 and name == f"{min(hours):02}" and _DIRECTORY_DAY.search(parent):
        directory = parent
    parts = (part.strip("-_. ") for part in _DIRECTORY_DATE.sub("", directory).split("/"))
    return tuple(part for part in parts if part.lower() not in _GENERIC_DIRECTORIES)


def _parse_timed_name(before: str, clocks: tuple[datetime | None, ...], after: str) -> ParsedName:
    numbers = [int(number) for number in _NUMBER.findall(after)] or [0]
    counter = numbers[-1]
    before = _NUMBERS_AFTER_SERIAL.sub("_.", before)
    if other := _NOT_THE_CAMERA.search(before):
        before = before[: other.start()] + before[other.end() :]
        counter = int((other[4] or other[5] or "0")[-15:]) or counter
    elif after.startswith("-") and (event := _EVENT_AFTER_NAME.search(before)):
        before, counter = before[: event.start()], int(event[1])
    bracket = _BRACKET.search(after)
    return ParsedName(before.strip("-_. "), clocks, False, None, counter, numbers[0], int(bracket[1]) if bracket else 0)


def _parse_untimed_name(stem: str) -> ParsedName:
    counter = int((_NUMBER.findall(stem) or [0])[-1])
    match = _DAY.search(stem)
    return ParsedName(day=_build_date(match) if match else None, counter=counter, frame_index=counter)


def _build_clock(
    year: str, month: str, day: str, hour: str, minute: str, second: str, fraction: str = "", offset: str = ""
) -> datetime | None:
    year = year if len(year) == 4 else f"20{year}"
    try:
        return datetime.fromisoformat(f"{year}-{month}-{day}T{hour}:{minute}:{second or '00'}.{fraction or 0}{offset}")
    except ValueError:
        return None


def _build_date(match: re.Match[str]) -> date | None:
    try:
        return date(*map(int, match.groups()))
    except ValueError:
        return None
