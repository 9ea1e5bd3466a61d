"""Each app, on each server that can host it, serves the same bare and under `stanch run`.

The apps are in `apps/`. Each keeps 20,000 bytes of every chat in `transcripts`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.serving import free_port, wait_until, wait_until_serving
from support.visitors import McpVisitor, Visitor, WebSocketVisitor

pytestmark = pytest.mark.slow

APPS = Path(__file__).parent / "apps"
CHECKPOINTS = 12

UVICORN = "uvicorn --log-level=warning --port={port}"
HYPERCORN = "hypercorn --log-level=warning --bind=127.0.0.1:{port}"
GRANIAN = "granian --log-level=error --host=127.0.0.1 --port={port}"
GUNICORN = "gunicorn --log-level=warning --no-control-socket --timeout=300 --bind=127.0.0.1:{port}"

ASGI = {
    "uvicorn": f"{UVICORN} agent:asgi",
    "hypercorn": f"{HYPERCORN} agent:asgi",
    "granian": f"{GRANIAN} --interface=asgi agent:asgi",
}
WSGI = {
    "sync": f"{GUNICORN} agent:wsgi",
    "gthread": f"{GUNICORN} --threads=4 agent:wsgi",
    "gevent": f"{GUNICORN} --worker-class=gevent agent:wsgi",
}
ADAPTED_WSGI = {
    "uvicorn": f"{UVICORN} --interface=wsgi agent:wsgi",
    "hypercorn": f"{HYPERCORN} wsgi:agent:wsgi",
    "granian": f"{GRANIAN} --interface=wsgi --blocking-threads=2 agent:wsgi",
}
AIOHTTP = {
    "itself": "python agent.py {port}",
    "gunicorn": f"{GUNICORN} --worker-class=aiohttp.GunicornWebWorker agent:app",
}
MATRIX = {
    "starlette": (WebSocketVisitor, ASGI),
    "fastapi": (WebSocketVisitor, ASGI),
    "mcp": (McpVisitor, ASGI),
    "django": (Visitor, ASGI | WSGI),
    "flask": (Visitor, WSGI | ADAPTED_WSGI),
    "aiohttp": (WebSocketVisitor, AIOHTTP),
}


class Server:
    def __init__(self, shop, name, command, launcher=()):
        self.port = free_port()
        self._log = shop.folder / f"{name}.log"
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*launcher, *command.format(port=self.port).split()],
                cwd=shop.folder,
                env={**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": "0"},
                stdout=log,
                stderr=log,
            )
        shop.started.append(self.process)

    @property
    def output(self):
        """Without the numbers of times, ports and processes."""
        return re.sub(r"(?<!line )\b\d+", "0", self._log.read_text())


def checkpoints(shop):
    """The number of each process's latest."""
    files = sorted(shop.folder.glob("recording/**/*.checkpoint"))
    return {file.parent: int(file.stem) for file in files}


@pytest.mark.parametrize(
    ("app", "server"), [(app, server) for app in MATRIX for server in MATRIX[app][1]]
)
def test_it_serves_the_same_when_watched_and_its_leak_is_named(shop, app, server):
    visitor_class, commands = MATRIX[app]
    shop.write("agent.py", (APPS / f"with_{app}.py").read_text())
    flags = ["--out=recording", "--json=report.json", "--cpu-budget=100%"]
    bare = Server(shop, "bare", commands[server])
    watched = Server(shop, "watched", commands[server], [*shop.command, "run", *flags, "--"])
    for each in (bare, watched):
        wait_until_serving(each.port, each.process)
    control, visitor = (visitor_class(each.port, shop.folder / "gate") for each in (bare, watched))

    assert visitor.visit() == control.visit()
    for each in (control, visitor):
        each.close_each_connection()
    usual, before = control.chat(), checkpoints(shop)

    def has_been_seen_enough():
        for _ in range(5):
            assert visitor.chat() == usual
        return any(n >= before.get(k, 0) + CHECKPOINTS for k, n in checkpoints(shop).items())

    wait_until(has_been_seen_enough, "checkpoints", 280)
    assert visitor.visit() == control.visit()
    for each in (bare, watched):
        each.process.terminate()
    status, result = bare.process.wait(), shop.finish(watched.process)

    assert result.status == status
    assert "LookupError: no such tool" in bare.output
    assert watched.output[: len(bare.output)] == bare.output
    unit = "tool call" if app == "mcp" else "request"
    assert (result.verdict, result.report["unit_name"]) == ("leak", unit), watched.output
    assert [each["holder"] for each in result.report["findings"]] == ["agent.transcripts"]
    assert result.first["site"]["line"] == shop.line_of("# site")
    assert result.first["bytes_per_unit"] == pytest.approx(20_000, rel=0.1)
