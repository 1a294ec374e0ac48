"""Event recordings in HDF5: Metavision's /CD/events table, or DSEC's /events/{x,y,p,t} columns."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  # registers the Blosc, Zstandard and LZ4 filters
import numpy as np

from mothtrap.errors import InputError
from mothtrap.events.columns import BLOCK_EVENT_COUNT, ColumnConverter, NotARecordingError, TimeUnit
from mothtrap.events.raw_reader import parse_sensor
from mothtrap.kernels.events import Events, Sensor

_ECF_FILTER = 36559


class Hdf5Recording:
    """An HDF5 file. `time_unit` applies to the DSEC layout only: Metavision's is always in microseconds."""

    start_time: datetime | None = None

    def __init__(self, path: Path, time_unit: TimeUnit | None = None) -> None:
        self.path = path
        self.warnings: list[str] = []
        self._time_unit = time_unit
        with h5py.File(path) as file:
            for dataset in self._find_datasets(file):
                self._check_filters(dataset)
            geometry = file.attrs.get("geometry")
        self.sensor: Sensor | None = None if geometry is None else parse_sensor(np.asarray(geometry).astype(str).item())

    def __iter__(self) -> Iterator[Events]:
        self.warnings = []
        with h5py.File(self.path) as file:
            datasets = self._find_datasets(file)
            is_table = len(datasets) == 1
            converter = ColumnConverter(self.path, "us" if is_table else self._time_unit)
            offset_us = int(np.asarray(file.get("t_offset", 0)).item())
            row_count = min(map(_count_written_rows, datasets))
            if row_count < max(map(len, datasets)):
                self.warnings.append(
                    f"{self.path} was not written to its end; its first {row_count:,} events were read"
                )
            for start in range(0, row_count, BLOCK_EVENT_COUNT):
                try:
                    blocks = [dataset[start : min(start + BLOCK_EVENT_COUNT, row_count)] for dataset in datasets]
                except OSError as error:
                    if not start:
                        raise InputError(f"{self.path} is damaged, and no event can be read: {error}") from error
                    self.warnings.append(f"{self.path} is damaged; its first {start:,} events were read")
                    return
                events = converter.convert(*([blocks[0][name] for name in "xypt"] if is_table else blocks))
                events["t"] += offset_us
                yield events

    def _find_datasets(self, file: h5py.File) -> list[h5py.Dataset]:
        """Return the one table, or the x, y, p and t columns."""
        table, columns = file.get("CD/events"), [file.get(f"events/{name}") for name in "xypt"]
        if _is_vector(table) and all(
            name in (table.dtype.names or ()) and table.dtype[name].kind in "biuf" for name in "xypt"
        ):
            return [table]
        if all(_is_vector(column) and column.dtype.kind in "biuf" for column in columns):
            return columns
        raise NotARecordingError(
            f"{self.path} is not an event recording: it has neither /CD/events nor /events of numbers x, y, p and t"
        )

    def _check_filters(self, dataset: h5py.Dataset) -> None:
        properties = dataset.id.get_create_plist()
        for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                plugin = (
                    "Prophesee's ECF. Install its HDF5 plugin (prophesee-ai/hdf5_ecf, which also comes with OpenEB "
                    "and the Metavision SDK)"
                    if code == _ECF_FILTER
                    else f"HDF5 filter {code}. Install its plugin"
                )
                raise InputError(f"{self.path} is compressed with {plugin} and set HDF5_PLUGIN_PATH to its directory.")


def _is_vector(node: object) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim == 1


def _count_written_rows(dataset: h5py.Dataset) -> int:
    """Exclude chunks that were allocated but never written, which would read as zeros."""
    return int(min(len(dataset), dataset.id.get_num_chunks() * dataset.chunks[0]) if dataset.chunks else len(dataset))
