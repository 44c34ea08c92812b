"""Console output that the subcommands share."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from spinscout.core.progress import ProgressCallback, ProgressEvent
from spinscout.core.text import format_notes

_LOG_INTERVAL_S = 5
_LOG_BAR_WIDTH = 20  # characters


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a live bar on a terminal, and otherwise logs a line every few seconds."""
    if not sys.stderr.isatty():
        yield _create_progress_logger()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress_bar:
        task_id = progress_bar.add_task("Starting", total=1)
        yield lambda event: progress_bar.update(task_id, completed=event.fraction, description=event.text)


def print_lines(lines: Iterable[str]) -> None:
    """Print each string on a separate line."""
    for line in lines:
        print(line)


def print_notes(notes: Iterable[str]) -> None:
    """Print the notes of a summary."""
    print_lines(format_notes(notes))


def print_json(summary: dict[str, Any]) -> None:
    """Print a summary as indented JSON."""
    print(json.dumps(summary, indent=1))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows of equal length in left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _create_progress_logger() -> ProgressCallback:
    last_time = time.monotonic()

    def log_progress(event: ProgressEvent) -> None:
        nonlocal last_time
        if time.monotonic() - last_time > _LOG_INTERVAL_S:
            last_time = time.monotonic()
            bar = "#" * round(_LOG_BAR_WIDTH * event.fraction)
            print(f"[{bar:<{_LOG_BAR_WIDTH}}] {event.fraction:4.0%} {event.text}", flush=True)

    return log_progress
