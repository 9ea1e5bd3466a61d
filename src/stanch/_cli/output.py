"""Put a report on a terminal, or into the file that an option names."""

import os
import shutil
import sys
from pathlib import Path
from typing import TextIO

from .._model.report import Report
from .._recording.analyse_recording import AnalysedRecording
from .._recording.private_files import check_writable, write_private
from .._report.formats import render
from .._report.text import TextStyle, render_text
from .terminal import write

STANDARD_OUTPUT = Path("-")


def look_of(stream: TextIO | None) -> TextStyle:
    is_terminal = stream is not None and stream.isatty()
    return TextStyle(
        width=min(shutil.get_terminal_size((100, 24)).columns, 110) if is_terminal else 100,
        colour=is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb",
        unicode=stream is not None and (stream.encoding or "").lower().startswith("utf"),
    )


def show(report: Report, stream: TextIO | None) -> None:
    write(render_text(report, look_of(stream)), stream)


def check_destination(path: Path | None, option: str) -> None:
    if path and path != STANDARD_OUTPUT:
        check_writable(path, option)


def save(analysed: AnalysedRecording, form: str, path: Path) -> None:
    if path != STANDARD_OUTPUT:
        write_private(path, render(analysed, form))
    elif form == "text":
        show(analysed.report, sys.stdout)
    else:
        write(render(analysed, form), sys.stdout)


def save_json(report: Report, path: Path | None) -> None:
    if path is not None:
        save(AnalysedRecording(report, []), "json", path)
