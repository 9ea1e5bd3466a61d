"""Under a real cgroup limit: stanch must not be what gets the program killed, and must outlast it."""

import os
import signal

import psutil
import pytest

from support.limits import limited_to
from support.serving import wait_until

pytestmark = pytest.mark.slow

LIMIT = 256 << 20

GROWING = """
    import time
    history = []
    def work():
        while True:
            history.append(b"x" * {size})
            time.sleep(0.01)
"""


@pytest.fixture
def in_cgroup():
    with limited_to(LIMIT) as prefix:
        yield prefix


def test_check_stops_short_of_the_limit_and_forecasts_it(shop, in_cgroup):
    source = "history = []\ndef step(): history.append(b'x' * 800_000)"

    result = shop.check(source, prefix=in_cgroup)

    assert (result.status, result.first["holder"]) == (1, "agent.history")
    assert result.report["units"] < 400
    assert "before memory ran out" in result.report["notes"][-1]
    assert result.report["memory_forecast"]["limit"] == LIMIT
    assert "reaches its 256 MiB limit" in " ".join(result.stdout.split())


def test_holder_is_named_after_an_oom_kill(shop, in_cgroup):
    source = GROWING.format(size=300_000) + "    work()"

    result = shop.run(source, flags=["--out=recording"], prefix=in_cgroup)

    assert (result.status, result.first["holder"]) == (-9, "agent.history")
    assert "killed for memory (OOM)" in result.report["ending"]
    assert result.report["platform"]["growing"] == "application"
    later = shop.stanch("report", "recording")
    assert "agent.history" in later.stdout
    assert "killed for memory (OOM)" in later.stdout


def test_worker_that_is_killed_for_memory_keeps_its_evidence(shop, in_cgroup):
    source = GROWING.format(size=300_000) + "    import os; os.wait() if os.fork() else work()"

    result = shop.run(source, prefix=in_cgroup)

    assert (result.status, result.first["holder"]) == (0, "agent.history")
    assert result.report["ending"] == "A worker was killed for memory (OOM)."


def test_holder_is_named_when_stanch_dies_with_the_program(shop, in_cgroup):
    """As on Kubernetes, where an OOM kill takes the whole container."""
    shop.write("agent.py", GROWING.format(size=50_000) + "    work()")
    process = shop.start(
        "run", "--out=recording", "agent.py", prefix=in_cgroup, start_new_session=True
    )
    shop.wait_for("recording/*.checkpoint", 14)
    live = shop.stanch("report", "recording", "--format=json", "--output=report.json")
    family = psutil.Process(process.pid).children(recursive=True)

    os.killpg(process.pid, signal.SIGKILL)

    assert shop.finish(process).report is None
    for each in family:
        shop.wait_until_gone(each.pid)
    result = shop.stanch("report", "recording", "--format=json", "--output=report.json")
    assert result.first["holder"] == live.first["holder"] == "agent.history"
    assert (live.report["ending"], result.report["ending"][:24]) == (
        None,
        "The recording breaks off",
    )
    forecast, rate = live.report["memory_forecast"], live.first["bytes_per_second"]
    assert forecast["seconds"] < (LIMIT - live.report["resident_bytes"]) / rate


NEIGHBOUR = "import time\nkept = []\nwhile True:\n kept.append(b'x' * 60_000); time.sleep(0.01)"


@pytest.mark.parametrize("part", ["tmpfs", "page_cache", "other_processes"])
def test_growth_of_the_platform_is_told_from_the_applications(shop, in_cgroup, part):
    opening = {"tmpfs": "tempfile.TemporaryFile(dir='/dev/shm')", "page_cache": "open('log', 'wb')"}
    source = f"""
        import tempfile, time
        file = {opening.get(part, "open('/dev/null', 'wb')")}
        for _ in range(900):
            file.write(bytes(60_000))
            time.sleep(0.01)
    """
    shop.write("agent.py", source)
    process = shop.start(
        "run", "--out=recording", "--json=report.json", "agent.py", prefix=in_cgroup
    )
    wait_until((shop.folder / "recording/journal.json").exists, "the start")
    code = NEIGHBOUR if part == "other_processes" else ""
    with psutil.Popen([*in_cgroup, shop.command[0], "-c", code]) as neighbour:
        result = shop.finish(process)
        neighbour.kill()

    platform = result.report["platform"]
    rates = {
        name: rate for name, rate in platform["bytes_per_second"].items() if name != "working_set"
    }
    assert platform["growing"] == "platform"
    # The file in the tmpfs is the program's own, so it is a finding too.
    assert [each["kind"] for each in result.report["findings"]] == ["file"] * (part == "tmpfs")
    assert max(rates, key=rates.get) == part
    assert "grows outside the application" in result.stderr
