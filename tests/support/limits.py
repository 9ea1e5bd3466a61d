"""A real memory limit, where the machine allows one."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def limited_to(size):
    """A command prefix that runs in a new memory cgroup below our own."""
    memberships = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    if "memory" in memberships:
        parent, limit_file = (
            Path("/sys/fs/cgroup/memory" + memberships["memory"]),
            "memory.limit_in_bytes",
        )
    else:
        parent, limit_file = Path("/sys/fs/cgroup" + memberships.get("", "")), "memory.max"
    group = parent / f"stanch-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        if not (group / limit_file).exists():
            pytest.skip("the memory controller is not delegated")
        (group / limit_file).write_text(str(size))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()
