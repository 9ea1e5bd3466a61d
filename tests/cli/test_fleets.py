"""`stanch report` merges several recordings as replicas of one service."""

import json

import pytest

from stanch._report.formats import FORMATS
from support.recordings import MIB, recording


def replica(**options):
    return recording(units=400, seconds=40, **options)


def deploy(shop, name, *replicas):
    return [each.write(shop.folder / name / f"pod-{n}") for n, each in enumerate(replicas)]


def report(shop, *arguments):
    result = shop.stanch("report", *arguments, "--format", "json")
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)


def test_leaks_are_ranked_by_their_cost_to_the_whole_fleet(shop):
    everywhere = [replica().holder("agent.history", each=10_000) for _ in range(4)]
    everywhere[0].holder("agent.uploads", each=25_000)

    merged = report(shop, *deploy(shop, "now", *everywhere))

    assert [(each["holder"], each["replicas"]) for each in merged["findings"]] == [
        ("agent.history", 4),
        ("agent.uploads", 1),
    ]
    rates = [(each["bytes_per_unit"], each["bytes_per_second"]) for each in merged["findings"]]
    assert rates == [(10_000, 400_000), (6250, 250_000)]
    assert merged["units"] == 1600
    assert merged["replicas"][0]["recording"].endswith("pod-0")


def test_text_says_how_many_have_each_leak_and_which_runs_out_first(shop):
    limit = {"memory_limit_bytes": 200 * MIB}
    slow, fast = (replica(**limit).holder("agent.history", each=it) for it in (5000, 50_000))
    deploy(shop, "now", slow, fast, replica(**limit), recording(seconds=1))

    text = " ".join(shop.stanch("report", "now").stdout.split())

    assert "in 2 of 4 replicas" in text
    assert "now/pod-1 is the first to run out of memory" in text
    assert "too few checkpoints for a verdict in now/pod-3" in text


def test_a_recording_that_is_given_twice_counts_once(shop):
    folders = deploy(shop, "now", replica().holder("agent.history"), replica())

    assert len(report(shop, *folders, "now", "now/pod-0/")["replicas"]) == 2


@pytest.mark.parametrize(
    ("last", "status"),
    [
        (replica(), 0),
        (replica().holder("agent.history"), 1),
        (recording(seconds=1), 3),
        (replica(tolerance_bytes=MIB).holder("agent.history"), 3),
    ],
)
def test_a_deploy_is_fixed_only_if_every_replica_shows_it(shop, last, status):
    first, second = deploy(shop, "old", replica().holder("agent.history"), replica())
    deploy(shop, "new", replica(), replica(), last)

    against = ["--against", first, "--against", second]

    assert shop.stanch("report", "new", *against, "--require-fixed").status == status


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_takes_a_fleet_and_keeps_its_names_as_text(shop, form):
    deploy(shop, "<b>é", replica().holder("agent.history"), replica())

    result = shop.stanch("report", "<b>é", "--format", form, "--output", "out")

    written = (shop.folder / "out").read_bytes()
    assert (result.status, bool(written)) == (0, True), result.stderr
    assert form not in ("html", "markdown", "junit") or b"<b>\xc3\xa9" not in written


def test_a_folder_that_is_no_recording_is_named(shop):
    folders = deploy(shop, "now", replica(), replica())

    shop.stanch("report", *folders, "typo").assert_one_clear_message(2, "typo is not a recording")


def test_different_programs_are_pointed_out(shop):
    deploy(shop, "now", replica(), replica(program="worker.py"))

    assert "different programs" in report(shop, "now")["ending"]


def test_a_replica_that_cannot_be_read_is_not_left_out(shop):
    folders = deploy(shop, "now", replica(), replica().holder("agent.history"))
    (folders[1] / "recording.json").unlink()

    shop.stanch("report", "now").assert_one_clear_message(2, "pod-1 is not a recording")


def test_leak_of_a_program_that_did_not_run_again_is_not_fixed(shop):
    programs = ("agent.py", "worker.py")
    deploy(shop, "old", *(replica(program=each).holder("agent.history") for each in programs))
    deploy(shop, "new", replica(), replica())

    result = shop.stanch("report", "new", "--against=old", "--require-fixed", "--format=junit")

    assert (result.status, 'skipped="1"' in result.stdout) == (3, True)
