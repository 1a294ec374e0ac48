"""The messages that `process` collects about its input."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Diagnostics:
    """Skipped files, failures and warnings."""

    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The path of each file that could not be used, and the reason."""
    ignored: Counter[str] = field(default_factory=Counter)
    """The number of files that are not frames of a night, by kind."""
    warnings: dict[str, None] = field(default_factory=dict)
    """An ordered set."""
    notices: dict[str, None] = field(default_factory=dict)
    """An ordered set of statements about the model, such as that the site is outside its region."""
    errors: list[str] = field(default_factory=list)
    """Failures that let the other inputs proceed, but make the command fail."""

    def skip_file(self, path: Path, reason: str) -> None:
        """Record that `path` cannot be used."""
        self.skipped.append((str(path), reason))

    def warn(self, message: str) -> None:
        """Record `message`, once."""
        self.warnings[message] = None

    def merge(self, other: "Diagnostics") -> None:
        """Add the contents of `other`."""
        self.skipped += other.skipped
        self.ignored += other.ignored
        self.warnings |= other.warnings
        self.notices |= other.notices
        self.errors += other.errors
