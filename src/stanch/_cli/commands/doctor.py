"""`stanch doctor`."""

import re
import sys
from pathlib import Path

import click

from ..._doctor import CHECKS, DoctorOptions, examine
from ..._model.errors import UsageError
from ..._model.health import Status
from ..._recording.private_files import write_private
from ..._report.health import render_health_json, render_health_text
from ..._runner.launch.python_choice import choose_python
from ..._runner.launch.tool_install import remove_tool_from_path
from ..options import PATH, parsed_by, size_option
from ..output import STANDARD_OUTPUT, check_destination, look_of
from ..terminal import say, write


def _parse_percent(text: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,3}(?:\.\d+)?)\s*(%?)\s*", text, re.ASCII)
    # A bare 0.8 is more likely meant as 80% than as 0.8%.
    if match and float(match[1]) <= 100 and (match[2] or not 0 < float(match[1]) <= 1):
        return float(match[1])
    raise UsageError(f"{text!r} is not a percentage from 0 to 100. Write it like 80%.")


@click.command("doctor")
@size_option("--min-headroom", default="64MiB", help="Fail when less memory than this is free.")
@click.option(
    "--gpu-threshold",
    metavar="PERCENT",
    default="80%",
    show_default=True,
    callback=parsed_by(_parse_percent),
    help="Fail when more of a GPU's memory than this is in use.",
)
@click.option("--python", metavar="EXE", help="Examine this Python and its packages.")
@click.option(
    "--skip",
    type=click.Choice(CHECKS, case_sensitive=False),
    multiple=True,
    metavar="CHECK",
    help=f"Leave one out: {', '.join(CHECKS)}. May be repeated.",
)
@click.option("--strict", is_flag=True, help="Fail on warnings too, such as a missing limit.")
@click.option(
    "--json",
    "json_path",
    type=PATH,
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Print JSON instead, or with FILE, also write it there.",
)
def command(
    min_headroom: int,
    gpu_threshold: float,
    python: str | None,
    skip: tuple[str, ...],
    strict: bool,
    json_path: Path | None,
) -> int:
    """Check memory, GPUs and packages here, and whether capture and attach work.

    \b
      stanch doctor
      stanch doctor --min-headroom 2GiB --strict --json doctor.json
      stanch doctor --python .venv/bin/python --skip attach

    Exits 1 when a check fails, so it can be the first step of a pipeline.
    """
    check_destination(json_path, "--json")
    remove_tool_from_path()
    chosen = choose_python(python)
    chosen.announce(say)
    health = examine(DoctorOptions(chosen.path, min_headroom, gpu_threshold, skip, strict))
    if json_path == STANDARD_OUTPUT:
        write(render_health_json(health), sys.stdout)
    else:
        write(render_health_text(health, look_of(sys.stdout)), sys.stdout)
        if json_path:
            write_private(json_path, render_health_json(health))
    return int(health.status is Status.FAILED)
