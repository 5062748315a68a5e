"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def progress_bar(
    description: str, total: int, show: bool | None, *, transient: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. With `show=None` it appears in a terminal or a notebook only."""
    console = None if show is False else Console(stderr=True)
    if console is None or not total or not (show or console.is_terminal or console.is_jupyter):
        yield lambda _: None
        return
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=transient,
        redirect_stdout=False,
    ) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))
