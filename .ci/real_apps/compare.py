"""Usage: compare.py APP ENVIRONMENT. Check that stanch changes nothing of what the app serves.

Run it with a Python that has stanch, in a new network namespace. The app is the folder of that name
beside this file, and ENVIRONMENT is the virtual environment that has its requirements.
"""

import difflib
import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import fake_model
import visits

STANCH = [sys.executable, "-m", "stanch"]
PORT = 8000
CHECKPOINTS = 12
FEWEST_VISITS = 30
PATIENCE_SECONDS = 600
QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
}
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


@dataclass(frozen=True)
class App:
    command: str
    health_path: str
    visit: Callable[[int], dict]


APPS = {
    "langgraph": App("langgraph dev --no-browser", "/ok", visits.langgraph),
    "litellm": App("litellm --config config.yaml", "/health/liveliness", visits.litellm),
    "chainlit": App("chainlit run agent.py --headless", "/", visits.chainlit),
}


class Server:
    """One run of an app, in a fresh copy of its folder."""

    def __init__(self, name: str, folder: Path, launcher: list[str], options: Sequence[str]):
        self.app, self.folder = APPS[name], folder
        shutil.copytree(Path(__file__).parent / name, folder)
        address = ["--host=127.0.0.1", f"--port={PORT}"]
        command = [*launcher, *self.app.command.split(), *options, *address]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_ready(self):
        for _ in patiently("the server"):
            assert self.process.poll() is None, "The server ended."
            with suppress(OSError):
                if visits.ask(PORT, "GET", self.app.health_path)[0] == 200:
                    return
            time.sleep(0.2)

    def visit_until(self, is_enough: Callable[[int], bool], expected: dict) -> int:
        for count in patiently("the visits"):
            seen = self.app.visit(PORT)
            if seen != expected:
                sides = (json.dumps(each, indent=1).splitlines() for each in (expected, seen))
                raise AssertionError("\n".join(difflib.unified_diff(*sides, lineterm="")))
            if is_enough(count):
                break
        return count

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def checkpoints(self) -> dict[Path, int]:
        """The number of each process's latest."""
        files = sorted(self.folder.glob("recording/**/*.checkpoint"))
        return {file.parent: int(file.stem) for file in files}


def patiently(what: str):
    deadline, count = time.monotonic() + PATIENCE_SECONDS, 0
    while time.monotonic() < deadline:
        yield (count := count + 1)
    raise TimeoutError(f"Gave up waiting for {what}.")


@contextmanager
def running(name: str, launcher: list[str], options: Sequence[str] = ()):
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(name, Path(scratch, name), launcher, options)
        try:
            server.wait_until_ready()
            yield server
        except BaseException:
            print((server.folder / "log").read_text()[-6000:])
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.process.pid, signal.SIGKILL)
            server.process.wait()


def show_report(server: Server, title: str):
    """It must come from a probe that counted the requests."""
    print(f"-- {title}")
    subprocess.run([*STANCH, "report", "recording"], cwd=server.folder, check=True)
    report = json.loads((server.folder / "report.json").read_text())
    assert report["unit_name"] == "request", report["reason"]
    assert report["units"] > 0


def attach(server: Server, expected: dict):
    flags = ["--inject", "--duration=40s", "--out=recording", "--json=report.json"]
    command = [*STANCH, "attach", str(server.process.pid), *flags]
    with subprocess.Popen(command, cwd=server.folder, stdout=subprocess.DEVNULL) as guest:
        count = server.visit_until(lambda count: guest.poll() is not None, expected)
    assert guest.returncode == 0
    server.visit_until(lambda count: True, expected)
    show_report(server, f"The same in {count} visits under stanch attach --inject")


def compare(name: str):
    with running(name, []) as bare:
        expected = bare.app.visit(PORT)
        bare.visit_until(lambda count: count >= 2, expected)
        if name == "langgraph":  # it forbids blocking calls in its loop
            attach(bare, expected)
        status = bare.stop()

    # With this budget, captures fall among the visits from the first to the last.
    flags = ["--out=recording", "--json=report.json", "--cpu-budget=30%"]
    with running(name, [*STANCH, "run", *flags, "--"]) as watched:
        before = watched.checkpoints()

        def is_enough(count):
            gains = [now - before.get(each, 0) for each, now in watched.checkpoints().items()]
            return count >= FEWEST_VISITS and max(gains, default=0) >= CHECKPOINTS

        count = watched.visit_until(is_enough, expected)
        assert watched.stop() == status
        show_report(watched, f"The same in {count} visits under stanch run")


def bring_up_loopback():
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


@contextmanager
def offline(environment: str):
    """Serve a fake model on loopback, and put the app's commands on the path."""
    sys.stdout.reconfigure(line_buffering=True)
    bring_up_loopback()
    for variable in [each for each in os.environ if each.lower().endswith("_proxy")]:
        del os.environ[variable]
    with fake_model.serving() as address:
        os.environ.update(QUIET, OPENAI_BASE_URL=address, OPENAI_API_KEY="fake")
        os.environ["PATH"] = f"{environment}/bin{os.pathsep}{os.environ['PATH']}"
        yield


if __name__ == "__main__":
    with offline(sys.argv[2]):
        compare(sys.argv[1])
