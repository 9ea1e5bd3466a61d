"""`stanch report`."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from ..._analysis.compare import compare
from ..._analysis.gate import load_gate
from ..._model.errors import UsageError
from ..._model.journal import JOURNAL_FILE
from ..._model.recording import DESCRIPTION_FILE
from ..._runner.files import check_writable
from ..._runner.judging import judge
from ..._runner.rendering import FORMATS
from ..._runner.supervise.browsing import telling_copy
from ..terminal import STANDARD_OUTPUT, save, say

_SUFFIXES = {
    ".json": "json",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".xml": "junit",
    ".pprof": "pprof",
    ".prof": "pprof",
    ".pb.gz": "pprof",
}
_PATH = click.Path(path_type=Path, readable=False, allow_dash=True)


@click.command("report")
@click.argument("folder", metavar="DIR", type=_PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="[default: as the name of --output suggests, or else text]",
)
@click.option("--output", "-o", type=_PATH, default="-", metavar="FILE", help="Write to this file.")
@click.option(
    "--against",
    type=_PATH,
    metavar="DIR",
    help="Say which leaks are new, worse, better or fixed since this earlier recording.",
)
@click.option(
    "--config",
    type=_PATH,
    metavar="FILE",
    help="Read accepted leaks from here.  [default: the nearest pyproject.toml]",
)
@click.option(
    "--fail-on-leak",
    is_flag=True,
    help="Exit 1 for a leak that is not accepted; with --against, only if it is new or worse.",
)
def command(
    folder: Path,
    form: str | None,
    output: Path,
    against: Path | None,
    config: Path | None,
    fail_on_leak: bool,
) -> int:
    """Judge a recording that --out kept, even while it is being made.

    \b
      stanch report recording --output leaks.html
      stanch report after --against before --format markdown
      stanch report recording --output heap.pprof && go tool pprof -top heap.pprof
    """
    name = output.name.lower()
    form = form or next((_SUFFIXES[each] for each in _SUFFIXES if name.endswith(each)), "text")
    if output != STANDARD_OUTPUT:
        check_writable(output, "--output")
        if name in (DESCRIPTION_FILE, JOURNAL_FILE) and any(output.parent.glob("*.checkpoint")):
            raise UsageError(f"--output {output} is part of a recording. Choose another name.")
    elif form == "pprof" and sys.stdout and sys.stdout.isatty():
        raise UsageError("A pprof profile is binary. Add --output heap.pprof.")
    if against and form == "pprof":
        raise UsageError(
            "A pprof profile holds one recording. Write one of each, and compare them with "
            "go tool pprof -diff_base."
        )
    gate = load_gate(config)
    folder, against = _recording_in(folder), against and _recording_in(against)
    earlier = judge(against).report if against else None
    judged = judge(folder)
    report = compare(judged.report, earlier, str(against)) if earlier else judged.report
    judged = replace(judged, report=gate.apply(report))
    save(judged, form, output)
    if form == "pprof" and not any(each.checkpoints for each in judged.recordings):
        say(f"The profile is empty, since {folder} has no checkpoint of a heap.")
    return int(fail_on_leak and judged.report.fails)


def _recording_in(folder: Path) -> Path:
    chosen = telling_copy(folder)
    if chosen:
        say(f"{folder} has a recording for each copy. This is {chosen}.")
    return chosen or folder
