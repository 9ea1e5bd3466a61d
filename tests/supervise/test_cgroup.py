"""Under a real memory limit, with a real OOM killer."""

import json
import signal
import subprocess
from contextlib import suppress

import pytest

from stanch._system.cgroup import is_on_tmpfs
from support.serving import fetch, free_port, wait_until
from support.supervised import (
    ASGI_APP,
    PYTHON,
    UVICORN,
    Clients,
    in_step_with_checkpoints,
    memory_cgroup,
)

pytestmark = pytest.mark.slow

LIMIT = 256 << 20
HOG = PYTHON, "-c", "kept = [b'x' * 10_000_000 for _ in range(100)]"


@pytest.fixture
def cgroup():
    with memory_cgroup(LIMIT) as group:
        yield group


def test_the_limit_kills_the_bare_app(shop, cgroup):
    prefix, oom_kills = cgroup
    shop.write("app.py", "import os; os.environ['LEAK'] = '5000000'\n" + ASGI_APP)
    port = free_port()
    command = [*prefix, PYTHON, "-m", "uvicorn", "app:app", f"--port={port}", "--no-access-log"]
    bare = subprocess.Popen(command, cwd=shop.folder)

    def has_died():
        with suppress(Exception):
            fetch(port)
        return bare.poll()

    assert wait_until(has_died, "it survived") == -signal.SIGKILL
    assert oom_kills() == 1


@pytest.mark.parametrize(
    ("flags", "recycles", "handover"),
    [
        ((), 1, "stops first, since two copies would not fit"),
        pytest.param(("--max-memory", "45%"), 3, "Draining copy", marks=pytest.mark.soak),
        pytest.param((), 10, "stops first", marks=pytest.mark.soak),
        pytest.param(
            ("--max-memory", "1GiB"), 5, "of the cgroup's 256 MiB", marks=pytest.mark.soak
        ),
    ],
)
def test_supervised_it_is_never_killed_and_each_report_names_the_holder(
    shop, cgroup, launch, flags, recycles, handover
):
    prefix, oom_kills = cgroup
    shop.write("app.py", ASGI_APP)
    flags = "--listen", "0", "--out", "kept", *flags
    leak = 150_000 if "45%" in flags else 300_000
    service = launch("supervise", *flags, "--", *UVICORN, prefix=prefix, env={"LEAK": str(leak)})

    pause = in_step_with_checkpoints(shop.folder / "kept", 30)
    with Clients(service.port, pause=pause) as clients:
        for number in range(1, recycles + 1):
            shop.wait_for(f"kept/{number:04}/report.json")
    assert service.stop() == 0

    assert (oom_kills(), clients.failures) == (0, []), service.log
    assert handover in service.log
    for path in sorted(shop.folder.glob("kept/*/report.json"))[:recycles]:
        assert json.loads(path.read_text())["findings"][0]["holder"] == "app.transcripts"


@pytest.mark.soak
def test_a_cgroup_full_of_page_cache_is_no_pressure(shop, cgroup, launch):
    prefix, _ = cgroup
    if is_on_tmpfs(shop.folder):
        pytest.skip("files here are memory, which is a matter for the cgroup")
    script = "head -c 215M /dev/zero > big; sync big; for i in 1 2 3; do cat big; done > /dev/null"
    flags = "--metrics", "0", "--ready-cmd", "test -e read"
    command = "sh", "-c", f"{script}; touch read; exec sleep 600"
    service = launch("supervise", *flags, "--", *command, prefix=prefix)
    service.pid_of(1)

    wait_until(lambda: service.metric("rss_bytes"), "never measured")

    assert fetch(service.metrics_port, "/readyz").status == 200
    (shop.folder / "big").unlink()


def test_an_oom_kill_is_told_from_another_sigkill(shop, cgroup):
    prefix, _ = cgroup
    script = f'[ -e tried ] && kill -KILL $$; touch tried; exec {PYTHON} -c "{HOG[2]}"'
    flags = "--retries", "1", "--out", "tries"

    result = shop.stanch("supervise", *flags, "--", "sh", "-c", script, prefix=prefix)

    assert result.status == -signal.SIGKILL
    assert "Try 1 of 2 was OOM-killed" in result.stderr
    assert "Try 2 of 2 was ended by SIGKILL" in result.stderr
    endings = sorted(shop.folder.glob("tries/*/ending.json"))
    assert [json.loads(path.read_text())["oom_killed"] for path in endings] == [True, False]


def test_a_limit_below_the_start_up_size_is_an_error_and_not_a_loop(shop, cgroup):
    prefix, _ = cgroup

    result = shop.stanch("supervise", "--listen", "0", "--", *HOG, prefix=prefix)

    assert (result.status, "Traceback" in result.stderr) == (4, False)
    assert "Copy 2" not in result.stderr
    last = result.stderr.rpartition("stanch: ")[2]  # The report on the kill may come before it.
    assert "OOM-killed before it was ready" in last
    assert "limit of 256 MiB" in last
    assert "illed for memory: " in result.stderr
