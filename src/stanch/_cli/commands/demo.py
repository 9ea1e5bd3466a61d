"""`stanch demo`: check the bundled bot, and then its fixed version."""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import click

from ..._model.errors import StanchError
from ..._model.report import Verdict
from ..._recording.folders import PACKAGE
from ..._runner.check.checker import CheckOptions, check
from ..._runner.check.target import parse_target
from ..._runner.launch.python_requirements import require_core, require_supported
from ..output import show
from ..terminal import progress_bar, write

_UNITS = 400
_STEPS = [
    ("A support bot that is killed for memory every few hours:", "handle_ticket", Verdict.LEAK),
    ("The same bot with one more line, bot.close(ticket):", "handle_ticket_fixed", Verdict.STEADY),
]


@click.command("demo")
def command() -> int:
    """Diagnose a small bundled bot, then show its fixed version passing.

    It takes a few seconds, and needs no network and no key.

    \b
      stanch demo
    """
    require_core()
    require_supported(sys.executable, sys.executable)
    with tempfile.TemporaryDirectory(prefix="stanch-demo-") as folder, chdir(folder):
        # Copy the bot out: inside stanch's package it would count as a library, not the user's code.
        shutil.copy(PACKAGE / "_demo" / "support_bot.py", Path(folder))
        for heading, function, expected in _STEPS:
            target = parse_target(f"support_bot.py:{function}")
            write(f"{heading}\n\n$ stanch check {target} --units {_UNITS}\n", sys.stdout)
            with progress_bar(str(target)) as progress:
                outcome = check(target, CheckOptions(sys.executable, _UNITS), progress)
            if outcome.failure:
                raise outcome.failure
            show(outcome.report, sys.stdout)
            write("\n", sys.stdout)
            if outcome.report.verdict is not expected:
                raise StanchError(
                    f"The demo should have been judged {expected}. Please report this."
                )
    write("Now try yours: stanch check your_agent.py:handle_one_request\n", sys.stdout)
    return 0
