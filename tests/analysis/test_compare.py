"""`--against`."""

import json

import pytest

from stanch._analysis.verdict.compare import compare
from stanch._model.report import Rate, Verdict
from stanch._report.wording import comparison_summary
from support.reports import leak, record, report_of, unjudged


def test_two_real_runs_give_new_worse_better_and_fixed(shop, tmp_path_factory):
    before, after = (record(tmp_path_factory, name) for name in ("before", "after"))

    result = shop.stanch("report", after, "--against", before, "--format", "json")

    changes = json.loads(result.stdout)["comparison"]["changes"]
    assert [(each["status"], each["holder"]) for each in changes] == [
        ("new", "agent.replies"),
        ("worse", "agent.history"),
        ("better", "agent.prompts"),
        ("fixed", "agent.spans"),
    ]
    assert changes[1]["before"]["bytes_per_unit"] == pytest.approx(10_000, rel=0.05)
    assert changes[1]["after"]["bytes_per_unit"] == pytest.approx(30_000, rel=0.05)
    assert result.status == 0


def test_fail_on_leak_spares_what_is_no_worse(shop, tmp_path_factory):
    before, after = (record(tmp_path_factory, name) for name in ("before", "after"))

    same = shop.stanch("report", before, "--against", before, "--fail-on-leak")
    worse = shop.stanch("report", after, "--against", before, "--fail-on-leak")

    assert (same.status, worse.status) == (0, 1)
    assert "Passes: 3 leaks are no worse than before." in same.stdout
    assert "1 new, 1 worse, 1 better, 1 fixed" in " ".join(worse.stdout.split())
    assert shop.stanch("report", before, "--fail-on-leak").status == 1


def test_earlier_folder_must_be_a_recording(shop, tmp_path_factory):
    result = shop.stanch("report", record(tmp_path_factory, "before"), "--against", "nowhere")

    result.assert_one_clear_message(2, "nowhere")


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (leak(), report_of(leak(rate=11_000)), "same"),
        (leak(), report_of(leak(rate=12_500)), "worse"),
        (leak(), report_of(leak(rate=8_000)), "better"),
        (leak(rate=150), report_of(leak(rate=210)), "same"),
        (leak(), report_of(leak(rate=5_000, fds=1)), "worse"),
        (leak(fds=3), report_of(leak(fds=1)), "better"),
        (leak(), report_of(leak(verdict=Verdict.BOUNDED)), "fixed"),
        (leak(), report_of(leak(verdict=Verdict.INCONCLUSIVE)), "unknown"),
        (leak(), unjudged(), "unknown"),
        (leak(rate=150), report_of(smallest_visible_bytes=200), "unknown"),
        (leak(), report_of(tolerance_bytes=20_000), "unknown"),
        (leak(), report_of(leak(bytes_per_unit=None), unit_name="second"), "unknown"),
        (leak("a", also_held_by=["b"]), report_of(leak("b", also_held_by=["a"])), "same"),
    ],
)
def test_status(before, after, status):
    [change] = compare(after, report_of(before), "main").comparison.changes

    assert change.status == status


def test_earlier_run_without_a_verdict_is_pointed_out():
    assert "has no verdict" in compare(report_of(leak()), unjudged(), "main").comparison.caveat


@pytest.mark.parametrize(
    ("earlier", "status"),
    [
        (report_of(), "new"),
        (unjudged(), "unknown"),
        (report_of(leak(verdict=Verdict.INCONCLUSIVE)), "unknown"),
        (report_of(leak("agent.other", verdict=Verdict.INCONCLUSIVE)), "unknown"),
        (report_of(smallest_visible_bytes=20_000), "unknown"),
        (report_of(tolerance_bytes=20_000), "unknown"),
    ],
)
def test_a_leak_is_new_only_if_the_earlier_run_could_have_shown_it(earlier, status):
    [change] = compare(report_of(leak()), earlier, "main").comparison.changes

    assert change.status == status


@pytest.mark.parametrize(("bound", "status"), [(500, "fixed"), (20_000, "unknown")])
def test_a_native_leak_is_held_against_the_bound_for_native_memory(bound, status):
    before = report_of(leak(native=Rate(10_000, 100_000)))

    after = report_of(smallest_visible_native_bytes=bound)

    assert compare(after, before, "main").comparison.changes[0].status == status


@pytest.mark.parametrize(
    ("after", "before", "words"),
    [
        (report_of(), report_of(), "no leak in either"),
        (report_of(), unjudged(), "unknown"),
        (unjudged(), report_of(), "unknown"),
    ],
)
def test_no_change_is_claimed_only_between_two_verdicts(after, before, words):
    summary = comparison_summary(compare(after, before, "main").comparison)

    assert summary.startswith(f"Against main: {words}.")
