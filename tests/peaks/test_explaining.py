"""Each kind of peak is told from its evidence, and no sentence claims more than that shows."""

from types import SimpleNamespace

import pytest

from stanch._model.report import Site
from stanch._model.stored_peak import Level, Subject
from support.peaks import MIB, explained, part, record, stored, strands, unit
from support.reports import leak, report_of

READ, APP, LOAD = "a.py:5:read", "a.py:9:app", "a.py:2:load"


def leaking(held, site=None, holder="agent.history", unit_name="request"):
    finding = leak(holder, held_bytes=held * MIB, site=site or Site("a.py", 3, "step"))
    return report_of(finding, program="agent.py", unit_name=unit_name)


def test_one_huge_block_inside_a_request():
    upload = part(f"{READ} {APP}", 1000, block=1000, in_flight=1000)

    peak = explained(stored(380, upload, unit(APP), killed=True))

    assert (peak.kind, peak.site.line, peak.asked_bytes) == ("allocation", 5, 1000 * MIB)
    assert "from 20.0 MiB to about 380 MiB within 0.1 s, inside one request." in peak.summary
    assert [(each.handler.function, each.count) for each in peak.units] == [("app", 1)]


def test_a_request_that_only_stood_by_is_not_blamed():
    peak = explained(stored(380, part(READ, 360), unit(APP), killed=True))

    assert "with 1 request in flight" in peak.summary
    assert peak.kind == "pile_up"


def test_many_requests_at_once_are_told_how_many_fit():
    rows = [part(f"{READ} {APP}", 360, in_flight=360), *strands(*[30] * 12), *[unit(APP)] * 50]

    peak = explained(stored(380, *rows, killed=True))

    assert (peak.kind, peak.in_flight, peak.fit) == ("concurrency", 50, 9)
    assert "room for 9 requests" in peak.advice


def test_one_large_request_among_many_small_ones_is_no_crowd():
    rows = [part(READ, 360, in_flight=360), *strands(320, *[1] * 40), *[unit(APP)] * 41]

    assert explained(stored(380, *rows, killed=True)).kind == "pile_up"


def test_one_request_that_fans_out_is_one_unit():
    rows = [part(READ, 360, in_flight=360), *strands(*[30] * 12), unit(APP)]

    peak = explained(stored(380, *rows, killed=True))

    assert (peak.kind, peak.fit) == ("pile_up", None)
    assert "allow fewer at once" in peak.advice


def test_workers_that_rise_together_are_a_crowd():
    workers = [
        stored(
            125,
            part(READ, 105),
            killed=True,
            pid=pid,
            name="worker",
            is_victim=pid == 2,
            free_bytes=0,
        )
        for pid in (1, 2, 3)
    ]

    peak = explained(*workers)

    assert (peak.kind, peak.fit) == ("concurrency", 2)
    assert "killed worker 2 of agent.py" in peak.summary


def test_the_process_that_rose_is_blamed_and_not_the_larger_one_that_was_killed():
    victim = stored(230, calm=230, killed=True)
    child = stored(150, calm=0, killed=True, is_victim=False, subject=Subject.CHILD, name="ffmpeg")

    peak = explained(victim, child)

    assert peak.kind == "child"
    assert peak.summary.startswith("the child process ffmpeg grew to 150 MiB or more")
    assert "killed agent.py" in peak.summary


@pytest.mark.parametrize(("asked", "kind"), [(100, "leak"), (1000, "allocation")])
def test_a_leak_is_blamed_only_if_the_request_would_have_fitted_without_it(asked, kind):
    rows = [part("a.py:3:step", 270, risen=0), part(READ, asked, block=asked)]

    peak = explained(stored(380, *rows, calm=290, low=20, killed=True), report=leaking(270))

    assert peak.kind == kind
    assert (peak.holder, peak.site.line) == (("agent.history", 3) if kind == "leak" else (None, 5))


def test_without_a_leak_a_full_process_has_no_room():
    rows = [part(LOAD, 340, risen=0), part(READ, 20, block=20)]

    peak = explained(stored(380, *rows, calm=360, low=20, killed=True))

    assert (peak.kind, peak.site.function) == ("no_room", "load")
    assert "Its last rise was only 20.0 MiB" in peak.summary


def test_a_rise_with_pauses_in_it_is_still_one_pile():
    peak = explained(stored(380, part(READ, 360, risen=40), calm=340, low=20, killed=True))

    assert (peak.kind, peak.baseline_bytes) == ("pile_up", 20 * MIB)


