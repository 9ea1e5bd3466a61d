"""Hand a report to the CI platform that runs stanch, through the files that it names."""

import os
from collections.abc import Callable
from pathlib import Path

from .._model.errors import StanchError
from .._model.report import Report
from .._recording.private_files import append_lines
from .markdown import render_markdown

_OUTPUT_FILES = ("DRONE_OUTPUT", "HARNESS_OUTPUT_FILE", "GITHUB_OUTPUT")
_SUMMARY_FILE = "GITHUB_STEP_SUMMARY"


def publish(report: Report, warn: Callable[[str], None]) -> None:
    """Append to the platform's files. One that cannot be written only causes a warning."""
    texts = dict.fromkeys(_OUTPUT_FILES, _outputs(report))
    texts[_SUMMARY_FILE] = render_markdown(report) + "\n"
    # Harness points two variables at one file, which must be written only once.
    variables = {os.environ[name]: name for name in texts if os.environ.get(name)}
    for path, name in variables.items():
        try:
            append_lines(Path(path), texts[name])
        except StanchError as error:
            warn(f"{error} Later steps will find nothing in ${name}.")


def _outputs(report: Report) -> str:
    """Format the variables. They are pasted into scripts, so none holds text from the program."""
    failing = report.gate.failing if report.gate else []
    rate = sum(each.cost.value for each in report.leaks)
    values = {
        "VERDICT": report.verdict,
        "GATE": report.gate.result if report.gate else None,
        "LEAKED_BYTES": report.leaked_bytes,
        "BYTES_PER_UNIT": None if report.leaked_bytes is None else rate,
        "FINGERPRINTS": ",".join(failing),
        "PEAK_BYTES": report.peak.needed_bytes if report.peak else None,
        "PEAK_OUTCOME": report.peak.outcome if report.peak else None,
    }
    return "".join(f"{name}={'' if value is None else value}\n" for name, value in values.items())
