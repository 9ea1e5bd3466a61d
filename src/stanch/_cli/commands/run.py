"""`stanch run`."""

import sys
from pathlib import Path

import click

from ..._model.errors import StanchError, UsageError
from ..._model.report import Verdict
from ..._runner import run as running
from ..._runner.files import check_writable, descriptors_behind
from ..._runner.support import find_python, require_core
from ..exits import die_by
from ..options import recording_options
from ..terminal import STANDARD_OUTPUT, save_json, say, show, write


@click.command("run", context_settings={"allow_interspersed_args": False})
@recording_options
@click.option("--fail-on-leak", is_flag=True, help="Exit 1 if the program succeeded but leaked.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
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
        die_by(-outcome.status)
    return outcome.status or int(fail_on_leak and outcome.report.verdict is Verdict.LEAK)
