"""`stanch report`."""

import sys
from pathlib import Path

import click

from ..._report.text import Look, render_text
from ..._runner.files import check_writable, write_private
from ..._runner.judging import judge
from ..terminal import STANDARD_OUTPUT, save_json, show


@click.command("report")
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
def command(folder: Path, form: str, output: Path | None) -> int:
    """Judge a recording that --out kept, even while it is being made."""
    if output:
        check_writable(output, "--output")
    judged = judge(folder).report
    if form == "json":
        save_json(judged, output or STANDARD_OUTPUT)
    elif output:
        write_private(output, render_text(judged, Look()))
    else:
        show(judged, sys.stdout)
    return 0
