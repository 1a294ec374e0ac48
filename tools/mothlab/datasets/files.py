"""Lists the files of a data set."""

from collections.abc import Collection
from pathlib import Path


def list_visible_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files below `directory` that have one of `suffixes`, except hidden files."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts)
        and path.is_file()
    )
