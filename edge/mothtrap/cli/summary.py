"""Print the counts and diagnostics of a `process` run."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from mothtrap.batch.process import ProcessSummary

_MAX_SKIPPED_LINES = 30


def print_counts(summary: "ProcessSummary") -> None:
    """Print each night's counts to stdout."""
    for night, counts in sorted(summary.nights, key=lambda item: (item.record.trap, item.record.night)):
        click.echo(f"{night.trap}, night of {night.night}: {_format_count(sum(row.count for row in counts), 'visit')}")
        for row in counts:
            click.echo(f"{row.count:7}  {row.taxon}" + ("" if row.rank in ("species", "unknown") else f" ({row.rank})"))
        if night.undersized:
            click.echo(f"         and {_format_count(night.undersized, 'track')} under the size limit, not counted")
    if summary.frame_count:
        click.echo(f"Read {_format_count(summary.frame_count, 'frame')}.")
    if summary.flight_count is not None:
        click.echo(f"Followed {_format_count(summary.flight_count, 'flight')}.")
    if summary.retracted_count:
        click.echo(f"Retracted {_format_count(summary.retracted_count, 'record')} from an earlier run of this footage.")
    if summary.delivery and summary.delivery.sent:
        click.echo(f"Published {_format_count(summary.delivery.sent, 'message')}.")


def print_diagnostics(summary: "ProcessSummary", output_directory: Path) -> None:
    """Print the skipped files, notices and warnings to stderr."""
    diagnostics, delivery = summary.diagnostics, summary.delivery
    lines = [f"Ignored {kind}: {count:,}" for kind, count in sorted(diagnostics.ignored.items())]
    if diagnostics.skipped:
        lines.append(f"Skipped {_format_count(len(diagnostics.skipped), 'file')}:")
        lines += [f"  {file}: {reason}" for file, reason in sorted(diagnostics.skipped)[:_MAX_SKIPPED_LINES]]
    if len(diagnostics.skipped) > _MAX_SKIPPED_LINES:
        lines.append(f"  and more, in {output_directory / 'skipped.csv'}" if summary.frame_count else "  and more")
    lines += diagnostics.notices
    lines += [f"Warning: {warning}" for warning in diagnostics.warnings]
    if delivery and delivery.problem:
        pending = _format_count(delivery.waiting, "message")
        lines.append(f"Warning: {delivery.problem} The next run with --broker sends the {pending} waiting.")
    for line in lines:
        click.echo(click.format_filename(line), err=True)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
