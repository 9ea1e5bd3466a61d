"""`stanch attach`."""

import signal
import sys
from pathlib import Path

import click

from ..._analysis.gate import load_gate
from ..._model.errors import UsageError
from ..._model.quantities import parse_duration
from ..._runner.attach import DEFAULT_SECONDS, AttachOptions, attach
from ..._runner.files import check_writable
from ..._runner.support import require_core
from ..options import output_options, parsed_by
from ..terminal import STANDARD_OUTPUT, save_json, say, show


@click.command("attach")
@click.argument("pid", type=click.IntRange(min=1))
@click.option(
    "--duration",
    "seconds",
    metavar="TIME",
    callback=parsed_by(parse_duration),
    help=f"Watch for this long.  [default: {DEFAULT_SECONDS}s, or not at all if its probe has seen enough]",
)
@click.option("--inject", is_flag=True, help="Before Python 3.14, load the probe with gdb.")
@output_options
@click.option("--fail-on-leak", is_flag=True, help="Exit 1 for a leak.")
def command(
    pid: int,
    seconds: float | None,
    inject: bool,
    tolerance: int | None,
    json_path: Path | None,
    out: Path | None,
    fail_on_leak: bool,
) -> int:
    """Say what a running program keeps, and leave it running.

    It works on a program under stanch run or stanch.start(), on any Python from 3.14, and with
    --inject on older ones. Otherwise it gives the view from outside. Workers are included.

    \b
      stanch attach 4182
      stanch attach 4182 --inject --duration 2m --out recording
    """
    require_core()
    if seconds is not None and seconds <= 0:
        raise UsageError("--duration must be more than zero.")
    if json_path and json_path != STANDARD_OUTPUT:
        check_writable(json_path, "--json")
    gate = load_gate()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    report = gate.apply(attach(pid, AttachOptions(seconds, inject, out, tolerance), say))
    try:
        show(report, sys.stderr if json_path == STANDARD_OUTPUT else sys.stdout)
    finally:
        save_json(report, json_path)
    return int(fail_on_leak and report.fails)
