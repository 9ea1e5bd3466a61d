"""A program that would outgrow its limit, its own or a real cgroup's."""

import contextlib
import subprocess
import sys

import pytest

import stanch
from support.limits import limited_to

LIMIT = 160 << 20
PROGRAM = """
    import sys, stanch
    from stanch.guard import _limits
    _limits._HOLD_SECONDS = 0.1
    cache, limit, can_shrink = [], int(sys.argv[1]) or None, sys.argv[2] == "True"
    if can_shrink:
        stanch.on_pressure(cache.clear)
    with stanch.open_store("log.db") as store, store.execution("run", memory_limit=limit) as run:
        for number in range(200):
            with run.span("step") as span:
                cache.append(b"x" * 2_000_000)
                span.output = number
            print(number)
"""


@pytest.mark.parametrize("can_shrink", [True, False])
@pytest.mark.parametrize("is_cgroup", [False, True])
def test_it_is_relieved_or_else_refused_with_its_log_whole(shop, is_cgroup, can_shrink):
    command = [
        sys.executable,
        shop.write("agent.py", PROGRAM),
        str(0 if is_cgroup else LIMIT),
        str(can_shrink),
    ]
    with limited_to(LIMIT) if is_cgroup else contextlib.nullcontext([]) as prefix:
        done = subprocess.run(
            [*prefix, *command], cwd=shop.folder, capture_output=True, text=True, timeout=200
        )

    with stanch.open_store(shop.folder / "log.db") as store:
        [run] = store.executions()
        outputs = [span.output for span in run.spans()]
    assert outputs == list(map(int, done.stdout.split()))
    if can_shrink:
        assert (done.returncode, run.status, len(outputs)) == (0, "completed", 200)
    else:
        assert (done.returncode, run.status) == (1, "failed")
        assert 40 < len(outputs) < LIMIT / 2_000_000
        assert f"the {'container' if is_cgroup else 'process'} uses" in run.error
