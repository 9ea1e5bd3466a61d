"""`stanch run`."""

import sys
from contextlib import closing
from pathlib import Path

import click

from ..._metrics.exporter import Exporter
from ..._metrics.settings import Telemetry
from ..._model.errors import StanchError, UsageError
from ..._recording.private_files import descriptors_behind
from ..._report.gate import load_gate
from ..._runner.launch import programs
from ..._runner.launch.python_choice import choose_python
from ..._runner.launch.python_requirements import require_core
from ..._runner.launch.tool_install import remove_tool_from_path
from ..._runner.run import Launcher
from ..._runner.watch.watcher import RecordingLimits, Watcher
from ..exits import die_by
from ..metrics_options import telemetry_options
from ..options import count_option, limit_options, output_options, python_option
from ..output import STANDARD_OUTPUT, check_destination, save_json, show
from ..stderr_queue import StderrQueue
from ..terminal import say, write

_ARGUMENTS = "stanch.arguments"


class _Run(click.Command):
    """Keeps the raw arguments, because click drops the `--` that says a command follows."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)


@click.command("run", cls=_Run, context_settings={"allow_interspersed_args": False})
@python_option
@output_options
@click.option(
    "--fail-on-leak",
    is_flag=True,
    help="Exit 1 if the program succeeded, but has a leak that is not accepted.",
)
@limit_options
@telemetry_options
@count_option(
    "--keep-earlier",
    "earlier_kept",
    least=1,
    most=1000,
    help="If --out holds a recording, as after a restart, set it aside, and keep the last N.",
)
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def command(
    context: click.Context,
    python: str | None,
    tolerance: int | None,
    json_path: Path | None,
    out: Path | None,
    fail_on_leak: bool,
    is_always_on: bool,
    cpu_share: float,
    disk_bytes: int,
    earlier_kept: int | None,
    telemetry: Telemetry,
    is_module: bool,
    program: str,
    arguments: tuple[str, ...],
) -> int:
    """Run a script, a module or a command, and say what its Python processes kept.

    The report goes to stderr when the program ends, however it ends; stop a server with Ctrl-C.
    Rates are per request, Celery task or agent run, or per `with stanch.unit():` if the program marks
    units, and otherwise per second. Stanch's options go before PROGRAM.

    \b
      stanch run agent.py --task review
      stanch run --json leaks.json -m app.worker
      stanch run --always-on --metrics 9464 -- uvicorn app:app
      stanch run --out recording -- gunicorn --workers 4 app:app

    Exits as the program did.
    """
    require_core()
    if json_path == STANDARD_OUTPUT:
        raise UsageError("--json needs a file here, since standard output is the program's.")
    check_destination(json_path, "--json")
    gate = load_gate()
    remove_tool_from_path()
    chosen = choose_python(python)
    if is_module:
        launched = programs.module(chosen.path, program, arguments)
    else:
        has_dashes = context.meta[_ARGUMENTS][: -len(arguments) - 1][-1:] == ["--"]
        launched = programs.script_or_command(
            chosen.path, program, arguments, prefer_command=has_dashes
        )
    if launched.arguments[0] == chosen.path:
        chosen.announce(say)
    launcher = Launcher(keep=descriptors_behind(json_path))
    limits = RecordingLimits(cpu_share, disk_bytes, earlier_kept, is_always_on)
    messages = StderrQueue()
    exporter = Exporter(telemetry, launched.name, messages.say)
    with (
        closing(messages),
        Watcher("run", launched.name, out, tolerance, messages.say, limits=limits) as watcher,
    ):
        outcome = launcher.run(launched, watcher, exporter)
    report = gate.apply(outcome.report)
    if report.error:
        say(report.error)
    else:
        write("\n", sys.stderr)
        show(report, sys.stderr)
    try:
        save_json(report, json_path)
    except StanchError as error:
        say(str(error))
    exporter.close(report)
    messages.close()
    if outcome.status < 0:
        die_by(-outcome.status)
    return outcome.status or int(fail_on_leak and report.fails)
