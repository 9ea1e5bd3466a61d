"""The `stanch` command."""

import io
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from .. import __version__
from .._model.errors import RecordingError, StanchError, UsageError
from .exits import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_USAGE

# Each command is a module in commands/. They are listed in the order a newcomer needs them.
_SUMMARIES = {
    "demo": "See a leak found and fixed, in a bundled bot.",
    "check": "Call a function many times, and say what it keeps.",
    "run": "Run a program, workers and all, and say what it keeps.",
    "heap": "Say what is large in a running program or a core file.",
    "attach": "Say what a program that is running already keeps.",
    "report": "Turn a recording into a report, or compare or merge several.",
    "supervise": "Replace a leaking service in time, or retry a job.",
    "doctor": "Check that an agent has room here, and can be watched.",
    "log": "Read, prune or erase what a store holds.",
    "mcp": "Serve these tools to a coding assistant.",
}


class _Commands(click.Group):
    """Imports only the command in use, to save memory: a launcher shares the program's limit."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        try:
            command: click.Command = import_module(f".commands.{cmd_name}", __package__).command
        except (ImportError, AttributeError):
            if sys.platform != "linux":  # Windows lacks fcntl and most signals.
                from .._runner.launch.python_requirements import require_core

                require_core()
            raise
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        is_unknown = args[0] not in _SUMMARIES and not ctx.resilient_parsing
        if is_unknown and (meant := _suggest(args[0])):
            ctx.fail(f"No such command {args[0]!r}. Did you mean: stanch {meant}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_SUMMARIES.items()))


def _suggest(word: str) -> str | None:
    from difflib import get_close_matches

    if word in ("help", "version"):
        return f"--{word}"
    if word.endswith(".py"):
        return f"run {word}"
    if ":" in word:
        return f"check {word}"
    return next(iter(get_close_matches(word.lower(), _SUMMARIES, 1)), None)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="stanch COMMAND --help has each command's options and more examples.",
)
@click.version_option(__version__, message="stanch %(version)s")
def cli() -> None:
    """Find, bound and contain memory leaks in Python agents.

    \b
      stanch demo                      # start here
      stanch check bot.py:answer_one   # a function that serves one request
      stanch run -- uvicorn app:app    # a whole program; Ctrl-C ends it
      stanch attach 4182               # one that is running already
      stanch heap 4182                 # why it is so large now
    """


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Escape the characters that the encoding lacks. Python always does this for stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = cli.main(prog_name="stanch", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        _exit_with("Interrupted.", EXIT_INTERRUPTED)
    except (UsageError, RecordingError) as error:
        _exit_with(str(error), EXIT_USAGE)
    except StanchError as error:
        _exit_with(str(error), EXIT_FAILED)
    except Exception as error:
        # An uncaught exception would exit with 1, which means that a leak was found.
        if os.environ.get("STANCH_DEBUG"):
            raise
        advice = "Please report this; STANCH_DEBUG=1 shows the traceback."
        _exit_with(f"Failed with {error!r}. {advice}", EXIT_FAILED)
    sys.exit(code)


def _exit_with(message: str, code: int) -> NoReturn:
    from .terminal import say  # Imported late to keep --help and --version quick.

    say(message)
    sys.exit(code)
