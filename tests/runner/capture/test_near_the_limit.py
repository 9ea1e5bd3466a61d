"""Under a real limit, captures never get a program killed, and it still gets its diagnosis."""

import pytest

from support.heaps import rewriting, stop_after
from support.supervised import memory_cgroup

pytestmark = pytest.mark.slow

LIMIT = 400 << 20
RUN = "run", "--out=recording", "--json=report.json", "agent.py"


@pytest.fixture
def cgroup():
    with memory_cgroup(LIMIT) as group:
        yield group


@pytest.mark.parametrize("native", [False, True], ids=["from Python", "without the GIL"])
def test_program_that_rewrites_its_heap_has_its_leak_named(shop, cgroup, native):
    prefix, oom_kills = cgroup
    leak = "kept.append(bytes(2000))"
    shop.write("agent.py", rewriting(int(LIMIT * 0.8), native=native, leak=leak))

    result = stop_after(shop, shop.start(*RUN, prefix=prefix), "recording/*.checkpoint", 13)

    assert (result.status, oom_kills()) == (0, 0), result.stderr
    assert result.first["holder"] == "agent.kept"
    assert any("paused it instead" in note for note in result.report["notes"])


def test_workers_that_share_a_limit(shop, cgroup):
    prefix, oom_kills = cgroup
    shop.write("agent.py", rewriting(LIMIT // 2, workers=5))

    result = stop_after(shop, shop.start(*RUN, prefix=prefix), "recording/**/*.checkpoint", 15)

    assert (result.status, oom_kills()) == (0, 0), result.stderr


def test_idle_workers_leave_the_room_to_the_one_that_works(shop, cgroup):
    source = """
        import glob, multiprocessing, time
        ballast, kept = b"x" * (150 << 20), []
        def leak():
            while not glob.glob("recording/*/00000013.checkpoint"):
                kept.append(bytes(2000))
                time.sleep(0.01)
        with multiprocessing.get_context("fork").Pool(12) as pool:
            pool.apply(leak)
    """

    result = shop.run(source, flags=["--out=recording"], prefix=cgroup[0])

    assert result.first["holder"] == "agent.kept"


def test_launchers_that_share_a_limit(shop, cgroup):
    prefix, oom_kills = cgroup
    shop.write("agent.py", rewriting(LIMIT // 8))
    first, *others = (shop.start("run", f"--out=out{n}", "agent.py", prefix=prefix) for n in "123")

    results = [stop_after(shop, first, "out*/*.checkpoint", 15), *map(shop.finish, others)]

    assert ([each.status for each in results], oom_kills()) == ([0, 0, 0], 0)


def test_report_says_when_there_was_no_room_even_for_the_tables(shop):
    source = """
        import gc, time
        gc.disable()
        objects = list(map(list, [()] * 2_700_000))  # No checkpoint can come in the middle of this.
        while "Raise the limit" not in open("recording/journal.json").read():
            time.sleep(0.05)
    """
    with memory_cgroup(256 << 20) as (prefix, oom_kills):
        result = shop.run(source, flags=["--out=recording"], prefix=prefix)

        assert (result.status, result.verdict, oom_kills()) == (0, "inconclusive", 0)
    assert "Raise the limit" in result.report["reason"]
