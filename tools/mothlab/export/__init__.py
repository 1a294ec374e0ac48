"""Export records as tables for analysis, or as a package for publication."""

import shutil
import sqlite3
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from mothlab.export.camtrap_dp import write_camtrap_dp
from mothlab.export.darwin_core import write_darwin_core
from mothlab.export.mcc import write_mcc
from mothlab.export.publication import Publication, PublicationDetails
from mothlab.export.tidy import write_tidy
from mothlab.fleet.database import find_database, open_for_reading
from mothlab.fleet.selection import RecordFilter, Selection
from mothtrap.errors import InputError
from mothtrap.io.atomic_write import write_atomically

FORMATS = ("camtrap-dp", "dwca", "csv", "mcc")


@dataclass(frozen=True)
class ExportOptions:
    """What to export. `format` is one of `FORMATS`, and `include_media` applies to `camtrap-dp`."""

    format: str
    details: PublicationDetails = field(default_factory=PublicationDetails)
    filter: RecordFilter = field(default_factory=RecordFilter)
    include_media: bool = False


def export_records(source: Path, output_path: Path, options: ExportOptions) -> list[str]:
    """Write a directory, or a zip file for `dwca` or a `.zip` path. Return notes for the user."""
    if options.format == "dwca" and output_path.is_dir():
        output_path /= "dwca.zip"
    database_path = find_database(source).resolve()
    if output_path.resolve() in (database_path, database_path.parent):
        raise InputError(f"{output_path} holds the records themselves. Pass another path as --out.")
    is_zip = options.format == "dwca" or output_path.suffix.lower() == ".zip"
    if not is_zip and output_path.is_file():
        raise InputError(f"{output_path} is a file, but this format has several. Pass a directory or a .zip file.")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    # Nothing reaches `output_path` unless the whole export succeeds.
    with TemporaryDirectory(dir=output_path if output_path.is_dir() else output_path.parent, prefix=".export-") as name:
        temp_directory = Path(name)
        with open_for_reading(source) as connection:
            notes = _write_files(connection, database_path.parent, temp_directory, options)
        paths = sorted(filter(Path.is_file, temp_directory.rglob("*")))
        if is_zip:
            with write_atomically(output_path) as temp_path, ZipFile(temp_path, "w", ZIP_DEFLATED) as archive:
                for path in paths:
                    archive.write(path, path.relative_to(temp_directory))
        else:
            for path in paths:
                target = output_path / path.relative_to(temp_directory)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
    return notes


def _write_files(
    connection: sqlite3.Connection, data_directory: Path, output_directory: Path, options: ExportOptions
) -> list[str]:
    selection = Selection(connection, options.filter, allow_simulated=options.format in ("csv", "mcc"))
    notes = _list_notes(selection)
    if options.format == "csv":
        write_tidy(selection, output_directory)
    elif options.format == "mcc":
        write_mcc(selection, output_directory)
    else:
        publication = Publication(selection, options.details)
        if options.format == "dwca":
            write_darwin_core(publication, output_directory)
        else:
            write_camtrap_dp(publication, output_directory, data_directory if options.include_media else None)
        notes += publication.list_notes()
    return notes


def _list_notes(selection: Selection) -> list[str]:
    notes = []
    statuses = Counter(night.status for night in selection.nights if night.status not in ("complete", "not_run"))
    if statuses:
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        notes.append(f"No zero or absence is written for nights that are not complete: {counts}.")
    if night_count := sum(night.missing_visit_count > 0 for night in selection.nights):
        notes.append(f"Some visits of {night_count} nights have not arrived. Import the traps' cards to get them.")
    if selection.omitted_simulated_count:
        notes.append(f"{selection.omitted_simulated_count} simulated nights are left out.")
    if selection.is_simulated:
        notes.append("These records are simulated.")
    return notes
