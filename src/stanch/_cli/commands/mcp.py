"""`stanch mcp`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ..._model.errors import UsageError
from ...integrations._extras import require
from ..exits import take_stop_signals_as_interrupts


@click.command("mcp")
def command() -> int:
    """Serve stanch's tools to a coding assistant, as an MCP server on stdin and stdout.

    The assistant can check a function, look at a heap, read a recording and prove a fix. Only
    check_function runs your code. Give your assistant this command, with no arguments:

    \b
      stanch mcp
    """
    try:
        require("mcp")
    except ImportError as error:
        raise UsageError(str(error)) from None
    from ..._mcp.server import make_server

    take_stop_signals_as_interrupts()
    with TemporaryDirectory(prefix="stanch-mcp-") as scratch:
        make_server(Path(scratch)).run("stdio")
    return 0
