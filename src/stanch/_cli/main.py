"""The `stanch` command."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from .. import __version__
from .._model.errors import RecordingError, StanchError, UsageError
from .._model.quantities import parse_duration, parse_size
from .._model.report import Verdict
from .._report.text import Look, render_text
from .._runner import check as checking
from .._runner import run as running
from .._runner.files import check_writable, descriptors_behind, write_private
from .._runner.recorder import report_on
from .._runner.support import find_python, require_core
from .._runner.target import TargetError, parse_target
from .demo import run_demo
from .terminal import STANDARD_OUTPUT, progress_bar, save_json, say, show, write

Command = TypeVar("Command", bound=Callable[..., Any])

EXIT_USAGE, EXIT_FAILED, EXIT_INTERRUPTED = 2, 4, 130
EXIT_CODES = {
    Verdict.STEADY: 0,
    Verdict.BOUNDED: 0,
    Verdict.LEAK: 1,
    Verdict.INCONCLUSIVE: 3,
    Verdict.ERROR: EXIT_FAILED,
}
MOST_UNITS = 10**9


def _parsed_by(parse: Callable[[str], float]) -> Callable[..., float | None]:
    def callback(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
        try:
            return None if text is None else parse(text)
        except UsageError as error:
            raise UsageError(f"{option.opts[0]}: {error}") from None

    return callback


def _recording_options(command: Command) -> Command:
    path = click.Path(path_type=Path, readable=False, allow_dash=True)
    for option in (
        click.option("--out", type=path, metavar="DIR", help="Keep the recording in this folder."),
        click.option(
            "--json", "json_path", type=path, metavar="FILE", help="Also write the report as JSON."
        ),
        click.option(
            "--max-growth-per-unit",
            "tolerance",
            metavar="SIZE",
            callback=_parsed_by(parse_size),
            help="Growth to tolerate, such as 2KiB.  [default: 100]",
        ),
        click.option(
            "--python", metavar="EXE", help="Use this Python, which need not have stanch installed."
        ),
    ):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="stanch %(version)s")
def cli() -> None:
    """Find the variable that leaks memory in a Python agent.

    \b
      stanch demo                      see it work on a bundled bot
      stanch check bot.py:answer_one   call a function until there is a verdict
      stanch run bot.py --port 8000    watch a whole program
    """


@cli.command()
@click.argument("target")
@click.option(
    "--units",
    type=click.IntRange(1, MOST_UNITS),
    metavar="N",
    help="Make exactly this many calls, warm-up included.  [default: until sure]",
)
@_recording_options
@click.option(
    "--timeout",
    metavar="TIME",
    default="60s",
    show_default=True,
    callback=_parsed_by(parse_duration),
    help="The longest that one call may take. The import gets five times this.",
)
@click.option("--show-output", is_flag=True, help="Pass on what the target prints, to stderr.")
@click.option("--exit-zero", is_flag=True, help="Exit 0 whenever there is a report.")
def check(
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


@cli.command(context_settings={"allow_interspersed_args": False})
@_recording_options
@click.option("--fail-on-leak", is_flag=True, help="Exit 1 if the program succeeded but leaked.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    python: str | None,
    tolerance: int | None,
    json_path: Path | None,
    out: Path | None,
    fail_on_leak: bool,
    is_module: bool,
    program: str,
    arguments: tuple[str, ...],
) -> int:
    """Run a program as Python would, and say what it kept.

    The report goes to stderr when the program ends, however it ends; stop a server with Ctrl-C.
    Rates are per `with stanch.unit():` if the program marks units, and otherwise per second.
    Stanch's options go before PROGRAM; whatever follows it is the program's.

    \b
      stanch run agent.py --task review
      stanch run --json leaks.json -m app.worker

    Exits as the program did.
    """
    require_core()
    if json_path == STANDARD_OUTPUT:
        raise UsageError("--json needs a file here, since standard output is the program's.")
    if json_path:
        check_writable(json_path, "--json")
    what = running.Program(program, arguments, is_module)
    outcome = running.run(
        what, find_python(python), out, tolerance, say, keep=descriptors_behind(json_path)
    )
    if outcome.report.error:
        say(outcome.report.error)
    else:
        write("\n", sys.stderr)
        show(outcome.report, sys.stderr)
    try:
        save_json(outcome.report, json_path)
    except StanchError as error:
        say(str(error))
    if outcome.status < 0:
        _die_by(-outcome.status)
    return outcome.status or int(fail_on_leak and outcome.report.verdict is Verdict.LEAK)


@cli.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    show_default=True,
)
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write to this file."
)
def report(folder: Path, form: str, output: Path | None) -> int:
    """Judge a recording that --out kept, even while it is being made."""
    if output:
        check_writable(output, "--output")
    judged = report_on(folder)
    if form == "json":
        save_json(judged, output or STANDARD_OUTPUT)
    elif output:
        write_private(output, render_text(judged, Look()))
    else:
        show(judged, sys.stdout)
    return 0


@cli.command()
def demo() -> int:
    """Diagnose a small bundled bot, then show its fixed version passing."""
    require_core()
    run_demo()
    return 0


def _die_by(number: int) -> NoReturn:
    """So that the caller sees what it would have seen without stanch."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    sys.exit(128 + number)  # as process 1, which no signal of its own can kill


def main() -> NoReturn:
    try:
        code = cli.main(prog_name="stanch", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted.")
        code = EXIT_INTERRUPTED
    except StanchError as error:
        say(str(error))
        code = EXIT_USAGE if isinstance(error, UsageError | RecordingError) else EXIT_FAILED
    except Exception as error:
        # Python's own status for this is 1, which would read as "leak".
        if os.environ.get("STANCH_DEBUG"):
            raise
        say(f"Failed with {error!r}. Please report this; STANCH_DEBUG=1 shows the traceback.")
        code = EXIT_FAILED
    sys.exit(code)
