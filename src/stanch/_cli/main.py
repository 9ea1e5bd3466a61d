"""The `stanch` command."""

import os
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import NoReturn

import click

from .. import __version__
from .._model.errors import RecordingError, StanchError, UsageError
from . import commands
from .exits import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_USAGE
from .terminal import say


class _Commands(click.Group):
    """Imports only the command that is used: a launcher shares the program's memory limit."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="stanch %(version)s")
def cli() -> None:
    """Find, bound and contain memory leaks in Python agents.

    \b
      stanch demo                      see it work on a bundled bot
      stanch check bot.py:answer_one   call a function until there is a verdict
      stanch run -- uvicorn app:app    watch a whole program, workers and all
      stanch attach 4182               look into one that is running already
    """


def main() -> NoReturn:
    try:
        code = cli.main(prog_name="stanch", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted.")
        code = EXIT_INTERRUPTED
    except StanchError as error:
        say(str(error))
        code = EXIT_USAGE if isinstance(error, UsageError | RecordingError) else EXIT_FAILED
    except Exception as error:
        # Python's own status for this is 1, which would read as "leak".
        if os.environ.get("STANCH_DEBUG"):
            raise
        say(f"Failed with {error!r}. Please report this; STANCH_DEBUG=1 shows the traceback.")
        code = EXIT_FAILED
    sys.exit(code)
