"""Decide the capture time and camera of each photo and video in one directory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from pathlib import Path
from typing import Literal

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.file_names import (
    RAW_VIDEO_SUFFIXES,
    VIDEO_SUFFIXES,
    ParsedName,
    TimePattern,
    get_name_prefix,
    parse_file_name,
    parse_split_name,
)
from mothtrap.batch.timestamps import is_plausible_time, to_wall_seconds
from mothtrap.io.exif import read_exif_time
from mothtrap.io.images import UnreadableImageError
from mothtrap.records.visit import get_night_date

# Photos whose names give only the day get times from here on, far enough apart to be a time-lapse.
_NOMINAL_START = time(22)
_NOMINAL_INTERVAL_S = 10.0
_NOMINAL_DURATION_S = 13 * 3600
_MAX_CLOCK_DIFFERENCE_S = 600
_MAX_SINGLE_PHOTO_CAMERAS = 8
_NO_TIME = "no time in its name or EXIF"


@dataclass(frozen=True)
class TimeOptions:
    """The time options of `process`."""

    zone: tzinfo | None = None
    start: datetime | None = None
    """The start of footage that carries no time."""
    interval_s: float | None = None
    """The real time between the frames of a video, or between photos that carry no time."""
    pattern: TimePattern | None = None
    source: Literal["name", "exif"] | None = None
    """The time to trust where a photo's name and EXIF disagree."""


@dataclass(slots=True)
class TimedFile:
    """A photo or video with its capture time."""

    name: str
    parsed: ParsedName
    is_video: bool
    clock: datetime | None = None
    """Aware only if the file states a UTC offset. None if the file cannot be used."""
    clock_trusted: bool = True
    is_dated: bool = True
    """Whether the time comes from the file's name or metadata."""


