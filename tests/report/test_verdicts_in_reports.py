"""Each verdict, from a built recording through the gate to the formats."""

import json

import pytest

from stanch._model.accepted import AcceptedLeak
from stanch._report.formats import render
from stanch._report.gate import Gate
from support.recordings import DEQUE, MIB, per_unit, recording

RUNS = {
    "leak": recording(units=400).holder("agent.history"),
    "bounded": recording(units=400).holder("agent.history", DEQUE, cap=5000),
    "inconclusive": recording(units=120).holder("agent.history", entries=per_unit(1 / 50)),
    "steady": recording(units=400).holder("agent.history", each=50),
}


@pytest.mark.parametrize("verdict", RUNS)
def test_every_format_for_people_names_the_holder_whatever_the_verdict(verdict):
    analysed = RUNS[verdict].analyse()

    assert json.loads(render(analysed, "json"))["verdict"] == verdict
    assert render(analysed, "text").decode().startswith(verdict.capitalize())
    for form in ("text", "markdown", "html"):
        assert "agent.history" in render(analysed, form).decode().replace("<wbr>", "")


@pytest.mark.parametrize(
    ("verdict", "result"),
    [("leak", "fail"), ("bounded", "pass"), ("inconclusive", "undecided"), ("steady", "pass")],
)
def test_only_a_leak_fails_the_gate(verdict, result):
    assert Gate().apply(RUNS[verdict].report()).gate.result == result


@pytest.mark.parametrize(("budget_bytes", "result"), [(12_000, "pass"), (8000, "fail")])
def test_accepted_leak_passes_within_its_budget_and_keeps_its_verdict(budget_bytes, result):
    gate = Gate([AcceptedLeak("agent.history", None, "Vendor bug", budget_bytes)])

    report = gate.apply(RUNS["leak"].report())

    assert (report.verdict, report.gate.result) == ("leak", result)


@pytest.mark.parametrize(("allowed_bytes", "result"), [(MIB, "pass"), (10_000, "fail")])
def test_total_that_is_allowed_counts_growth_within_the_tolerance(allowed_bytes, result):
    report = Gate(max_leaked_bytes=allowed_bytes).apply(RUNS["steady"].report())

    assert (report.leaked_bytes, report.gate.result) == (400 * 50, result)
