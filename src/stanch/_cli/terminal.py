"""Messages and progress. This imports little, since every command starts with it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from .._model.errors import StanchError
from .._report.wording import printable


def write(text: str | bytes, stream: TextIO | None) -> None:
    """A reader that has gone away, as `head` does, is no error."""
    if stream is None:
        return
    encoding = stream.encoding or "ascii"
    try:
        if isinstance(text, bytes):
            stream.buffer.write(text)
        else:
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # Python would try again, and complain, as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise StanchError(f"Could not print the report: {error.strerror}.") from None


def as_message(message: str, detail: str = "") -> str:
    lines = [f"stanch: {message}", *(f"  {each}" for each in detail.splitlines())]
    return "".join(f"{printable(line)}\n" for line in lines)


def say(message: str, detail: str = "") -> None:
    write(as_message(message, detail), sys.stderr)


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
