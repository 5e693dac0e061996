"""Progress reporting on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

_LOG_INTERVAL_SECONDS = 30


def track_progress[Item](items: Iterable[Item], total: int) -> Iterator[Item]:
    """Yield `items`, with a progress bar on a terminal and periodic log lines otherwise."""
    if total and sys.stderr.isatty():
        return _track_with_bar(items, total)
    return _track_with_log_lines(items, total)


def _track_with_bar[Item](items: Iterable[Item], total: int) -> Iterator[Item]:
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    console = Console(stderr=True)
    with progress.Progress(*columns, "left", console=console, refresh_per_second=2) as bar:
        yield from bar.track(items, total, update_period=0.5)


def _track_with_log_lines[Item](items: Iterable[Item], total: int) -> Iterator[Item]:
    start_time, next_log_seconds = time.monotonic(), 0.0
    for completed_count, item in enumerate(items, 1):
        yield item
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds >= next_log_seconds or completed_count == total:
            remaining_seconds = elapsed_seconds / completed_count * (total - completed_count)
            remaining_time = timedelta(seconds=round(remaining_seconds))
            print(f"{completed_count}/{total}, {remaining_time} left", file=sys.stderr)
            next_log_seconds = elapsed_seconds + _LOG_INTERVAL_SECONDS