class TimeResolver:
    """Assigns times to the files of `directory`, and reports to `diagnostics` those that get none."""

    def __init__(self, directory: Path, options: TimeOptions, diagnostics: Diagnostics) -> None:
        self._directory = directory
        self._options = options
        self._diagnostics = diagnostics

    def resolve_times(self, names: Sequence[str]) -> list[TimedFile]:
        """Return the files among `names` that have a time."""
        files = [self._parse_name(name) for name in names]
        named: defaultdict[tuple[str, int], list[TimedFile]] = defaultdict(list)
        for file in files:
            named[file.parsed.camera, len(file.parsed.clocks)].append(file)
        unnamed = named.pop(("", 0), [])
        for group in named.values():
            self._use_name_times(group)
        untimed = list(self._use_metadata_times(unnamed))
        self._assign_cameras_by_prefix([file for file in unnamed if file.clock and not file.parsed.camera])
        self._use_nominal_times(untimed, are_strays=any(file.clock and not file.is_video for file in files))
        if not self._options.interval_s and any(name.lower().endswith(tuple(RAW_VIDEO_SUFFIXES)) for name in names):
            self._diagnostics.warn(
                f"The raw video streams in {self._directory} have no timestamps, so their stated frame rate, or else "
                "25 frames a second, is assumed. --interval sets the real time between frames."
            )
        return [file for file in files if file.clock]

    def _parse_name(self, name: str) -> TimedFile:
        stem, dot, extension = name.rpartition(".")
        pattern = self._options.pattern
        parsed = pattern.parse_path(str(self._directory), stem) if pattern else parse_file_name(stem)
        return TimedFile(name, parsed, dot + extension.lower() in VIDEO_SUFFIXES)

    def _use_name_times(self, files: list[TimedFile]) -> None:
        """Choose the order of the date fields for one camera's files, and check a sample against EXIF."""
        photos = [] if self._options.source == "name" else [file for file in files if not file.is_video]
        sample = {file.name: file for file in photos[:: max(len(photos) // 2, 1)] + photos[-1:]}
        exif_times = [(file, exif_time) for file in sample.values() if (exif_time := self._read_capture_time(file))]
        order = self._choose_date_order(files, exif_times)
        for file in files:
            file.clock = None if order is None else file.parsed.clocks[order]
        is_consistent = all(self._is_same_time(file.clock, exif_time) for file, exif_time in exif_times)
        for file in [] if is_consistent else photos:
            if exif_time := self._read_capture_time(file):
                self._reconcile_with_exif(file, exif_time)
        for file in files:
            if file.clock is None:
                reason = (
                    "the order of day and month in its name is ambiguous: give --time-pattern, such as %d%m%Y%H%M%S"
                )
                self._diagnostics.skip_file(self._directory / file.name, reason)

    def _choose_date_order(self, files: list[TimedFile], exif_times: list[tuple[TimedFile, datetime]]) -> int | None:
        """Return an index into `ParsedName.clocks`, or None if it is ambiguous."""
        first = files[0].parsed
        if len(first.clocks) == 1:
            return 0
        columns = (
            [clock for file in files if (clock := file.parsed.clocks[order])] for order in range(len(first.clocks))
        )
        valid = {order: clocks for order, clocks in enumerate(columns) if len(clocks) == len(files)}
        for order, clocks in valid.items():
            is_confirmed = exif_times and all(
                self._is_same_time(file.parsed.clocks[order], t) for file, t in exif_times
            )
            if is_confirmed or all(clocks == others for others in valid.values()):
                return order
        # Only the right order joins the files on either side of midnight into one night.
        costs = {
            order: (not all(map(is_plausible_time, clocks)), len(set(map(get_night_date, clocks))))
            for order, clocks in valid.items()
        }
        best = [order for order, cost in costs.items() if cost == min(costs.values())]
        if not first.is_year_last and (0 in best or not best or costs[best[0]][0]):
            return 0
        return best[0] if len(best) == 1 else None

    def _read_capture_time(self, file: TimedFile) -> datetime | None:
        with suppress(UnreadableImageError):  # reported when the photo is decoded
            return read_exif_time(self._directory / file.name, use_modification_time=False)
        return None

    def _is_same_time(self, name_time: datetime | None, exif_time: datetime) -> bool:
        if name_time is None:
            return False
        zone = exif_time.tzinfo or self._options.zone
        if name_time.tzinfo and not zone:
            return True
        local_time = name_time.astimezone(zone) if name_time.tzinfo else name_time
        return abs(to_wall_seconds(local_time) - to_wall_seconds(exif_time)) <= _MAX_CLOCK_DIFFERENCE_S

    def _reconcile_with_exif(self, file: TimedFile, exif_time: datetime) -> None:
        name_time = file.clock
        if self._is_same_time(name_time, exif_time) or not is_plausible_time(exif_time):
            return
        if (
            name_time is None
            or self._options.source == "exif"
            or not is_plausible_time(name_time)
            or (exif_time.tzinfo and self._is_same_time(name_time.replace(tzinfo=UTC), exif_time))
        ):
            file.clock = exif_time
            return
        file.clock_trusted = False
        self._diagnostics.warn(
            f"The names and EXIF times of the photos in {self._directory} disagree. The names are used, with "
            "clock_trusted false. Choose with --time-source name or --time-source exif."
        )

    def _use_metadata_times(self, files: list[TimedFile]) -> Iterator[TimedFile]:
        """Yield the readable photos that still have no time."""
        for file in files:
            try:
                if not file.is_video:
                    file.clock = read_exif_time(self._directory / file.name)
                if not file.clock and (parsed := parse_split_name(str(self._directory), Path(file.name).stem)):
                    file.parsed, file.clock = parsed, parsed.clocks[0]
                if not file.clock and file.is_video:
                    self._use_video_time(file)
            except UnreadableImageError as error:
                self._diagnostics.skip_file(error.path, error.reason)
                continue
            if not file.clock:
                yield file

    def _use_video_time(self, file: TimedFile) -> None:
        from mothtrap.io.video import VideoReader  # PyAV is slow to import

        path, start = self._directory / file.name, self._options.start
        with VideoReader(path, self._options.interval_s) as video:
            creation_time, duration_s = video.creation_time, video.duration_s
        if not start and creation_time and is_plausible_time(creation_time):
            # The container's time is UTC, so only the configured zone can place it in a night.
            file.clock = creation_time if self._options.zone else creation_time.replace(tzinfo=None)
            return
        file.parsed = file.parsed._replace(camera=path.stem)
        file.clock = start or datetime.fromtimestamp(round(path.stat().st_mtime - duration_s), self._options.zone)
        file.is_dated, file.clock_trusted = False, start is not None
        if not start:
            self._diagnostics.warn(
                f"{path} carries no time, so it is assumed to end at its modification time, and its visits have "
                "clock_trusted false. --start sets the real time."
            )

    def _assign_cameras_by_prefix(self, files: list[TimedFile]) -> None:
        """Separate the cameras that share a directory, unless nearly every name has a prefix of its own."""
        prefixes = [get_name_prefix(file.name.rpartition(".")[0]) for file in files]
        if 1 < len(set(prefixes)) <= max(_MAX_SINGLE_PHOTO_CAMERAS, len(files) // 2):
            for file, prefix in zip(files, prefixes, strict=True):
                file.parsed = file.parsed._replace(camera=prefix)

    def _use_nominal_times(self, photos: list[TimedFile], *, are_strays: bool) -> None:
        by_day: defaultdict[date | None, list[TimedFile]] = defaultdict(list)
        for photo in photos:
            by_day[photo.parsed.day].append(photo)
        for day, files in by_day.items():
            start, interval_s = self._options.start, self._options.interval_s
            is_given = start is not None and interval_s is not None
            if not is_given and day:
                start = datetime.combine(day, _NOMINAL_START)
                interval_s = interval_s or min(_NOMINAL_INTERVAL_S, _NOMINAL_DURATION_S / len(files))
            if are_strays or start is None or interval_s is None:
                reason = _NO_TIME if are_strays else f"{_NO_TIME}: give --time-pattern, or --start and --interval"
                for file in files:
                    self._diagnostics.skip_file(self._directory / file.name, reason)
                continue
            if not is_given:
                self._diagnostics.warn(
                    f"The photos in {self._directory} have only a date. They are counted in the night that began "
                    "on that date, with nominal times and clock_trusted false. --start and --interval set real times."
                )
            for index, file in enumerate(sorted(files, key=lambda file: file.parsed.counter)):
                file.clock = start + timedelta(seconds=index * interval_s)
                file.is_dated, file.clock_trusted = False, is_given
