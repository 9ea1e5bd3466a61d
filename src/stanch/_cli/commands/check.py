"""`stanch check`."""

import signal
import sys
from pathlib import Path

import click

from ..._model.errors import UsageError
from ..._model.quantities import parse_duration
from ..._model.report import Verdict
from ..._runner import check as checking
from ..._runner.files import check_writable
from ..._runner.support import find_python, require_core
from ..._runner.target import TargetError, parse_target
from ..exits import EXIT_CODES, EXIT_FAILED, EXIT_INTERRUPTED
from ..options import parsed_by, recording_options
from ..terminal import STANDARD_OUTPUT, progress_bar, save_json, say, show

MOST_UNITS = 10**9


@click.command("check")
@click.argument("target")
@click.option(
    "--units",
    type=click.IntRange(1, MOST_UNITS),
    metavar="N",
    help="Make exactly this many calls, warm-up included.  [default: until sure]",
)
@recording_options
@click.option(
    "--timeout",
    metavar="TIME",
    default="60s",
    show_default=True,
    callback=parsed_by(parse_duration),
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
      stanch check app.smoke:turn --python .venv/bin/python --units 300 --json leaks.json

    Exits 0 for steady or bounded, 1 for a leak, 2 for wrong usage, 3 for inconclusive, 4 when the
    target or stanch failed, and 130 when interrupted.
    """
    require_core()
    parsed = parse_target(target)
    if timeout <= 0:
        raise UsageError("--timeout must be more than zero.")
    if json_path not in (None, STANDARD_OUTPUT) and json_path:
        check_writable(json_path, "--json")
    options = checking.CheckOptions(
        find_python(python), units, tolerance, timeout, out, show_output
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    with progress_bar(str(parsed)) as progress:
        outcome = checking.check(parsed, options, progress)
    report, failure = outcome.report, outcome.failure
    if report.error:
        say(report.error, failure.detail if isinstance(failure, TargetError) else "")
    try:
        if report.verdict is not Verdict.ERROR:
            show(report, sys.stderr if json_path == STANDARD_OUTPUT else sys.stdout)
    finally:
        save_json(report, json_path)
    if isinstance(failure, KeyboardInterrupt):
        return EXIT_INTERRUPTED
    return 0 if exit_zero else EXIT_FAILED if failure else EXIT_CODES[report.verdict]
