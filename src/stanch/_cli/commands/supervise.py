"""`stanch supervise`."""

from contextlib import closing
from pathlib import Path

import click

from ..._metrics.settings import Telemetry
from ..._model.errors import UsageError
from ..._report.gate import load_gate
from ..._runner.launch.programs import script_or_command
from ..._runner.launch.python_choice import choose_python
from ..._runner.launch.python_requirements import require_core
from ..._runner.launch.tool_install import remove_tool_from_path
from ..._runner.watch.watcher import RecordingLimits
from ..._supervise.policy import RecycleLimits
from ..._supervise.settings import Settings, parse_memory_limit
from ..._supervise.supervisor import supervise
from ..._system.addresses import Address, parse_address
from ..exits import die_by
from ..metrics_options import telemetry_options
from ..options import count_option, duration_option, limit_options, parsed_by, size_option
from ..stderr_queue import StderrQueue
from ..terminal import say


@click.command("supervise", context_settings={"allow_interspersed_args": False})
@click.option(
    "--max-memory",
    metavar="SIZE",
    callback=parsed_by(parse_memory_limit, above_zero=True),
    help="Replace a copy before it and its children take this much: a size like 512MiB, or a "
    "share of the container's limit.  [default for a service: 80%]",
)
@size_option("--max-leaked", above_zero=True, help="Replace it when its leaks hold this much.")
@count_option("--max-units", least=1, help="Replace it after this many requests or tasks.")
@duration_option("--max-age", help="Replace it after this long, such as 6h.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=parsed_by(parse_address),
    help="Own this socket, so that no connection is refused. Each copy gets it as {fd}.",
)
@click.option(
    "--ready-cmd", metavar="CMD", help="A shell command that succeeds once a copy is ready."
)
@duration_option("--ready-timeout", default="2m", help="The longest that a copy may take to start.")
@duration_option(
    "--drain-timeout", default="30s", help="The longest that a copy may take to finish its work."
)
@click.option("--stop-first", is_flag=True, help="Never run two copies at once.")
@count_option(
    "--retries", least=0, help="It is a job: run it once, and up to N more times if it fails."
)
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Keep each copy's recording and report in a folder under this one.",
)
@count_option("--keep", least=1, default=20, help="How many of those folders to keep.")
@limit_options
@telemetry_options
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(
    max_memory: int | None,
    max_leaked: int | None,
    max_units: int | None,
    max_age: float | None,
    listen: Address | None,
    ready_cmd: str | None,
    ready_timeout: float,
    drain_timeout: float,
    stop_first: bool,
    retries: int | None,
    out: Path | None,
    keep: int,
    is_always_on: bool,
    cpu_share: float,
    disk_bytes: int,
    telemetry: Telemetry,
    words: tuple[str, ...],
) -> int:
    """Replace a leaking service in time, or retry a job.

    A copy is one start of COMMAND. It is replaced when it reaches one of the --max limits, or on
    SIGHUP: the new copy starts, and once it is ready the old one drains. Each copy's report goes
    to stderr.

    \b
      stanch supervise --max-memory 512MiB --listen :8000 -- uvicorn app:app --fd {fd}
      stanch supervise --max-memory 2GiB --out reports -- celery -A tasks worker
      stanch supervise --retries 2 --max-age 30m -- python review.py

    With --retries it is a job: a try that reaches a limit has failed, and stanch exits as the last
    try did.
    """
    require_core()
    if not words:
        raise UsageError("There is nothing to supervise. Add the command, as in: -- python app.py")
    remove_tool_from_path()
    chosen = choose_python(None)
    program = script_or_command(chosen.path, words[0], words[1:], prefer_command=True)
    if program.arguments[0] == chosen.path:
        chosen.announce(say)
    settings = Settings(
        program=program,
        recording=RecordingLimits(cpu_share, disk_bytes, is_always_on=is_always_on),
        limits=RecycleLimits(max_memory, max_leaked, max_units, max_age),
        listen=listen,
        ready_command=ready_cmd,
        ready_seconds=ready_timeout,
        drain_seconds=drain_timeout,
        stop_first=stop_first,
        retries=retries,
        out=out,
        keep=keep,
    )
    load_gate()  # Each report reads the configuration again, but a mistake should show at once.
    with closing(StderrQueue()) as messages:
        status = supervise(settings, telemetry, messages.say)
    if status < 0:
        die_by(-status)
    return status
