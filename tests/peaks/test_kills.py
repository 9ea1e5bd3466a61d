"""Programs that a real cgroup kills get the right kind and line, and their twins get no warning."""

import re

import pytest

from support.killed_programs import FATAL, HEALTHY, PROGRAMS, run_limited

pytestmark = pytest.mark.slow

# One of each kind runs with every change. .ci/full runs them all.
USUAL = {
    "an upload to fastapi",
    "small objects",
    "requests at once",
    "gunicorn workers at once",
    "a leak too fast for a verdict",
    "a child that sorts",
    "a file in tmpfs",
}


def cases(usual, but=None):
    names = [each for each in PROGRAMS if each != but]
    return [pytest.param(e, marks=() if e in usual else pytest.mark.soak) for e in names]


def assert_explained(shop, peak, program):
    assert peak["was_fatal"]
    assert (peak["kind"], peak["site"]["line"]) == (program.kind, shop.line_of("# site")), peak
    if program.handler:
        assert program.handler in [each["handler"]["function"] for each in peak["units"]]


@pytest.mark.parametrize("name", cases(USUAL))
def test_a_kill_is_explained(shop, name):
    program = PROGRAMS[name]

    result = run_limited(shop, program.source, FATAL)

    peak = result.report["peak"]
    assert re.search(r"^(Killed|Probably killed) for memory: ", result.stderr, re.MULTILINE)
    assert_explained(shop, peak, program)
    assert result.stderr.count("Skipped checkpoints") <= 1
    assert (program.holder or "") in (peak["holder"] or ""), result.stderr


# Nothing wakes the launcher when a tmpfs fills, and this one fills between two of its slow polls.
@pytest.mark.parametrize("name", cases({"small objects", "one string"}, but="a file in tmpfs"))
def test_a_kill_is_explained_when_always_on(shop, name):
    result = run_limited(shop, PROGRAMS[name].source, FATAL, "--always-on")

    assert_explained(shop, result.report["peak"], PROGRAMS[name])


@pytest.mark.parametrize("name", cases({"one string", "threads at once"}))
def test_a_kill_that_takes_stanch_too_is_explained_by_the_recording(shop, name):
    result = run_limited(shop, PROGRAMS[name].source, FATAL, kills_all=True)

    assert_explained(shop, result.report["peak"], PROGRAMS[name])


@pytest.mark.parametrize("name", cases({"small objects"}))
def test_a_healthy_twin_gets_no_warning(shop, name):
    result = run_limited(shop, PROGRAMS[name].source, HEALTHY)

    assert result.status == 0, result.stderr
    assert {each["outcome"] for each in result.report["peaks"]} <= {"survived"}, result.stderr
