"""Event recordings of every kind behind one reader."""

import warnings
from collections.abc import Iterator
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Protocol

from mothtrap.errors import InputError
from mothtrap.events.columns import TimeUnit
from mothtrap.events.csv_reader import CsvRecording
from mothtrap.events.faery_reader import FaeryRecording
from mothtrap.events.raw_reader import RawRecording
from mothtrap.kernels.events import Events, Sensor

SUFFIXES = (".raw", ".dat", ".h5", ".hdf5", ".csv", ".tsv", ".txt", ".aedat4", ".es")


class Recording(Protocol):
    """An open event file. Iteration yields its events in file order."""

    path: Path
    sensor: Sensor | None
    """None if the file does not say."""
    start_time: datetime | None
    """By the recording computer's clock, with no zone. None if the file does not say."""
    warnings: list[str]
    """What was wrong with the file; complete once it has been read."""

    def __iter__(self) -> Iterator[Events]: ...


def is_recording(path: Path) -> bool:
    """Return whether the suffix of `path` is that of an event format."""
    return path.suffix.lower() in SUFFIXES


def open_recording(path: Path, time_unit: TimeUnit | None = None) -> Recording:
    """Open `path` with the reader for its suffix. `time_unit` applies where the file does not state one.

    Raises `NotARecordingError` for another kind of file, and `InputError` for a recording that cannot be read.
    """
    try:
        match path.suffix.lower():
            case ".h5" | ".hdf5":
                from mothtrap.events.hdf5_reader import Hdf5Recording  # h5py is slow to import

                return Hdf5Recording(path, time_unit)
            case ".csv" | ".tsv" | ".txt":
                return CsvRecording(path, time_unit)
            case ".aedat4" | ".es":
                return FaeryRecording(path)
            case _:
                return RawRecording(path)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as an event recording: {reason}") from error


def read_events(path: str | PathLike[str], time_unit: TimeUnit | None = None) -> Iterator[Events]:
    """Yield a recording's events in file order, as arrays with fields x, y, p (0 or 1) and t (sensor microseconds).

    Reads RAW (EVT3, EVT2, EVT2.1), DAT, HDF5, CSV, AEDAT 4 and Event Stream. `time_unit` ("s", "ms", "us" or "ns")
    applies to a table that does not state its own. Raises `InputError` if no event can be read. A file that is cut off
    or damaged later yields the events before that point, and then a warning.
    """
    return _read_and_warn(open_recording(Path(path), time_unit))


def _read_and_warn(recording: Recording) -> Iterator[Events]:
    yield from recording
    for message in recording.warnings:
        warnings.warn(message, stacklevel=2)
