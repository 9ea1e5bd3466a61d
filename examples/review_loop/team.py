"""The three roles of the loop, and their tools. Both versions of the loop use them unchanged.

The tools are the real MCP filesystem server, confined to a temporary folder. The model is a script,
so that the example needs no key and does the same work every time.
"""

import argparse
import shutil
import sys
import sysconfig
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

SERVER = (
    Path(__file__).parent / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
)
FILES, FILE_CHARS = 50, 10_000


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=10, help="files read in each iteration")
    return parser.parse_args()


class Team:
    """Each role passes its tool calls to `log`, an async function of name, arguments and result."""

    def __init__(self, client, folder, calls):
        self._client, self._folder, self._calls = client, folder, calls

    async def _call(self, log, name, **arguments):
        reply = await self._client.call_tool(name, arguments)
        text = reply.content[0].text
        if reply.is_error:
            raise RuntimeError(text)
        await log(name, arguments, text)
        return text

    async def track_state(self, log):
        """Take the next task from the state file, and advance the file to the task after it."""
        path = f"{self._folder}/state.txt"
        task = int(await self._call(log, "read_text_file", path=path))
        await self._call(log, "write_file", path=path, content=str(task + 1))
        return task

    async def work(self, log, task, messages):
        """Read files and write a report. A real model would be prompted with `messages`."""
        lines = [f"Task {task}, with {len(messages)} earlier messages in view"]
        for number in range(task, task + self._calls):
            path = f"{self._folder}/module_{number % FILES}.py"
            source = await self._call(log, "read_text_file", path=path)
            lines += [line.strip() for line in source.splitlines() if "def " in line]
        report, path = "\n".join(lines), f"{self._folder}/report.txt"
        await self._call(log, "write_file", path=path, content=report)
        file = {"id": f"report-{task}", "name": "report.txt", "key": path, "size": len(report)}
        return {"content": report, "files": [file]}

    async def review(self, log, answer):
        """Check that the report on disk is the one that the agent claims."""
        written = await self._call(log, "read_text_file", path=answer["files"][0]["key"])
        return {"approved": written == answer["content"], "summary": written[:2000]}


@asynccontextmanager
async def team_at_work(calls):
    if not (shutil.which("node") and SERVER.exists()):
        sys.exit(f"This needs Node.js, and `npm install` in {Path(__file__).parent}.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "state.txt").write_text("0")
        sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        long_enough = [path for path in sources if path.stat().st_size > FILE_CHARS]
        for number, path in enumerate(long_enough[:FILES]):
            (folder / f"module_{number}.py").write_text(
                path.read_text("utf-8")[:FILE_CHARS], "utf-8"
            )
        server = StdioServerParameters(command="node", args=[str(SERVER), str(folder)])
        async with Client(server) as client:
            yield Team(client, folder, calls)
