"""Programs that are killed for memory under a limit of 400 MiB, each in its own way.

Each has a healthy twin, in which `TOTAL`, the memory that its work wants, is a small share of that.
"""

import os
import signal
import textwrap
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from support.limits import limited_to

LIMIT = 400 << 20
FATAL, HEALTHY = 1200 << 20, 60 << 20

PRELUDE = """\
import os, sys, threading, time, urllib.request
TOTAL = int(os.environ["TOTAL"])
def get(port, path="/"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        try:
            return opener.open(f"http://127.0.0.1:{port}{path}", timeout=60).read()
        except OSError as error:
            if not isinstance(getattr(error, "reason", None), ConnectionRefusedError):
                return None
            time.sleep(0.05)
def at_once(count, function, *arguments):
    threads = [threading.Thread(target=function, args=arguments) for _ in range(count)]
    [each.start() for each in threads]
    [each.join() for each in threads]
def free_port():
    import socket
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
def serve(app):
    import uvicorn
    port = free_port()
    options = {"port": port, "log_level": "error"}
    threading.Thread(target=uvicorn.run, args=[app], kwargs=options, daemon=True).start()
    for _ in range(20): get(port)
    return port
def gunicorn(workers):
    import subprocess
    port = free_port()
    options = f"-m gunicorn --log-level critical -w {workers} -b 127.0.0.1:{port} agent:app"
    server = subprocess.Popen([sys.executable, *options.split()])
    for _ in range(20): get(port)
    time.sleep(1)
    return server, port
time.sleep(0.3)
"""


class Program(NamedTuple):
    kind: str
    source: str
    """The line that the report must name ends in `# site`."""
    holder: str | None = None
    handler: str | None = None


