"""Prophesee's RAW and DAT files: a text header, then a stream of words."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from mothtrap.errors import InputError
from mothtrap.events.columns import NotARecordingError
from mothtrap.events.stream_decoder import Encoding, StreamDecoder
from mothtrap.kernels.events import MAX_SIDE_PX, Events, Sensor

CHUNK_BYTES = 1 << 17

_HEADER_LINE = re.compile(rb"% ([!-~]*(?:[ \t\r][^\x00-\x08\x0a-\x0c\x0e-\x1f]*)?)\n")
_MAX_HEADER_BYTES = 1 << 20
_ENCODINGS: dict[str, Encoding] = {
    "EVT3": "EVT3",
    "3.0": "EVT3",
    "EVT2": "EVT2",
    "2.0": "EVT2",
    "EVT21": "EVT2.1",
    "2.1": "EVT2.1",
}
_VGA, _HD = Sensor(640, 480), Sensor(1280, 720)
# What OpenEB infers from the system_ID of a Prophesee camera if the header lacks the format or the geometry.
_DEFAULTS_BY_SYSTEM_ID: dict[int, tuple[Encoding, Sensor]] = {
    **dict.fromkeys((21, 23, 25, 28, 29, 33, 34, 35, 41, 151, 153, 161, 162), ("EVT2", _VGA)),
    **dict.fromkeys((26, 31, 39), ("EVT2", _HD)),
    **dict.fromkeys((40,), ("EVT3", _VGA)),
    **dict.fromkeys((30, 46, 48, 49, 50), ("EVT3", _HD)),
}
_FIRST_LITTLE_ENDIAN_SYSTEM_ID = 55
_SENSOR_BY_GENERATION = {"3.0": _VGA, "3.1": _VGA, "4.0": _HD, "4.1": _HD, "4.2": _HD}
_DAT_EVENT_KINDS = (b"\x00\x08", b"\x0c\x08")  # type and size


class RawRecording:
    """A RAW or DAT file, read `chunk_bytes` at a time."""

    def __init__(self, path: Path, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.path = path
        self.warnings: list[str] = []
        self.trigger_count = 0
        self._chunk_bytes = chunk_bytes
        with path.open("rb") as file:
            header = _read_header(file)
            if not (encoding := _find_encoding(header, file)):
                reason = "its header names no format" if header else "it does not start with a header of '% ' lines"
                raise NotARecordingError(f"{path} is not an event recording: {reason}")
            self.encoding = encoding
            self.sensor = _find_sensor(header)
            self.data_offset = file.tell()
        self.start_time = (
            None if self.encoding == "DAT" else _find_date(header)
        )  # a DAT file's is that of its conversion

    def __iter__(self) -> Iterator[Events]:
        decoder = StreamDecoder(self.encoding, self.sensor or Sensor(MAX_SIDE_PX, MAX_SIDE_PX))
        event_count = 0
        with self.path.open("rb") as file:
            file.seek(self.data_offset)
            while data := file.read(self._chunk_bytes):
                events = decoder.feed(data)
                event_count += len(events)
                if len(events):
                    yield events
        self.trigger_count = decoder.trigger_count
        if not event_count and (decoder.out_of_bounds_count or decoder.reserved_word_count):
            raise InputError(f"{self.path} is damaged or is not {self.encoding}: its data decode to no valid event")
        self.warnings = []
        if decoder.pending_byte_count:
            self.warnings.append(
                f"{self.path} is cut off in the middle of a word; its {event_count:,} events were read"
            )
        if decoder.out_of_bounds_count:
            self.warnings.append(
                f"{self.path}: {decoder.out_of_bounds_count:,} events outside the sensor were left out"
            )
        if not event_count:
            self.warnings.append(f"{self.path} holds no events")


def _read_header(file: BinaryIO) -> dict[str, str]:
    """Leave the file at the first byte that is not header. Data may itself begin with a percent sign."""
    header = {}
    start = 0
    while start < _MAX_HEADER_BYTES and (line := _HEADER_LINE.fullmatch(file.readline(_MAX_HEADER_BYTES))):
        start = file.tell()
        key, _, value = line[1].decode("latin-1").strip().partition(" ")
        if key == "end":
            break
        header[key.lower()] = value.strip()
    file.seek(start)
    return header


def _find_date(header: dict[str, str]) -> datetime | None:
    try:
        date = datetime.strptime(header.get("date", ""), "%Y-%m-%d %H:%M:%S")  # noqa: DTZ007
    except ValueError:
        return None
    return date if 2010 < date.year < 2200 else None  # not that of a clock that was never set


def _format_options(header: dict[str, str]) -> dict[str, str]:
    options = (option.partition("=") for option in header.get("format", "").split(";")[1:])
    return {name.strip(): value.strip() for name, _, value in options}


def _find_encoding(header: dict[str, str], file: BinaryIO) -> Encoding | None:
    if not header:
        return None
    name = header.get("format", header.get("evt", "")).split(";")[0].strip()
    if not name:
        data_offset = file.tell()
        if file.read(2) in _DAT_EVENT_KINDS:
            return "DAT"
        file.seek(data_offset)
        return _DEFAULTS_BY_SYSTEM_ID.get(_get_system_id(header), (None, None))[0]
    if name.upper() not in _ENCODINGS:
        raise ValueError(f"its format is {name[:20]!r}, not EVT3, EVT2 or EVT2.1")
    encoding = _ENCODINGS[name.upper()]
    return "EVT2.1 legacy" if encoding == "EVT2.1" and _is_legacy(header) else encoding


def _is_legacy(header: dict[str, str]) -> bool:
    if endianness := _format_options(header).get("endianness", header.get("endianness")):
        if endianness not in ("legacy", "little"):
            raise ValueError(f"its endianness is {endianness[:20]!r}, not legacy or little")
        return endianness == "legacy"
    return 0 < _get_system_id(header) < _FIRST_LITTLE_ENDIAN_SYSTEM_ID


def _get_system_id(header: dict[str, str]) -> int:
    """Return Prophesee's system_ID, or 0 if there is none. Other integrators number their own systems."""
    integrator = header.get("camera_integrator_name", header.get("integrator_name", "Prophesee"))
    system_id = header.get("system_id", "")
    return int(system_id) if integrator == "Prophesee" and system_id.isdecimal() else 0


def _find_sensor(header: dict[str, str]) -> Sensor | None:
    sizes = [
        f"{keys['width']}x{keys['height']}"
        for keys in (_format_options(header), header)
        if "width" in keys and "height" in keys
    ]
    if "geometry" in header:
        sizes.append(header["geometry"])
    if len(set(sizes)) > 1:
        raise ValueError(f"its header gives the sensor's size as both {sizes[0]} and {sizes[-1]}")
    if sizes:
        return parse_sensor(sizes[0])
    generation = header.get("sensor_generation", header.get("generation", ""))
    return _DEFAULTS_BY_SYSTEM_ID.get(_get_system_id(header), (None, None))[1] or _SENSOR_BY_GENERATION.get(generation)


def parse_sensor(geometry: str) -> Sensor:
    """Parse `geometry` as WIDTHxHEIGHT. Raise `ValueError` if it is malformed or out of range."""
    sides = re.fullmatch(r"(\d{1,4})x(\d{1,4})", geometry)
    if not sides or not all(0 < int(side) <= MAX_SIDE_PX for side in sides.groups()):
        raise ValueError(f"its sensor's size, {geometry[:20]!r}, is not within 1x1 to {MAX_SIDE_PX}x{MAX_SIDE_PX}")
    return Sensor(int(sides[1]), int(sides[2]))
