"""Reads a flight's event file as segments, and finds its measurements."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from mothlab.fleet.database import has_database, open_for_reading
from mothtrap.config.events import EventSettings
from mothtrap.errors import InputError
from mothtrap.events import recordings
from mothtrap.inference.point_clouds import SEGMENT_US, FlightMeasurements
from mothtrap.io.csv_tables import CsvRow, read_csv
from mothtrap.kernels.events import MAX_SIDE_PX, Events, Sensor, join_events, make_events
from mothtrap.records.flight import Flight
from mothtrap.store.crop_cache import get_crop_path

SUFFIXES = (".npy", *recordings.SUFFIXES)
LABELS_FILE = "labels.csv"
FILE_ALIASES = dict.fromkeys(["path", "filename", "file_name"], "file")
MAX_EVENT_COUNT = 20_000_000

_MAX_PARENT_DEPTH = 3
_OTHER_TABLE = re.compile(rb"^(?![%#]).*(file|path|track_id|scene|taxon)", re.IGNORECASE)
_DEFAULT_SENSOR_SIZE = ("x", 1280), ("y", 720)


class FlightMetadata(NamedTuple):
    """The measurements and origin of one event file."""

    measurements: FlightMeasurements
    is_simulated: bool = False


def is_events_file(path: Path) -> bool:
    """Return whether `path` is an event file, as opposed to another table in the same directory."""
    if path.suffix.lower() != ".csv":
        return path.suffix.lower() in SUFFIXES
    with path.open("rb") as file:
        return not _OTHER_TABLE.search(file.readline(1000))


@lru_cache(maxsize=1)
def read_track(path: Path) -> Events:
    """Return the time-sorted events of a stored segment, or of a recording of one insect."""
    chunks, event_count = [], 0
    for chunk in _load_saved_events(path) if path.suffix.lower() == ".npy" else recordings.read_events(path):
        chunks.append(chunk)
        if (event_count := event_count + len(chunk)) > MAX_EVENT_COUNT:
            raise InputError(f"{path} has over {MAX_EVENT_COUNT:,} events. Cut it into flights with mothtrap process.")
    events = join_events(chunks)
    return events.take(np.argsort(events["t"], kind="stable"))


def _load_saved_events(path: Path) -> Iterator[Events]:
    try:
        table = np.load(path, mmap_mode="r")[: MAX_EVENT_COUNT + 1]
        x, y, p, t = (np.asarray(table[field]) for field in "xypt")
        events = make_events(x, y, p > 0, t) if all(item.dtype.kind in "iu" for item in (x, y, t)) else None
    except (OSError, ValueError, IndexError, EOFError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a segment: it must hold events with fields x, y, p and t.") from error
    if events is None or min(x.min(initial=0), y.min(initial=0)) < 0 or np.any(np.maximum(x, y) >= MAX_SIDE_PX):
        raise InputError(f"{path} is not a segment: x and y must be whole pixels, and t whole microseconds.")
    yield events


@lru_cache(maxsize=1)
def read_segments(path: Path) -> list[Events]:
    """Split the file into 100 ms segments, ordered by descending event count."""
    events = read_track(path)
    if not len(events):
        raise InputError(f"{path} holds no events.")
    if path.suffix.lower() == ".npy" and np.ptp(events["t"]) < 1.1 * SEGMENT_US:
        return [events]
    windows = (events["t"] - events["t"][0]) // SEGMENT_US
    return sorted(np.split(events, np.flatnonzero(np.diff(windows)) + 1), key=len, reverse=True)


def parse_metadata(row: CsvRow) -> FlightMetadata:
    """Read the measurement columns and `simulated` from a row of a labels file."""
    values = {
        name: None if row.get_text(name).upper() == "NA" else row.get_optional_number(name)
        for name in FlightMeasurements._fields
    }
    for name, value in values.items():
        if value is not None and value <= 0:
            raise row.create_error(name, "must be above zero, or empty")
    return FlightMetadata(FlightMeasurements(**values), row.get_text("simulated").lower() in ("true", "1", "yes"))


def resolve_file_column(row: CsvRow, table: Path) -> Path:
    """Return the absolute path in the row's `file` column, which is relative to `table`."""
    return (table.parent / row.get_text("file").replace("\\", "/")).resolve()


class MetadataIndex:
    """Metadata by event file, from a labels file, a trap's database or the tracker."""

    def __init__(self) -> None:
        self.metadata: dict[Path, FlightMetadata] = {}
        self._searched_directories: set[Path] = set()

    def find_metadata(self, path: Path) -> FlightMetadata | None:
        """Search the parent directories of `path` for its metadata."""
        for directory in path.parents[:_MAX_PARENT_DEPTH]:
            if path not in self.metadata and directory not in self._searched_directories:
                self._searched_directories.add(directory)
                self.metadata = _read_directory_metadata(directory) | self.metadata
        return self.metadata.get(path)

    def get_measurements(self, path: Path) -> FlightMeasurements:
        """Return the stored measurements of `path`, or else its wingbeat as measured by the tracker."""
        if not self.find_metadata(path):
            self.metadata[path] = FlightMetadata(FlightMeasurements(_measure_wingbeat(read_track(path))))
        return self.metadata[path].measurements


def _read_directory_metadata(directory: Path) -> dict[Path, FlightMetadata]:
    if has_database(directory):
        with open_for_reading(directory) as database:
            rows = database.execute("SELECT body FROM flights WHERE has_crop")
            flights = (msgspec.json.decode(body, type=Flight) for (body,) in rows)
            return {
                get_crop_path(directory, "flight", item.trap, item.id): FlightMetadata(
                    FlightMeasurements.from_flight(item)
                )
                for item in flights
            }
    if (table := directory / LABELS_FILE).is_file():
        metadata = {resolve_file_column(row, table): parse_metadata(row) for row in read_csv(table, [], FILE_ALIASES)}
        return metadata if any(any(entry.measurements) for entry in metadata.values()) else {}
    return {}


def _measure_wingbeat(events: Events) -> float | None:
    from mothtrap.flight.pipeline import FlightPipeline

    sensor = Sensor(
        *(min(max(int(events[axis].max()) + 1, min_size), MAX_SIDE_PX) for axis, min_size in _DEFAULT_SENSOR_SIZE)
    )
    pipeline = FlightPipeline(EventSettings(), sensor, trap="", stream="")
    flights = [tracked.flight for tracked in pipeline.update(events) + pipeline.finish()]
    return max(flights, key=lambda flight: flight.events).wingbeat_hz if flights else None
