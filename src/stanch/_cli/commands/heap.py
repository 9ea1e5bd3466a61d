"""`stanch heap`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from ..._model.errors import UsageError
from ..._runner.heap import read_core, read_process
from ..._runner.launch.python_requirements import require_core
from ..exits import take_stop_signals_as_interrupts
from ..options import PATH, json_option, out_option
from ..output import STANDARD_OUTPUT, check_destination, save_json, show
from ..terminal import progress_line


class _Pid(click.IntRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not str(value).isdigit() and os.path.isfile(value):
            raise UsageError(f"{value} is a file. If it is a core file, give it with --core.")
        return int(super().convert(value, param, ctx))


@click.command("heap")
@click.argument("pid", type=_Pid(min=1), required=False)
@click.option("--core", type=PATH, metavar="FILE", help="Read this core file instead of a process.")
@click.option(
    "--root",
    type=PATH,
    metavar="DIR",
    help="With --core: the files of the machine or container where it ran.  [default: /]",
)
@json_option
@out_option
def command(
    pid: int | None, core: Path | None, root: Path | None, json_path: Path | None, out: Path | None
) -> int:
    """Say what holds the memory of a running program, or of a core file.

    It reads from outside: the program is not stopped, and no code runs in it. One snapshot says
    nothing about growth. For that, use stanch attach.

    \b
      stanch heap 4182
      stanch heap --core core.4182
      stanch heap 4182 --out after && stanch report after --against before
    """
    if (pid is None) == (core is None):
        raise UsageError("Give either a process, as in stanch heap 4182, or --core FILE.")
    if root and not core:
        raise UsageError("--root is only for --core. A process is read wherever its files are.")
    if root and not root.is_dir():
        raise UsageError(f"--root {root} is not a folder.")
    require_core()
    check_destination(json_path, "--json")
    if core and json_path and json_path.resolve() == core.resolve():
        raise UsageError(f"--json {json_path} is the core file. Choose another name.")
    take_stop_signals_as_interrupts()
    with progress_line(f"Reading {core or f'process {pid}'}") as progress:
        report = (
            read_core(core, root, out, progress) if core else read_process(pid or 0, out, progress)
        )
    try:
        show(report, sys.stderr if json_path == STANDARD_OUTPUT else sys.stdout)
    finally:
        save_json(report, json_path)
    return 0
