"""Identify event recordings by content, and the job that finds the flights in one."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.fingerprints import format_fingerprint, hash_to_integer
from mothtrap.batch.flight_plot import FlightPlot
from mothtrap.batch.options import ProcessOptions
from mothtrap.batch.recording_replay import DEFAULT_SENSOR, find_flights
from mothtrap.batch.run_index import RecordingSource, RunIndex
from mothtrap.batch.scheduler import ProgressCallback
from mothtrap.batch.timestamps import is_plausible_time
from mothtrap.config import Config
from mothtrap.config.model import ModelSettings
from mothtrap.errors import InputError
from mothtrap.events.calibration import Calibration, read_calibration
from mothtrap.events.columns import NotARecordingError, TimeUnit
from mothtrap.events.recordings import open_recording
from mothtrap.flight.pipeline import ClassifyFlight, FlightPipeline
from mothtrap.kernels.events import join_events, make_events
from mothtrap.records.flight import Flight
from mothtrap.store import Store
from mothtrap.store.crop_cache import encode_segment
from mothtrap.store.record_matching import match_records, score_flights

_FINGERPRINT_EVENT_COUNT = 4096
_DEFAULT_TRAP = "trap"
# Flight ids derive from the pipeline's trap, and must not change when the recording is assigned to another one.
_PIPELINE_TRAP = "archive"


class RecordingFile(NamedTuple):
    """A readable recording. `fingerprint` is the same in every file format."""

    path: Path
    fingerprint: str
    first_us: int
    header_time: datetime | None

    @property
    def name(self) -> str:
        """The file name as valid UTF-8."""
        return os.fsencode(self.path.name).decode(errors="backslashreplace")

    def has_origin_of(self, suffix: str, first_us: int) -> bool:
        """Return whether a file with this fingerprint is the same recording. A conversion may shift its timestamps."""
        return first_us == self.first_us or suffix != self.path.suffix.lower()


@dataclass
class RecordingResult:
    """The flights of a recording, with their encoded segments. It failed if `diagnostics.errors` is not empty."""

    flights: list[tuple[Flight, bytes | None]] = field(default_factory=list)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


@dataclass(frozen=True)
class RecordingJob:
    """Finds the flights in one recording or stereo pair, and writes their plot to `plot_path`."""

    file: RecordingFile
    source: RecordingSource
    config: Config
    options: ProcessOptions
    calibration: Calibration | None
    plot_path: Path
    file_count = 1

    def run(self, advance: ProgressCallback) -> RecordingResult:
        """Return the flights, or the error if the recording cannot be read."""
        result = RecordingResult()
        try:
            self._find_flights(result)
        except InputError as error:
            result.diagnostics.errors.append(str(error))
        advance(1)
        return result

    def _find_flights(self, result: RecordingResult) -> None:
        source, options, start = self.source, self.options, self.source.start
        recording = open_recording(self.file.path, options.time_unit)
        right = open_recording(options.right, options.time_unit) if options.right else None
        recording.start_time = start and start.replace(tzinfo=None)
        sensor = recording.sensor or (self.calibration.sensor if self.calibration else DEFAULT_SENSOR)
        pipeline = FlightPipeline(
            self.config.events,
            sensor,
            trap=_PIPELINE_TRAP,
            stream=source.id,
            calibration=self.calibration,
            classifier=_create_lazy_classifier(self.config.model),
        )
        plot = FlightPlot(sensor, is_stereo=right is not None)
        clock_trusted = start is None or is_plausible_time(start)
        for tracked in find_flights(pipeline, recording, right, start.tzinfo if start else None):
            plot.draw_path(tracked.path)
            flight = replace(
                tracked.flight, trap=source.trap, file=self.file.name, recording=source.id, clock_trusted=clock_trusted
            )
            result.flights.append((flight, None if tracked.segment is None else encode_segment(tracked.segment)))
        plot.save_png(self.plot_path)
        warnings = [
            *recording.warnings,
            *(f"{recording.path}: {text}" for text in pipeline.statistics.format_warnings()),
        ]
        if start and not clock_trusted:
            warnings.append(f"{recording.path} is dated {start:%Y-%m-%d}, so its flights have clock_trusted false.")
        if right:
            warnings += right.warnings
        if right and 2 * sum(flight.speed_m_s is not None for flight, _ in result.flights) < len(result.flights):
            warnings.append(
                "most flights were not found in the right recording, and have no speed or size: check that left and "
                "right are not swapped, that the cameras shared a clock, and that the calibration is theirs"
            )
        result.diagnostics.warnings = dict.fromkeys(warnings)


def identify_recordings(
    paths: dict[Path, bool], options: ProcessOptions, diagnostics: Diagnostics
) -> list[RecordingFile]:
    """Return one file for each distinct recording in `paths`, which is `FileScanner.recordings`.

    Another program's file is skipped unless it was given by name. An unreadable recording is an error in `diagnostics`.
    """
    copies: defaultdict[str, list[list[RecordingFile]]] = defaultdict(list)
    for path, is_named in sorted(paths.items()):
        if options.right and path.samefile(options.right) and len(paths) > 1:
            continue
        try:
            file = _identify_recording(path, options.time_unit)
        except InputError as error:
            if is_named or not isinstance(error, NotARecordingError):
                diagnostics.errors.append(str(error))
            else:
                diagnostics.ignored["tables and data files that are not event recordings"] += 1
            continue
        groups = copies[file.fingerprint]
        is_copy = (
            all(file.has_origin_of(other.path.suffix.lower(), other.first_us) for other in group) for group in groups
        )
        if group := next((group for group, matches in zip(groups, is_copy, strict=True) if matches), None):
            group.append(file)
        else:
            groups.append([file])
    return [_choose_copy(group, options, diagnostics) for groups in copies.values() for group in groups]


def read_stereo_calibration(files: list[RecordingFile], config: Config, options: ProcessOptions) -> Calibration | None:
    """Return the calibration of a stereo run, or None for one camera. Raises InputError if the options do not fit."""
    right, path = options.right, options.calibration or (config.events.calibration if options.right else None)
    if not right and not path:
        return None
    if not right or not path:
        raise InputError("stereo needs both --right and --calibration")
    if len(files) != 1:
        raise InputError(f"--right goes with one left recording, not {len(files)}")
    if right.samefile(files[0].path):
        raise InputError(f"{right} is given as both the left and the right recording")
    calibration = read_calibration(path)
    for recording_path in (files[0].path, right):
        sensor = open_recording(recording_path, options.time_unit).sensor
        calibration.check_sensor(sensor or calibration.sensor, str(recording_path))
    return calibration


def plan_recordings(
    files: list[RecordingFile], store: Store, config: Config, options: ProcessOptions, calibration: Calibration | None
) -> list[RecordingJob]:
    """Return a job for each file. A known recording keeps its trap and start time unless they are given."""
    index, jobs, stem_counts = RunIndex(store), [], Counter[str]()
    claimed_ids: set[str] = set()
    v1_zones = {flight.file: flight.start.tzinfo for flight in load_v1_flights(store) if flight.start}
    for file in files:
        stored = [source for source in index.list_recordings(file.fingerprint) if source.id not in claimed_ids]
        stored.sort(key=lambda source: source.first_us != file.first_us)
        previous = next((source for source in stored if file.has_origin_of(source.suffix, source.first_us)), None)
        source_id = previous.id if previous else file.fingerprint
        if not previous and (stored or source_id in claimed_ids):
            source_id = format_fingerprint(hash_to_integer(f"{file.fingerprint} {file.first_us}".encode()))
        claimed_ids.add(source_id)
        start = options.start or file.header_time
        if start and not start.tzinfo:
            start = start.replace(tzinfo=zone) if (zone := config.trap.timezone or v1_zones.get(file.name)) else None
        elif start and config.trap.timezone:
            start = start.astimezone(config.trap.timezone)
        source = RecordingSource(
            id=source_id,
            trap=config.trap.id or (previous.trap if previous else _DEFAULT_TRAP),
            suffix=file.path.suffix.lower(),
            first_us=file.first_us,
            start=start or (previous.start if previous else None),
        )
        stem_counts[file.path.stem] += 1
        number = stem_counts[file.path.stem]
        plot_path = store.directory.resolve() / f"flights-{file.path.stem}{f'-{number}' * (number > 1)}.png"
        jobs.append(RecordingJob(file, source, config, options, calibration, plot_path))
    return jobs


def load_v1_flights(store: Store) -> list[Flight]:
    """Return the flights that database version 1 stored for recordings, which it knew only by their file names."""
    query = "SELECT body FROM flights WHERE source IS NULL AND NOT retracted AND json_extract(body, '$.file') NOT NULL"
    rows = store.read(lambda connection: connection.execute(query).fetchall())
    return [msgspec.json.decode(body, type=Flight) for (body,) in rows]


def pop_replaced_v1_flights(v1_flights: list[Flight], file: RecordingFile, result: RecordingResult) -> list[Flight]:
    """Remove from `v1_flights` and return those of this recording: by its name if most match, else by exact times."""
    flights = [flight for flight, _ in result.flights]
    replaced = [old for old in v1_flights if old.file == file.name]
    if not replaced or 2 * len(match_records(replaced, flights, score_flights)) < min(len(flights), len(replaced)):
        spans = {(flight.start_us, flight.end_us, flight.events) for flight in flights}
        replaced = [old for old in v1_flights if (old.start_us, old.end_us, old.events) in spans]
    replaced_ids = {old.id for old in replaced}
    v1_flights[:] = [old for old in v1_flights if old.id not in replaced_ids]
    return replaced


def _identify_recording(path: Path, time_unit: TimeUnit | None) -> RecordingFile:
    recording, events = open_recording(path, time_unit), make_events()
    for chunk in recording:
        events = join_events([events, chunk[: 2 * _FINGERPRINT_EVENT_COUNT]])
        if len(events) > _FINGERPRINT_EVENT_COUNT:
            # Formats order the events of one timestamp differently, so the last timestamp is dropped.
            events = events[:_FINGERPRINT_EVENT_COUNT]
            events = events[is_earlier] if (is_earlier := events["t"] < events["t"][-1]).any() else events
            break
    first_us = int(events["t"].min()) if len(events) else 0
    table = np.column_stack([events["t"] - first_us, events["x"], events["y"], events["p"]]).astype("<i8")
    fingerprint = format_fingerprint(hash_to_integer(table[np.lexsort(table.T)].tobytes()))
    return RecordingFile(path, fingerprint, first_us, recording.start_time)


def _choose_copy(copies: list[RecordingFile], options: ProcessOptions, diagnostics: Diagnostics) -> RecordingFile:
    """Return the copy with the most events, with the start time that any of them states."""
    if len(copies) == 1:
        return copies[0]

    def rank_copy(file: RecordingFile) -> tuple[int, bool]:
        try:
            return sum(map(len, open_recording(file.path, options.time_unit))), file.header_time is not None
        except InputError:
            return 0, False

    best = max(copies, key=rank_copy)
    others = ", ".join(str(file.path) for file in copies if file is not best)
    diagnostics.warn(f"The same recording as {best.path} is in {others}. It is counted once.")
    return best._replace(header_time=next((file.header_time for file in (best, *copies) if file.header_time), None))


def _create_lazy_classifier(model: ModelSettings) -> ClassifyFlight:
    """The shipped bundle is loaded at the first flight. A configured bundle is validated immediately."""

    @cache
    def load_classifier() -> ClassifyFlight:
        from mothtrap.inference.flight_classifier import FlightClassifier

        return FlightClassifier(model)

    return load_classifier() if model.flight_bundle else lambda flight, segments: load_classifier()(flight, segments)
