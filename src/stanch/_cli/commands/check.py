"""`stanch check`."""

import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ..._model.errors import RecordingError, StanchError, UsageError
from ..._model.recording import read_recording, read_run
from ..._model.report import Verdict
from ..._recording.analyse_recording import AnalysedRecording
from ..._report.ci_outputs import publish
from ..._report.gate import load_gate
from ..._runner.check.checker import CheckOptions, check
from ..._runner.check.target import TargetError, parse_target
from ..._runner.launch.python_choice import choose_python
from ..._runner.launch.python_requirements import require_core
from ..._runner.launch.tool_install import remove_tool_from_path
from ..exits import (
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    EXIT_OF_GATE,
    EXIT_PASSED,
    take_stop_signals_as_interrupts,
)
from ..options import (
    PATH,
    config_option,
    count_option,
    duration_option,
    output_options,
    python_option,
    size_option,
)
from ..output import STANDARD_OUTPUT, check_destination, save, show
from ..terminal import progress_bar, say

_MOST_UNITS = 10**9


@click.command("check")
@click.argument("target")
@count_option(
    "--units",
    least=1,
    most=_MOST_UNITS,
    help="Make exactly this many calls, warm-up included.  [default: until sure]",
)
@python_option
@output_options
@click.option("--html", type=PATH, metavar="FILE", help="Also write the report as a page.")
@click.option("--junit", type=PATH, metavar="FILE", help="Also write the report as JUnit XML.")
@click.option("--markdown", type=PATH, metavar="FILE", help="Also write the report as Markdown.")
@size_option(
    "--max-leaked",
    help="Fail when leaks keep more than this in all, such as 200MiB. Give --units too.",
)
@size_option(
    "--max-peak", help="Fail when one call has more than this allocated at once, such as 100MiB."
)
@config_option
@duration_option(
    "--timeout",
    default="60s",
    help="The longest that one call may take. The import gets five times this.",
)
@click.option("--show-output", is_flag=True, help="Pass on what the target prints, to stderr.")
@click.option("--exit-zero", is_flag=True, help="Exit 0 whenever there is a report.")
def command(
    target: str,
    units: int | None,
    python: str | None,
    tolerance: int | None,
    json_path: Path | None,
    out: Path | None,
    html: Path | None,
    junit: Path | None,
    markdown: Path | None,
    max_leaked: int | None,
    max_peak: int | None,
    config: Path | None,
    timeout: float,
    show_output: bool,
    exit_zero: bool,
) -> int:
    """Call a function many times, and say what it keeps.

    TARGET is file.py:function or package.module:function. It may be async, takes no arguments, and
    should serve one request. It really is called, up to thousands of times, so fake a paid model
    or set --units.

    \b
      stanch check bot.py:answer_one
      stanch check bot.py:answer_one --units 300 --html leaks.html
      stanch check app.smoke:turn --python .venv/bin/python --json leaks.json

    Exits 0 for steady, bounded or only accepted leaks, 1 for a leak or a call over --max-peak, 2 for
    wrong usage, 3 for inconclusive, 4 when the target or stanch failed, and 130 when interrupted.
    Under Harness or GitHub Actions it also writes the step's outputs.
    """
    require_core()
    parsed = parse_target(target)
    wanted = {"json": json_path, "junit": junit, "markdown": markdown, "html": html}
    files = {form: path for form, path in wanted.items() if path}
    _check_files(files)
    gate = load_gate(config, max_leaked)
    remove_tool_from_path()
    chosen = choose_python(python)
    chosen.require_supported()
    chosen.announce(say)
    options = CheckOptions(chosen.path, units, tolerance, timeout, out, show_output, max_peak)
    take_stop_signals_as_interrupts()
    recordings = []
    with ExitStack() as stack:
        if html and not out:  # The HTML report needs the checkpoints themselves.
            folder = stack.enter_context(TemporaryDirectory(prefix="stanch-"))
            options = replace(options, out=Path(folder))
        with progress_bar(str(parsed)) as progress:
            outcome = check(parsed, options, progress)
        if html and options.out:
            with suppress(RecordingError):  # The report already says what went wrong.
                recordings = [read_recording(options.out, read_run(options.out))]
    report, failure = gate.apply(outcome.report), outcome.failure
    if report.error:
        say(report.error, failure.detail if isinstance(failure, TargetError) else "")
    try:
        if report.verdict is not Verdict.ERROR or (report.peak and report.peak.was_fatal):
            show(report, sys.stderr if STANDARD_OUTPUT in files.values() else sys.stdout)
    finally:
        publish(report, say)
        _save_all(AnalysedRecording(report, recordings), files)
    if isinstance(failure, KeyboardInterrupt):
        return EXIT_INTERRUPTED
    assert report.gate is not None
    status = EXIT_FAILED if failure else EXIT_OF_GATE[report.gate.result]
    return EXIT_PASSED if exit_zero else status


def _check_files(files: dict[str, Path]) -> None:
    taken: dict[str, str] = {}
    for form, path in files.items():
        check_destination(path, f"--{form}")
        other = taken.setdefault(os.path.abspath(path), form)
        if other != form and str(path) != os.devnull:
            raise UsageError(f"--{other} and --{form} both go to {path}. Give each its own file.")


def _save_all(analysed: AnalysedRecording, files: dict[str, Path]) -> None:
    errors = []
    for form, path in files.items():
        try:
            save(analysed, form, path)
        except StanchError as error:
            errors.append(error)
    if errors:
        raise errors[0]
