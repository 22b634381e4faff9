"""A progress bar for long simulations."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from makeway_protocol.text import printable

_LONG_RUN = 5_000


@contextmanager
def progress_bar(title: str, steps: int) -> Iterator[Callable[[int], None] | None]:
    """Gives a function to call with the steps done, or None if the run is short or there is no terminal."""
    if steps < _LONG_RUN or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task(escape(printable(title)), total=steps)
        yield lambda done: progress.update(bar, completed=done)
