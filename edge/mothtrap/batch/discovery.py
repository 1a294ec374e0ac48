"""Find the photos, videos and event recordings in a set of files and directory trees."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.file_names import VIDEO_SUFFIXES, is_derived_image
from mothtrap.io.images import IMAGE_SUFFIXES

_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_DERIVED_DIRECTORIES = frozenset({"annotated", "crops", "overlays", "patches", "thumbnails", "thumbs"})
_SYSTEM_NAMES = frozenset(
    {"$recycle.bin", "@eadir", "__macosx", "desktop.ini", "lost+found", "system volume information", "thumbs.db"}
)
_OUTPUT_PREFIXES = (
    *("trap.db", "damaged-", "backup-", "reserve.bin", "crops", "annotated", "flights-", "flights.csv"),
    *("visits.csv", "counts.csv", "nights.csv", "boxes.csv", "skipped.csv", "unmatched_reviews.csv"),
)


class SourceDirectory(NamedTuple):
    """A directory that contains input files."""

    path: Path
    """Absolute, with symbolic links resolved."""
    label: str
    """The path relative to the input directory: empty, or ending in a slash."""
    is_complete: bool
    """False if only some of its files were given."""


class FileScanner:
    """Visits each file of `paths` once, skipping the results in `output_directory` and in other data directories."""

    def __init__(self, paths: Iterable[Path], output_directory: Path, diagnostics: Diagnostics) -> None:
        self.recordings: dict[Path, bool] = {}
        """Filled by the scan: each file with the suffix of an event recording, and whether it was given by name."""
        self._paths = list(paths)
        self._output_directory = output_directory.resolve()
        self._diagnostics = diagnostics
        self._visited: set[Path] = set()

    def scan_directories(self) -> Iterator[tuple[SourceDirectory, list[str]]]:
        """Yield each directory with the sorted names of its photos and videos."""
        for path in sorted(path.resolve() for path in self._paths if path.is_dir()):
            yield from self._scan_tree(path, "")
        named_files = defaultdict(set)
        for path in self._paths:
            if not path.is_dir():
                named_files[path.parent.resolve()].add(path.name)
        for directory, names in named_files.items():
            if directory not in self._visited:
                yield SourceDirectory(directory, "", False), self._select_media(directory, names)
            self.recordings |= {directory / name: True for name in names if directory / name in self.recordings}

    def _scan_tree(self, path: Path, label: str) -> Iterator[tuple[SourceDirectory, list[str]]]:
        if path in self._visited:
            return
        self._visited.add(path)
        file_names, subdirectories = self._list_directory(path)
        yield SourceDirectory(path, label, True), self._select_media(path, file_names)
        for name in sorted(subdirectories):
            if name.lower() in _DERIVED_DIRECTORIES:
                self._diagnostics.ignored["directories of crops or overlays"] += 1
            else:
                yield from self._scan_tree((path / name).resolve(), f"{label}{name}/")

    def _list_directory(self, path: Path) -> tuple[list[str], list[str]]:
        file_names, subdirectories = [], []
        holds_output = path == self._output_directory or os.path.exists(path / "trap.db")  # noqa: PTH110 (never raises)
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if holds_output and entry.name.startswith(_OUTPUT_PREFIXES):
                        continue
                    if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
                        self._diagnostics.ignored["hidden files"] += 1
                    elif entry.is_dir():
                        subdirectories.append(entry.name)
                    elif entry.is_file():
                        file_names.append(entry.name)
                    else:
                        self._diagnostics.skip_file(path / entry.name, "a broken link, or not a regular file")
        except OSError as error:
            self._diagnostics.skip_file(path, error.strerror or str(error))
        return file_names, subdirectories

    def _select_media(self, directory: Path, names: Iterable[str]) -> list[str]:
        selected = []
        for name in sorted(names):
            stem, dot, extension = name.rpartition(".")
            if name.startswith("."):
                self._diagnostics.ignored["hidden files"] += 1
            elif dot + extension.lower() not in _MEDIA_SUFFIXES:
                self._add_other_file(directory / name)
            elif is_derived_image(stem):
                self._diagnostics.ignored["crops and overlays"] += 1
            else:
                selected.append(name)
        return selected

    def _add_other_file(self, path: Path) -> None:
        from mothtrap.events.recordings import is_recording  # not needed for a directory of photos

        if is_recording(path):
            self.recordings[path] = False
        else:
            self._diagnostics.skip_file(path, "not a photo, video or event recording")
