"""Progress on standard error: bars in a terminal or a notebook, and elsewhere a line in the log now and then."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

LOG = logging.getLogger("glot_jax.progress")
_SECONDS_BETWEEN_LINES = 15.0


class _LinesNowAndThen(logging.StreamHandler):
    def __init__(self) -> None:
        super().__init__()
        self._last_written = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() - self._last_written >= _SECONDS_BETWEEN_LINES:
            self._last_written = time.monotonic()
            super().emit(record)


@contextmanager
def lines_now_and_then() -> Iterator[None]:
    """Writes the log's lines to standard error, where no bar is shown."""
    lines, before = _LinesNowAndThen(), (LOG.level, LOG.propagate)
    LOG.addHandler(lines)
    LOG.setLevel(logging.INFO)
    LOG.propagate = False
    try:
        yield
    finally:
        LOG.removeHandler(lines)
        LOG.setLevel(before[0])
        LOG.propagate = before[1]


def note(text: str) -> None:
    LOG.info(text)


@contextmanager
def progress_bar(
    description: str, total: int, show: bool | None, *, transient: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. With `show=None` it appears in a terminal or a notebook only."""
    if show is False or not total:
        yield lambda _: None
        return
    console = Console(stderr=True)
    if not (show or console.is_terminal or console.is_jupyter):
        yield _counter(description, total)
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=transient, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


def _counter(description: str, total: int) -> Callable[[int], None]:
    began, done = time.monotonic(), 0

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        if 0 < done < total:
            left = timedelta(seconds=round((time.monotonic() - began) * (total - done) / done))
            note(f"{description}: {done:,} of {total:,}, about {left} left")

    return advance
