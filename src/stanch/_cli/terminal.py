"""Everything that the commands print."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from .._model.errors import StanchError
from .._model.report import Report
from .._report.json import render_json
from .._report.text import Look, render_text
from .._report.wording import printable
from .._runner.files import write_private
from .._runner.judging import Judged
from .._runner.rendering import render
from .._runner.rounds import Progress

STANDARD_OUTPUT = Path("-")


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


def say(message: str, detail: str = "") -> None:
    lines = [
        f"stanch: {printable(message)}",
        *(f"  {printable(each)}" for each in detail.splitlines()),
    ]
    write("\n".join(lines) + "\n", sys.stderr)


def look_of(stream: TextIO | None) -> Look:
    is_terminal = stream is not None and stream.isatty()
    return Look(
        width=min(shutil.get_terminal_size((100, 24)).columns, 110) if is_terminal else 100,
        colour=is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb",
        unicode=stream is not None and (stream.encoding or "").lower().startswith("utf"),
    )


def show(report: Report, stream: TextIO | None) -> None:
    write(render_text(report, look_of(stream)), stream)


def save_json(report: Report, path: Path | None) -> None:
    if path == STANDARD_OUTPUT:
        write(render_json(report), sys.stdout)
    elif path is not None:
        write_private(path, render_json(report))


def save(judged: Judged, form: str, path: Path) -> None:
    if path != STANDARD_OUTPUT:
        write_private(path, render(judged, form))
    elif form == "text":
        show(judged.report, sys.stdout)
    else:
        write(render(judged, form), sys.stdout)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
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
