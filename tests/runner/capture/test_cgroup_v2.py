"""On cgroup v2 as Kubernetes sets it up, where one OOM kill ends every process, stanch included.

.ci/vm runs these in a virtual machine.
"""

import json
import signal
from pathlib import Path

import pytest

from support.heaps import rewriting, stop_after
from support.supervised import (
    ASGI_APP,
    UVICORN,
    Clients,
    in_step_with_checkpoints,
    memory_cgroup,
)

pytestmark = pytest.mark.slow

LIMIT = 400 << 20
RUN = "run", "--out=recording", "--json=report.json", "agent.py"


class Container:
    def __init__(self, prefix, oom_kills):
        self.prefix, self.oom_kills = prefix, oom_kills
        self.folder = Path(prefix[-1]).parent

    def set(self, name, value):
        (self.folder / name).write_text(str(value))

    def event(self, name):
        return dict(map(str.split, (self.folder / "memory.events").read_text().splitlines()))[name]


@pytest.fixture
def container():
    with memory_cgroup(LIMIT) as group:
        container = Container(*group)
        if not (container.folder / "memory.oom.group").exists():
            pytest.skip("the memory controller is not on cgroup v2")
        container.set("memory.oom.group", 1)
        yield container


def healthy_program(native):
    """It first makes sure that it alone, without the launcher, takes 85% of the limit."""
    source = rewriting(int(LIMIT * 0.84), native=native)
    check = f"assert int(open('/proc/self/statm').read().split()[1]) * 4096 > {LIMIT * 0.85}"
    return source.replace(
        "    ones, kept", f"    state[::4096] = state[::4096]; {check}\n    ones, kept"
    )


@pytest.mark.parametrize("native", [False, True], ids=["from Python", "without the GIL"])
def test_healthy_program_that_rewrites_its_heap_is_never_killed(shop, container, native):
    shop.write("agent.py", healthy_program(native))
    process = shop.start(*RUN, prefix=container.prefix)

    result = stop_after(shop, process, "recording/*.checkpoint", 13)

    assert (result.status, container.oom_kills()) == (0, 0), result.stderr
    assert result.verdict == "steady", result.stderr


def test_memory_high_is_never_reached(shop, container):
    container.set("memory.max", "max")
    container.set("memory.high", LIMIT)
    shop.write("agent.py", rewriting(int(LIMIT * 0.7)))
    process = shop.start(*RUN, prefix=container.prefix)

    result = stop_after(shop, process, "recording/*.checkpoint", 6)

    assert (result.status, container.event("high")) == (0, "0"), result.stderr
    assert "400 MiB" in shop.stanch("doctor", prefix=container.prefix).stdout


def test_recording_names_the_holder_after_the_whole_group_was_killed(shop, container):
    source = """
        import stanch, time
        transcripts = []
        while True:
            with stanch.unit():
                transcripts.append(b"x" * 500_000)
            time.sleep(0.05)
    """

    killed = shop.run(source, flags=["--out=recording"], prefix=container.prefix)

    assert (killed.status, killed.report) == (-signal.SIGKILL, None)
    assert container.event("oom_group_kill") == "1"
    result = shop.stanch("report", "recording", "--output=report.json")
    assert (result.verdict, result.first["holder"]) == ("leak", "agent.transcripts")


def test_supervise_recycles_with_no_kill(shop, container, launch):
    shop.write("app.py", ASGI_APP)
    command = "supervise", "--listen=0", "--out=kept", "--", *UVICORN
    service = launch(*command, prefix=container.prefix, env={"LEAK": "500000"})

    with Clients(service.port, pause=in_step_with_checkpoints(shop.folder / "kept", 30)) as clients:
        service.pid_of(2)
        shop.wait_for("kept/0001/report.json")

    assert (service.stop(), container.oom_kills(), clients.failures) == (0, 0, []), service.log
    report = json.loads((shop.folder / "kept/0001/report.json").read_text())
    assert report["findings"][0]["holder"] == "app.transcripts"
