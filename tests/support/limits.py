"""Real limits on memory and processes, where the machine allows them."""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

ALWAYS_IN_PLACE = (
    sys.executable,
    "-c",
    "import runpy, stanch._runner.capture.captures as captures\n"
    "captures.permit_to_copy = lambda *arguments: None\n"
    "runpy.run_module('stanch')",
)
"""The stanch command, as if memory were always too tight for a copy."""


def limited_to(size):
    """A command prefix that runs in a new memory cgroup below our own."""
    return _new_cgroup("memory", size, "memory.limit_in_bytes", "memory.max")


def processes_limited_to(count):
    return _new_cgroup("pids", count, "pids.max", "pids.max")


@contextmanager
def _new_cgroup(controller, limit, file_in_v1, file_in_v2):
    memberships = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    if controller in memberships:
        parent, file = Path(f"/sys/fs/cgroup/{controller}{memberships[controller]}"), file_in_v1
    else:
        parent, file = Path("/sys/fs/cgroup" + memberships.get("", "")), file_in_v2
    group = parent / f"stanch-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        if not (group / file).exists():
            pytest.skip(f"the {controller} controller is not delegated")
        (group / file).write_text(str(limit))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        deadline = time.monotonic() + 30
        while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.02)
        group.rmdir()