def test_one_slow_unit_piles_up_although_its_checkpoints_look_like_a_leak():
    rows = [part(f"{READ} {APP}", 360, risen=5, in_flight=360), unit(APP, began=1)]
    report = leaking(340, Site("a.py", 5, "read"), unit_name="second")

    peak = explained(stored(380, *rows, calm=375, low=20, killed=True), report=report)

    assert (peak.kind, peak.rise_seconds, peak.baseline_bytes) == ("pile_up", 9, 20 * MIB)


def test_a_stream_that_stays_open_does_not_hide_a_leak():
    rows = [part(f"{READ} {APP}", 360, risen=5, in_flight=360), unit("a.py:20:events", began=1)]
    report = leaking(340, Site("a.py", 5, "read"))

    peak = explained(stored(380, *rows, calm=375, low=20, units=900, killed=True), report=report)

    assert peak.kind == "leak"


@pytest.mark.parametrize("how", [{"is_mapped": True}, {"block": 8000}])
def test_memory_that_was_never_touched_is_not_the_top_line(how):
    peak = explained(stored(220, part(LOAD, 8000, **how), part(READ, 190), after=(20, 0)))

    assert [(each.site.function, each.size_bytes // MIB) for each in peak.parts] == [("read", 200)]


def test_a_rise_that_no_allocation_explains_gets_only_the_running_line():
    peak = explained(stored(380, part(LOAD, 10), ["thread", [READ]], killed=True))

    assert (peak.kind, peak.site_role, peak.site.function) == ("unknown", "running", "read")


def test_no_running_line_is_chosen_among_several_threads():
    peak = explained(stored(380, ["thread", [READ]], ["thread", [APP]], killed=True))

    assert peak.site is None


@pytest.mark.parametrize(
    ("after", "free", "words"),
    [
        ((22, 0), (0, 0), "came back down, to 22.0 MiB"),
        ((215, 195), (0, 0), "still in use"),
        ((215, 2), (190, 0), "malloc keeps it"),
        ((215, 2), (0, 190), "pin its arenas"),
        ((215, 2), (0, 0), "has not returned it"),
    ],
)
def test_what_became_of_the_memory(after, free, words):
    vitals = SimpleNamespace(malloc_free_bytes=free[0] * MIB, pymalloc_free_bytes=free[1] * MIB)

    peak = explained(stored(220, part(READ, 200), after=after), vitals=vitals)

    assert words in peak.aftermath


def test_what_is_loaded_at_the_start_and_kept_is_no_peak():
    assert explained(stored(220, part(LOAD, 200), after=(220, 200), is_start_up=True)) is None


def test_the_top_of_a_leak_is_no_peak():
    assert explained(stored(220, part(READ, 200), after=(220, 200)), report=leaking(190)) is None


@pytest.mark.parametrize(("top", "outcome"), [(250, "survived"), (340, "near_limit")])
def test_a_peak_near_the_limit_is_a_warning(top, outcome):
    peak = explained(stored(top, part(READ, top - 20), after=(20, 0)))

    assert (peak.outcome, peak.was_fatal) == (outcome, False)


def test_the_latest_kill_comes_before_any_other_peak():
    early = stored(380, part(LOAD, 360), killed=True, kill_seconds=5)
    early.top = Level(5, 380 * MIB)
    near = stored(370, part(APP, 350), after=(20, 0))

    assert explained(near, stored(300, part(READ, 280), killed=True), early).site.function == "read"


def test_the_probes_own_record_explains_a_recording_that_breaks_off():
    peak = explained(rises=[record(part(READ, 1000, block=1000))])

    assert (peak.outcome, peak.kind, peak.resident_bytes) == (
        "probably_killed",
        "allocation",
        380 * MIB,
    )


def test_a_recording_that_breaks_off_far_from_the_limit_claims_no_kill():
    assert explained(rises=[record(part(READ, 100, block=100))]) is None


@pytest.mark.parametrize("failed_seconds", [None, 10.1])
def test_a_refusal_is_fatal_only_if_the_program_then_failed(failed_seconds):
    peak = explained(stored(20, ["refused", 1 << 40, [READ]], failed_seconds=failed_seconds))

    assert (peak.outcome, peak.kind, peak.site.line) == ("refused", "allocation", 5)
    assert peak.was_fatal == ("then failed" in peak.summary) == bool(failed_seconds)