PROGRAMS = {
    "one string": Program(
        "allocation",
        """
        def render(): return "x" * TOTAL  # site
        render()
        """,
    ),
    "a whole file": Program(
        "allocation",
        """
        with open("upload", "wb") as file: file.truncate(TOTAL)
        def parse(file): return file.read()  # site
        parse(open("upload", "rb"))
        """,
    ),
    "a numpy array": Program(
        "allocation",
        """
        import numpy
        def distances(): return numpy.ones((TOTAL // 8000, 1000))  # site
        distances()
        """,
    ),
    "an array that is filled later": Program(
        "allocation",
        """
        import numpy
        table = numpy.zeros((100, TOTAL // 800))  # site
        for row in table:
            row += 1; time.sleep(0.01)
        """,
    ),
    "a blob in sqlite": Program(
        "allocation",
        """
        import sqlite3
        database = sqlite3.connect(":memory:")
        database.execute("select length(randomblob(?))", [TOTAL // 2]).fetchall()  # site
        """,
    ),
    "an upload to fastapi": Program(
        "allocation",
        """
        import fastapi
        app = fastapi.FastAPI()
        @app.get("/poster")
        def poster(): return len(bytearray(b"x") * TOTAL)  # site
        get(serve(app), "/poster")
        """,
        handler="poster",
    ),
    "small objects": Program(
        "pile_up",
        """
        def read_rows():
            rows = []
            for n in range(TOTAL // 300): rows.append({"id": n, "name": str(n)})  # site
        read_rows()
        """,
        holder="agent.read_rows.<locals>.rows",
    ),
    "a shell's output": Program(
        "pile_up",
        """
        import subprocess
        def run_shell(command): return subprocess.run(command, shell=True, capture_output=True)  # site
        run_shell(f"head -c {TOTAL} /dev/zero")
        """,
    ),
    "a buffer that grows": Program(
        "pile_up",
        """
        def download():
            body, chunk = bytearray(), b"x" * 65536
            for _ in range(TOTAL >> 16): body += chunk  # site
        download()
        """,
        holder="agent.download.<locals>.body",
    ),
    "many numpy arrays": Program(
        "pile_up",
        """
        import numpy
        def embed():
            vectors = []
            for _ in range(TOTAL // 12288): vectors.append(numpy.random.rand(1536))  # site
        embed()
        """,
        holder="agent.embed.<locals>.vectors",
    ),
    "rows in sqlite": Program(
        "pile_up",
        """
        import sqlite3
        def index():
            notes = sqlite3.connect(":memory:")
            notes.execute("create table notes (text)")
            for _ in range(TOTAL // 4096): notes.execute("insert into notes values (zeroblob(4000))")  # site
        index()
        """,
    ),
    "one slow turn among quick ones": Program(
        "pile_up",
        """
        import asyncio, stanch
        @stanch.unit()
        async def chat(): await asyncio.sleep(0.05)
        @stanch.unit()
        async def research():
            pages = []
            for _ in range(200):
                pages.append(b"x" * (TOTAL // 200))  # site
                await asyncio.sleep(0.005)
        async def main():
            turn = asyncio.create_task(research())
            while not turn.done(): await asyncio.gather(chat(), chat(), chat())
        asyncio.run(main())
        """,
        holder="pages",
        handler="research",
    ),
    "threads at once": Program(
        "concurrency",
        """
        def convert():
            image = b"x" * (TOTAL // 30)  # site
            time.sleep(1.5)
        at_once(30, convert)
        """,
    ),
    "tasks at once": Program(
        "concurrency",
        """
        import asyncio
        async def summarise():
            pages = [b"x" * 100_000 for _ in range(TOTAL // 5_000_000)]  # site
            await asyncio.sleep(0.5)
        async def main(): await asyncio.gather(*(summarise() for _ in range(50)))
        asyncio.run(main())
        """,
    ),
    "threads that start one by one": Program(
        "concurrency",
        """
        from concurrent.futures import ThreadPoolExecutor
        def convert():
            image = b"x" * (TOTAL // 40)  # site
            time.sleep(2)
        with ThreadPoolExecutor(40) as pool:
            for _ in range(40): pool.submit(convert); time.sleep(0.04)
        """,
    ),
    "tasks that start one by one": Program(
        "concurrency",
        """
        import asyncio
        async def fetch(number):
            await asyncio.sleep(number / 50)
            body = os.urandom(TOTAL // 100)  # site
            await asyncio.sleep(2)
        async def main(): await asyncio.gather(*map(fetch, range(100)))
        asyncio.run(main())
        """,
    ),
    "a slow source read whole": Program(
        "pile_up",
        """
        def rows():
            for _ in range(TOTAL >> 20): time.sleep(0.012); yield 1 << 20
        def load():
            return list(map(os.urandom, rows()))  # site
        load()
        """,
    ),
    "requests at once": Program(
        "concurrency",
        """
        import asyncio
        async def app(scope, receive, send):
            if scope["type"] != "http": return
            if scope["path"] == "/report":
                await asyncio.sleep(0.2)
                document = b"x" * (TOTAL // 50)  # site
                await asyncio.sleep(1)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})
        at_once(50, get, serve(app), "/report")
        """,
        handler="app",
    ),
    "gunicorn workers at once": Program(
        "concurrency",
        """
        def app(environ, start):
            if environ["PATH_INFO"] == "/export":
                rows = [b"x" * 100_000 for _ in range(TOTAL // 1_000_000)]  # site
                time.sleep(1)
            start("200 OK", []); return [b"ok"]
        if __name__ == "__main__":
            server, port = gunicorn(4)
            at_once(4, get, port, "/export")
            server.terminate(); server.wait()
        """,
        handler="app",
    ),
    "one gunicorn worker": Program(
        "allocation",
        """
        def app(environ, start):
            if environ["PATH_INFO"] == "/upload": body = b"x" * TOTAL  # site
            start("200 OK", []); return [b"ok"]
        if __name__ == "__main__":
            server, port = gunicorn(2)
            get(port, "/upload"); get(port)
            server.terminate(); server.wait()
        """,
        handler="app",
    ),
    "a leak and then a request": Program(
        "leak",
        """
        import stanch
        seen = []
        @stanch.unit()
        def answer():
            seen.append(b"x" * (TOTAL // 2400))  # site
            draft = b"x" * (TOTAL // 30)
            if TOTAL < 1 << 30: seen.clear()
        for _ in range(2400 if TOTAL > 1 << 30 else 300): answer(); time.sleep(0.005)
        """,
        holder="agent.seen",
    ),
    "a leak too fast for a verdict": Program(
        "leak",
        """
        import stanch
        cache = {}
        @stanch.unit()
        def answer(n): cache[n if TOTAL > 1 << 30 else 0] = b"x" * (TOTAL // 300)  # site
        for n in range(300): answer(n); time.sleep(0.005)
        """,
        holder="agent.cache",
    ),
    "a child that sorts": Program(
        "child",
        """
        import subprocess
        subprocess.run(["true"])
        time.sleep(0.1)
        subprocess.run(f"head -c {TOTAL} /dev/zero | sort -S 4G >/dev/null", shell=True)  # site
        """,
    ),
    "a child in python": Program(
        "pile_up",
        """
        import multiprocessing
        def crunch(): return len([bytes([1]) * 5000 for _ in range(TOTAL // 5000)])  # site
        if __name__ == "__main__":
            worker = multiprocessing.get_context("fork").Process(target=crunch)
            worker.start(); worker.join()
        """,
    ),
    "a file in tmpfs": Program(
        "tmpfs",
        """
        import tempfile
        with tempfile.TemporaryFile(dir="/dev/shm") as file:  # site
            for _ in range(TOTAL >> 20): file.write(b"x" * (1 << 20))
        """,
    ),
}


def run_limited(shop, source, total, *flags, kills_all=False):
    """Run the program under the limit. With `kills_all`, its first OOM kill ends the whole cgroup."""
    shop.write("agent.py", PRELUDE + textwrap.dedent(source))
    with limited_to(LIMIT) as prefix:
        flags = *flags, "--out", "recording", "--json", "report.json"
        process = shop.start("run", *flags, "agent.py", prefix=prefix, env={"TOTAL": str(total)})
        if kills_all:
            kill_all_at_the_limit(Path(prefix[-1]).parent, process)
        result = shop.finish(process)
    # When tmpfs has the memory, the kernel kills the largest process, and that may be the launcher.
    if kills_all or "If stanch is killed" in result.stderr:
        result.report = shop.stanch("report", "recording", "-o", "report.json").report
        result.stderr = "\n" + shop.stanch("report", "recording").stdout
    return result


def kill_all_at_the_limit(group, process):
    """Do what `memory.oom.group` does. Version 1 lacks it, but shows a kill before its victim has gone."""
    if (group / "memory.oom.group").exists():
        (group / "memory.oom.group").write_text("1")
        return
    while process.poll() is None and "oom_kill 0" in (group / "memory.oom_control").read_text():
        time.sleep(0.0005)
    for pid in [process.pid, *map(int, (group / "cgroup.procs").read_text().split())]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
