"""Run stanch's own commands for the server, so that a user's code never runs in the server itself."""

import json
import os
import shutil
import signal
import sys
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryFile
from typing import Any

import anyio
from mcp.server.mcpserver.exceptions import ToolError

KEPT_RECORDINGS = 20
_LONGEST_MESSAGE = 2000
_STOPPING_SECONDS = 10


class Recordings:
    """Names for the recordings that the tools make. Only the latest ones are kept."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, count(1)
        self._kept: deque[Path] = deque()

    def new(self) -> Path:
        self._kept.append(self._folder / str(next(self._numbers)))
        if len(self._kept) > KEPT_RECORDINGS:
            shutil.rmtree(self._kept.popleft(), ignore_errors=True)
        return self._kept[-1]

    def use(self, path: str) -> str:
        """Count a recording as the latest, so that one which a fix is compared with is not deleted."""
        with suppress(ValueError):
            self._kept.remove(Path(path))
            self._kept.append(Path(path))
        return path


async def report_of(arguments: list[str], folder: str | None = None) -> dict[str, Any]:
    """Run a command that prints a JSON report. A cancelled call stops it, and all that it started."""
    if folder is not None and not os.path.isdir(folder):
        raise ToolError(f"{folder} is not a folder. Give the one that the program is started from.")
    # -P keeps a file such as json.py in the user's folder from replacing a module that stanch imports.
    command = [sys.executable, "-P", "-m", "stanch", *arguments]
    with TemporaryFile() as output, TemporaryFile() as errors:
        try:
            process = await anyio.open_process(
                command, cwd=folder, stdin=DEVNULL, stdout=output, stderr=errors
            )
        except (OSError, ValueError) as error:
            raise ToolError(f"Could not start stanch: {error}.") from None
        try:
            await process.wait()
        finally:
            with anyio.move_on_after(_STOPPING_SECONDS, shield=True), suppress(ProcessLookupError):
                if process.returncode is None:
                    process.send_signal(signal.SIGTERM)
                await process.wait()
            with anyio.CancelScope(shield=True), suppress(ProcessLookupError):
                if process.returncode is None:
                    process.kill()
                await process.aclose()
        output.seek(0)
        errors.seek(max(errors.seek(0, os.SEEK_END) - _LONGEST_MESSAGE, 0))
        text, message = output.read(), errors.read().decode(errors="replace").strip()
    report: dict[str, Any] = json.loads(text) if text else {}
    if report.get("verdict", "error") == "error" and not report.get("peak"):
        raise ToolError(message or f"stanch exited with status {process.returncode}.")
    return report
