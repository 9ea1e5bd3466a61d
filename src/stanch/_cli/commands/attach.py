"""`stanch attach`."""

import sys
from pathlib import Path

import click

from ..._report.gate import load_gate
from ..._runner.attach.attacher import DEFAULT_SECONDS, AttachOptions, attach
from ..._runner.launch.python_requirements import require_core
from ..exits import take_stop_signals_as_interrupts
from ..options import duration_option, output_options
from ..output import STANDARD_OUTPUT, check_destination, save_json, show
from ..terminal import say


@click.command("attach")
@click.argument("pid", type=click.IntRange(min=1))
@duration_option(
    "--duration",
    "seconds",
    help=f"Watch for this long.  [default: {DEFAULT_SECONDS}s, or as long as a verdict needs]",
)
@click.option("--inject", is_flag=True, help="Load the probe, to learn the allocating line too.")
@output_options
@click.option("--fail-on-leak", is_flag=True, help="Exit 1 for a leak that is not accepted.")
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

    PID is its main process; workers are included. A program without the probe is read from outside:
    it is not stopped, and no code runs in it.

    \b
      stanch attach 4182
      stanch attach 4182 --inject --duration 2m --out recording
    """
    require_core()
    check_destination(json_path, "--json")
    gate = load_gate()
    take_stop_signals_as_interrupts()
    report = gate.apply(attach(pid, AttachOptions(seconds, inject, out, tolerance), say))
    try:
        show(report, sys.stderr if json_path == STANDARD_OUTPUT else sys.stdout)
    finally:
        save_json(report, json_path)
    return int(fail_on_leak and report.fails)
