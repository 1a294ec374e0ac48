"""A progress bar with the remaining time, drawn on stderr if it is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager


@contextmanager
def show_progress_bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by a number of steps."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich import progress as bars  # slow to import
    from rich.console import Console

    label = bars.TextColumn("{task.description}", markup=False)
    columns = label, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn(), "left"
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task, steps)


def track_progress[Item](items: Iterable[Item], description: str, total: float | None = None) -> Iterator[Item]:
    """Yield `items`, and advance a progress bar by one step for each."""
    with show_progress_bar(description, len(items) if total is None and isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)
