"""Event recordings in iniVation's AEDAT 4 and in Event Stream format, decoded by the optional faery library."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from mothtrap.errors import InputError
from mothtrap.events.columns import ColumnConverter
from mothtrap.events.raw_reader import parse_sensor
from mothtrap.kernels.events import Events, Sensor


class FaeryRecording:
    """An .aedat4 or .es file."""

    start_time: datetime | None = None

    def __init__(self, path: Path) -> None:
        try:
            import faery
        except ModuleNotFoundError as error:
            raise InputError(f"{path} needs the faery library, from the `formats` extra.") from error
        self.path = path
        self.warnings: list[str] = []
        try:
            self._stream = faery.events_stream_from_file(
                path, file_type="es" if path.suffix.lower() == ".es" else "aedat"
            )
        except Exception as error:  # faery raises RuntimeError and plain Exception
            raise InputError(f"{path} cannot be read as an event recording: {error}") from error
        self.sensor: Sensor | None = parse_sensor("{}x{}".format(*self._stream.dimensions()))

    def __iter__(self) -> Iterator[Events]:
        self.warnings = []
        converter = ColumnConverter(self.path, "us")
        try:
            for packet in self._stream:
                if len(packet):
                    yield converter.convert(packet["x"], packet["y"], packet["on"], packet["t"])
        except RuntimeError as error:
            if not converter.event_count:
                raise InputError(f"{self.path} is damaged, and no event can be read: {error}") from error
            self.warnings.append(
                f"{self.path} is damaged or cut off; its first {converter.event_count:,} events were read"
            )
