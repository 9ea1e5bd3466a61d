"""Print messages and progress bars. Every command loads this module, so it imports little."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from .._model.errors import StanchError
from .._model.quantities import format_size
from .._report.wording import printable

_REDRAW_SECONDS = 0.1


def write(text: str | bytes, stream: TextIO | None) -> None:
    write_all([text], stream, "report")


def write_all(pieces: Iterable[str | bytes], stream: TextIO | None, what: str) -> bool:
    """Write and flush. Returns False if the reader has gone, as `head` does, which is no error."""
    if stream is None:
        return False
    try:
        for piece in pieces:
            if isinstance(piece, bytes):
                stream.buffer.write(piece)
            else:
                stream.write(piece)
        stream.flush()
    except OSError as error:
        # Discard what is still buffered, or Python would flush it at exit and print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise StanchError(f"Could not print the {what}: {error.strerror}.") from None
        return False
    return True


def as_message(message: str, detail: str = "") -> str:
    lines = [f"stanch: {message}", *(f"  {each}" for each in detail.splitlines())]
    return "".join(f"{printable(line)}\n" for line in lines)


def say(message: str, detail: str = "") -> None:
    write(as_message(message, detail), sys.stderr)


@contextmanager
def progress_line(label: str) -> Iterator[Callable[[int], None]]:
    """Show a count of bytes on a terminal. Unlike a bar, this needs no library and little memory."""
    if sys.stderr is None or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda size: None
        return
    due = 0.0

    def update(size: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REDRAW_SECONDS
            found = f": {format_size(size)} of objects so far" if size else ""
            # A line that wrapped could not be erased, so wrapping is off while it is written.
            write(f"\r\x1b[?7l{printable(label)}{found}\x1b[K\x1b[?7h", sys.stderr)

    try:
        yield update
    finally:
        write("\r\x1b[K", sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task = bar.add_task(f"Importing {printable(label)}", total=None)
    calling = f"Calling {printable(label)}"
    bar.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total, description=calling)
    finally:
        with suppress(OSError):
            bar.stop()
