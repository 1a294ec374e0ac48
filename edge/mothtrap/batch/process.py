"""`mothtrap process`: plan a job for each camera night and recording, run them, and store and publish the results."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, NamedTuple

from mothtrap.batch.box_spool import BoxSpool
from mothtrap.batch.csv_export import write_boxes, write_or_remove_csv, write_tables
from mothtrap.batch.deduplication import merge_copies
from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.discovery import FileScanner
from mothtrap.batch.file_names import TimePattern
from mothtrap.batch.file_times import TimeOptions
from mothtrap.batch.options import ProcessOptions
from mothtrap.batch.output_directory import open_output_directory, protect_tables
from mothtrap.batch.planning import SequencePlan, plan_sequences
from mothtrap.batch.result_writer import ResultWriter
from mothtrap.batch.run_index import RunIndex
from mothtrap.batch.scheduler import JobChain, create_process_pool, run_chains
from mothtrap.batch.sequences import FrameSequence, build_sequences
from mothtrap.config import Config
from mothtrap.errors import InputError, MothtrapError
from mothtrap.io.progress import show_progress_bar
from mothtrap.records.flight import Flight
from mothtrap.records.mqtt_codec import make_night_id
from mothtrap.records.night import Night, TaxonCount, get_reported_status
from mothtrap.store import Store

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from mothtrap.batch.recordings import RecordingFile, RecordingJob
    from mothtrap.events.calibration import Calibration
    from mothtrap.uplink.publisher import Delivery

__all__ = ["ProcessOptions", "ProcessSummary", "process_inputs"]

_PUBLISH_INTERVAL_S = 30.0
# Below this much input, starting worker processes takes longer than they save.
_MIN_PARALLEL_BYTES = 8_000_000
# More decoder threads than this only wait for the one thread that tracks.
_MAX_DECODER_THREADS = 8


class NightSummary(NamedTuple):
    """A stored night, and its counts with reviews applied."""

    record: Night
    counts: tuple[TaxonCount, ...]


@dataclass
class ProcessSummary:
    """Filled as the run proceeds, so that it can also be printed after an error."""

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    nights: list[NightSummary] = field(default_factory=list)
    frame_count: int = 0
    retracted_count: int = 0
    flight_count: int | None = None
    """None if no recording was read."""
    delivery: "Delivery | None" = None


def process_inputs(
    paths: Sequence[Path],
    output_directory: Path,
    config: Config,
    options: ProcessOptions,
    summary: ProcessSummary,
    executor: "Executor | None" = None,
) -> None:
    """Count the insects in `paths`, and write the results to `output_directory`.

    Jobs run on `executor`, whose workers must see the same absolute paths. Without one they use `options.jobs` local
    cores. Raises InputError if nothing can be read, or, after processing the rest, if any event recording cannot.
    """
    diagnostics = summary.diagnostics
    scanner = FileScanner(paths, output_directory, diagnostics)
    pattern = TimePattern(options.time_pattern) if options.time_pattern else None
    time_options = TimeOptions(config.trap.timezone, options.start, options.interval_s, pattern, options.time_source)
    sequences = merge_copies(build_sequences(scanner.scan_directories(), time_options, diagnostics), diagnostics)
    recordings, calibration = _open_recordings(scanner.recordings, config, options, diagnostics)
    if options.start and not recordings and all(sequence.is_dated for sequence in sequences):
        diagnostics.warn("--start was ignored, since the files carry their own times.")
    if sequences or recordings:
        with ExitStack() as stack:
            store = stack.enter_context(open_output_directory(output_directory, config.storage, diagnostics.warn))
            run = _ProcessRun(store, config, options, summary, stack)
            run.run_jobs(sequences, recordings, calibration, executor)
    if diagnostics.errors:
        raise InputError("\n".join(diagnostics.errors))
    if not sequences and not recordings:
        raise InputError(f"Found no photos, videos or event recordings to use in {', '.join(map(str, paths))}.")
    if not recordings and not summary.frame_count:
        raise InputError("None of the photos or videos could be read.")


def _open_recordings(
    paths: dict[Path, bool], config: Config, options: ProcessOptions, diagnostics: Diagnostics
) -> tuple[list["RecordingFile"], "Calibration | None"]:
    if not paths:
        if options.right or options.calibration:
            raise InputError("--right and --calibration are for event recordings, and no left recording was given.")
        return [], None
    from mothtrap.batch.recordings import identify_recordings, read_stereo_calibration  # photos need none of it

    if not (files := identify_recordings(paths, options, diagnostics)):
        return [], None
    if options.start and len(files) > 1:
        raise InputError(f"--start sets the time of one event recording, but {len(files)} were given.")
    if options.start and not (options.start.tzinfo or config.trap.timezone):
        raise InputError("--start needs a UTC offset or --timezone.")
    return files, read_stereo_calibration(files, config, options)


class _ProcessRun:
    """Creates the jobs of one run, and is the only writer of their results."""

    def __init__(
        self, store: Store, config: Config, options: ProcessOptions, summary: ProcessSummary, stack: ExitStack
    ) -> None:
        self._store, self._config, self._options, self._summary, self._stack = store, config, options, summary, stack
        self._writer, self._index = ResultWriter(store, config, simulated=options.simulated), RunIndex(store)
        self._run_id = os.urandom(8).hex()
        self._thread_count = 1
        self._remaining: Counter[tuple[str, date]] = Counter()
        self._camera_counts: Counter[str] = Counter()
        self._video_counts: Counter[str] = Counter()
        self._boxes = BoxSpool(stack.enter_context(TemporaryFile(dir=store.directory)))  # noqa: SIM115
        self._box_ranges: list[tuple[str, float, str, int, int]] = []
        self._boxed_ids: set[str] = set()
        self._quarantined_count = len(store.quarantined_paths)
        self._published_s = time.monotonic()

    def run_jobs(
        self,
        sequences: list[FrameSequence],
        recordings: list["RecordingFile"],
        calibration: "Calibration | None",
        executor: "Executor | None",
    ) -> None:
        cameras = plan_sequences(sequences, self._store, self._config.trap.id, self._summary.diagnostics)
        self._remaining.update((plan.trap, plan.sequence.night) for plans in cameras for plan in plans)
        self._camera_counts.update(trap for plans in cameras for trap in {plan.trap for plan in plans})
        chains: list[JobChain] = []
        if recordings:
            from mothtrap.batch.recordings import load_v1_flights, plan_recordings

            jobs = plan_recordings(recordings, self._store, self._config, self._options, calibration)
            chains += map(partial(self._process_recording, load_v1_flights(self._store)), jobs)
        chains += map(self._process_camera, cameras)
        samples = [(sequence[0].path, len(sequence)) for sequence in sequences] + [
            (file.path, 1) for file in recordings
        ]
        if executor is None:
            is_large = sum(path.stat().st_size * file_count for path, file_count in samples) >= _MIN_PARALLEL_BYTES
            worker_count = min(self._options.jobs, len(chains)) if is_large else 1
            self._thread_count = min(self._options.jobs // worker_count, _MAX_DECODER_THREADS)
            executor = self._stack.enter_context(create_process_pool(worker_count)) if worker_count > 1 else None
        try:
            with show_progress_bar("Counting", sum(file_count for _, file_count in samples)) as advance:
                run_chains(chains, executor, advance)
        finally:  # an interrupted run still exports what it stored
            self._export_tables()
        self._publish_records()

    def _process_camera(self, plans: list[SequencePlan]) -> JobChain:
        from mothtrap.batch.jobs import SheetJob  # event recordings need none of what it imports

        summary, options = self._summary, self._options
        for plan in plans:
            result = yield SheetJob(
                config=self._config,
                run_id=self._run_id,
                sequence=plan.sequence,
                trap=plan.trap,
                source_id=plan.source_id,
                checkpoints=self._load_previous_checkpoints(plan),
                interval_s=options.interval_s,
                thread_count=self._thread_count,
                with_boxes=options.boxes,
                video_path=self._get_video_path(plan) if options.annotate else None,
            )
            key = (plan.trap, plan.sequence.night)
            self._remaining[key] -= 1
            self._writer.write_sequence(plan, result, is_last_of_night=not self._remaining[key])
            summary.frame_count += result.frame_count
            if options.boxes:
                offset = self._boxes.file.tell()
                end = offset + self._boxes.file.write(result.boxes)
                self._box_ranges.append((plan.trap, plan.sequence.start_s, plan.camera, offset, end))
                self._boxed_ids.update(result.visits)
            if not self._remaining[key]:
                self._summarise_night(*key)
            self._finish_job(result.diagnostics)

    def _process_recording(self, v1_flights: list[Flight], job: "RecordingJob") -> JobChain:
        from mothtrap.batch.recordings import pop_replaced_v1_flights

        result = yield job
        if not result.diagnostics.errors:
            self._writer.write_recording(job, result, pop_replaced_v1_flights(v1_flights, job.file, result))
            self._summary.flight_count = (self._summary.flight_count or 0) + len(result.flights)
        self._finish_job(result.diagnostics)

    def _load_previous_checkpoints(self, plan: SequencePlan) -> bytes | None:
        """Return the tracker state at the end of the camera's previous night, from this run or an earlier one."""
        replaced_ids = {replacement.source.id for replacement in plan.replacements}
        for trap in (plan.trap, *(replacement.source.trap for replacement in plan.replacements)):
            sources = self._index.list_previous_sources(trap, plan.sequence.night)
            is_one_camera = len({source.camera for source in sources}) == self._camera_counts[plan.trap] == 1
            candidates = [
                source
                for source in sources
                if (is_one_camera or source.camera == plan.camera)
                and source.id not in replaced_ids
                and source.clock_trusted == plan.sequence.clock_trusted  # else their order is unknown
            ]
            if candidates:
                return self._index.load_checkpoints(max(candidates, key=lambda source: source.end).id)
        return None

    def _get_video_path(self, plan: SequencePlan) -> Path:
        name = f"{plan.trap}-{plan.sequence.night}"
        self._video_counts[name] += 1
        number = self._video_counts[name]
        return self._store.directory.resolve() / "annotated" / f"{name}{f'-{number}' * (number > 1)}.mp4"

    def _summarise_night(self, trap: str, night: date) -> None:
        record = self._store.get(Night, trap, make_night_id(trap, night))
        if record is None or record.state == "retracted":
            return
        self._summary.nights.append(NightSummary(record, self._store.count_taxa(trap, night)))
        if get_reported_status(record) == "degraded":
            self._summary.diagnostics.warn(
                f"{trap}, night of {night}: the images are dark, overexposed or unreadable for much of the night. "
                "It is marked as degraded, and never reported as an absence."
            )

    def _finish_job(self, diagnostics: Diagnostics) -> None:
        self._summary.diagnostics.merge(diagnostics)
        self._summary.retracted_count = self._writer.retracted_count
        if self._store.buffered_write_count:
            raise MothtrapError(f"The disk of {self._store.directory} is full. Free some space, and run again.")
        if time.monotonic() - self._published_s >= _PUBLISH_INTERVAL_S:
            self._publish_records()

    def _export_tables(self) -> None:
        store, diagnostics = self._store, self._summary.diagnostics
        if len(store.quarantined_paths) > self._quarantined_count:
            protect_tables(store, diagnostics.warn)
        with_flights = self._summary.flight_count is not None
        if unmatched_count := store.read(partial(write_tables, directory=store.directory, with_flights=with_flights)):
            diagnostics.warn(
                f"{unmatched_count} reviews belong to records that are no longer found. They are kept, and listed in "
                f"{store.directory / 'unmatched_reviews.csv'}."
            )
        if self._options.boxes or (store.directory / "boxes.csv").exists():
            rows = self._iter_box_rows()
            store.read(partial(write_boxes, directory=store.directory, new_ids=self._boxed_ids, new_rows=rows))
        write_or_remove_csv(store.directory / "skipped.csv", ["file", "reason"], sorted(diagnostics.skipped))
        if store.dropped_crop_count:
            diagnostics.warn(f"{store.dropped_crop_count} crops were dropped for lack of space; see [storage].")

    def _iter_box_rows(self) -> Iterator[tuple[object, ...]]:
        for *_, start, end in sorted(self._box_ranges):
            yield from self._boxes.iter_rows(self._boxed_ids, start, end)

    def _publish_records(self) -> None:
        """After one failure the broker is not tried again: the messages stay in the outbox for the next run."""
        previous = self._summary.delivery
        if previous and previous.problem:
            self._summary.delivery = previous._replace(waiting=len(self._store.outbox))
        elif self._config.broker.url:
            from mothtrap.uplink.publisher import send_waiting

            delivery = send_waiting(self._store, self._config.broker)
            self._summary.delivery = delivery._replace(sent=delivery.sent + (previous.sent if previous else 0))
        self._published_s = time.monotonic()
