"""Under a real cgroup limit, stanch must not be what gets the program killed."""

import os
from pathlib import Path

import pytest

LIMIT = 256 << 20


@pytest.fixture
def in_cgroup():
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
        (group / limit_file).write_text(str(LIMIT))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


def test_check_stops_short_of_the_limit_and_forecasts_it(shop, in_cgroup):
    source = "history = []\ndef step(): history.append(b'x' * 800_000)"

    result = shop.check(source, prefix=in_cgroup)

    assert (result.status, result.first["holder"]) == (1, "agent.history")
    assert result.report["units"] < 400
    assert "before memory ran out" in result.report["notes"][-1]
    assert result.report["memory_forecast"]["limit"] == LIMIT
    assert "reaches its 256 MiB limit" in " ".join(result.stdout.split())
