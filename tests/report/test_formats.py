"""Markdown and JUnit, read back by real parsers, and what every format must show."""

import json
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

from stanch._analysis.verdict.compare import compare
from stanch._model.accepted import AcceptedLeak
from stanch._model.peak import PeakOutcome
from stanch._model.report import Forecast, GateDecision, Platform, Process, Site, Verdict
from stanch._recording.analyse_recording import AnalysedRecording
from stanch._report.ci_outputs import publish
from stanch._report.formats import FORMATS, render
from stanch._report.gate import Gate
from stanch._report.wording import printable
from support.reports import MIB, leak, peak, peak_named, report_of, unjudged

READABLE = [form for form in FORMATS if form != "pprof"]
PIECES = [*"`*_[]()<>&|~$#\\!-+=.1a \n\x00\x1b\ud800é", "@all", "#12", "http://x.y", "]]>", "&lt;"]
names = st.lists(st.sampled_from(PIECES), min_size=1, max_size=10).map("".join).filter(str.strip)


def written(report, form):
    return render(AnalysedRecording(report, []), form).decode()


def outcomes(report):
    [suite] = JUnitXml.fromstring(written(report, "junit").encode())
    found = {case.name: type(case.result[0]) if case.result else None for case in suite}
    assert (suite.tests, suite.failures) == (len(found), list(found.values()).count(Failure))
    return found


def named_everywhere(name):
    finding = leak(name, holds=name, advice=name, site=Site(name, 3, name, name), fingerprint="0")
    report = report_of(finding, program=name, notes=[name], ending=name, peak=peak_named(name))
    return compare(report, report, name)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(names)
@example("a|b\\|c")
@example("1. x")
@example("`@all`")
def test_names_stay_text_in_markdown(name):
    def read(name):
        parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        blocks = parser.parse(written(named_everywhere(name), "markdown"))
        spans = [span for block in blocks for span in block.children or []]
        marks = [each.type for each in blocks + spans if each.type not in ("text", "code_inline")]
        prose = " ".join(span.content for span in spans if span.type == "text")
        return marks, "".join(span.content for span in spans), prose

    (marks, text, prose), (plain_marks, plain, _) = read(name), read("NAME")

    assert marks == plain_marks
    assert text.replace(" ", "") == plain.replace("NAME", printable(name)).replace(" ", "")
    assert not any(active in prose for active in ("@all", "#12", "http://"))


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(names)
def test_names_stay_text_in_junit(name):
    assert list(outcomes(named_everywhere(name))) == [
        "memory was measured",
        "peak of memory",
        printable(name),
    ]


def test_junit_fails_exactly_the_leaks_that_fail_the_pipeline():
    report = report_of(
        leak("new"),
        leak("known"),
        leak("outgrown"),
        leak("unclear", verdict=Verdict.INCONCLUSIVE),
        leak("cache", verdict=Verdict.BOUNDED),
    )
    accepted = [
        AcceptedLeak("known", None, "why", 20_000),
        AcceptedLeak("outgrown", None, "why", 5),
    ]

    assert outcomes(Gate(accepted).apply(report)) == {
        "memory was measured": None,
        "new": Failure,
        "known": Skipped,
        "outgrown": Failure,
        "unclear": Skipped,
        "cache": None,
    }


@pytest.mark.parametrize(
    ("report", "outcome"),
    [(report_of(), None), (unjudged(), Skipped), (report_of(error="It raised."), Error)],
)
def test_junit_has_a_test_even_without_findings(report, outcome):
    assert outcomes(report) == {"memory was measured": outcome}


def test_many_findings_fit_the_platforms_limits_and_none_is_lost():
    report = report_of(*(leak(f"agent.{'long' * 38}{n:03}", advice="x " * 200) for n in range(300)))
    report = compare(report, report_of(), "main")

    [suite] = JUnitXml.fromstring(written(report, "junit").encode())

    assert suite.failures == len(json.loads(written(report, "json"))["findings"]) == 300
    assert max(len(each.text or "") for each in suite._elem.iter()) <= 8000
    assert len(written(report, "markdown")) < 65_536
    for form in ("text", "markdown", "html"):
        assert "And 290 more findings" in written(report, form)


@pytest.mark.parametrize("form", READABLE)
def test_every_format_shows_the_ending_the_platform_and_the_processes(form):
    report = report_of(
        leak(processes=2),
        unit_name="request",
        ending="It was killed for memory.",
        platform=Platform("platform", "The page cache grows.", {"page_cache": 1}),
        processes=[Process(4100 + n, "worker", Verdict.LEAK, 50, None, None) for n in range(3)],
    )

    text = written(report, form)

    for words in ("It was killed for memory.", "The page cache grows.", "4102", "request"):
        assert words in text
    if form != "json":
        assert "in 2 of 3 processes" in text
        assert text.index("The page cache grows.") < text.index("Keep fewer.")


@pytest.mark.parametrize("form", ["text", "html", "markdown", "junit"])
def test_one_process_and_a_quiet_platform_stay_in_the_background(form):
    report = report_of(
        leak(),
        platform=Platform("application", "Only the program grows.", {}),
        processes=[Process(4100, "main", Verdict.LEAK, 50, 1, 1)],
    )

    text = written(report, form)

    assert "4100" not in text
    assert text.index("Only the program grows.") > text.index("Keep fewer.")


@pytest.mark.parametrize("form", READABLE)
@pytest.mark.parametrize("verdict", [Verdict.INCONCLUSIVE, Verdict.STEADY])
def test_outside_view_gives_its_figures(form, verdict):
    report = replace(unjudged(notes=["It has 12 descriptors."]), verdict=verdict)

    text = written(report, form)

    assert "Resident memory grew by 3 MiB." in text
    assert "It has 12 descriptors." in text
    assert "None" not in text


@pytest.mark.parametrize(("seconds", "is_forecast"), [(0.2, False), (600, True)])
def test_a_program_that_died_at_its_limit_gets_no_forecast_of_it(seconds, is_forecast):
    forecast = Forecast(1 << 30, None, seconds)
    report = report_of(
        leak(), unit_name="request", ending="It was killed.", memory_forecast=forecast
    )

    assert ("At this pace" in written(report, "text")) is is_forecast


def too_high():
    """A check whose only fault is its peak."""
    high = peak(PeakOutcome.SURVIVED, needed_bytes=344 * MIB, allowed_bytes=100 * MIB)
    return report_of(peak=high, gate=GateDecision("fail", [], "Fails: the peak is too high."))


@pytest.mark.parametrize(
    ("report", "first", "later"),
    [
        (report_of(leak(), peak=peak()), "Killed for memory:", "Leak:"),
        (unjudged(peak=peak()), "Killed for memory:", "Inconclusive:"),
        (report_of(leak(), peak=peak(PeakOutcome.NEAR_LIMIT)), "Leak:", "Near the limit:"),
        (report_of(peak=peak(PeakOutcome.NEAR_LIMIT)), "Near the limit:", "Steady:"),
        (report_of(peak=peak(PeakOutcome.SURVIVED)), "Steady:", "Peak:"),
        (too_high(), "Peak too high:", "Steady:"),
    ],
)
def test_every_format_opens_with_a_kill_then_a_leak_then_a_warning(report, first, later):
    markdown, html = written(report, "markdown"), written(report, "html")

    assert written(report, "text").startswith(first)
    assert markdown.startswith(f"### {first}")
    assert f"\n#### {later}" in markdown
    assert "\n### " not in markdown
    assert f"<title>{first}" in html
    assert html.count("<h1>") == html.count(f'<h1><span class="verdict">{first}') == 1
    assert f'<h2><span class="verdict">{later}' in html


@pytest.mark.parametrize("form", ["text", "html", "markdown", "junit"])
def test_every_format_has_the_facts_of_a_peak(form):
    summary = "service.py rose to 365 MiB. That left little."
    kill = peak(summary=summary, site_role="opened", in_flight=3, aftermath="It came back.")

    text = written(unjudged(peak=kill), form)

    for words in (
        "service.py rose to 365 MiB.",
        "That left little.",
        "service.py:5 in parse_upload",
        "return file.read()",
        "954 MiB at once",
        "1 request in app (service.py:6), 0.3 s old",
        "2 more requests",
        "It came back.",
        "Read it in pieces",
    ):
        assert words in text
    assert "opened" in text.lower()


@pytest.mark.parametrize("form", ["html", "markdown", "junit"])
def test_a_peak_of_which_little_is_known_leaves_no_gaps(form):
    bare = peak(site=None, stack=[], parts=[], units=[], in_flight=0, asked_bytes=None)

    text = written(unjudged(peak=bare), form)

    assert "Read it in pieces" in text
    assert "None" not in text
    assert 'id="flames"' not in text


@pytest.mark.parametrize(
    ("report", "outcome"),
    [
        (too_high(), Failure),
        (report_of(peak=peak()), Skipped),
        (report_of(peak=peak(PeakOutcome.NEAR_LIMIT)), Skipped),
        (report_of(peak=peak(PeakOutcome.SURVIVED, needed_bytes=5, allowed_bytes=5)), None),
    ],
)
def test_junit_fails_a_peak_only_if_it_is_over_its_allowance(report, outcome):
    assert outcomes(report) == {"memory was measured": None, "peak of memory": outcome}


def test_junit_gives_the_line_of_a_failing_peak():
    [suite] = JUnitXml.fromstring(written(too_high(), "junit").encode())
    _, case = suite

    assert (case._elem.get("file"), case._elem.get("line")) == ("service.py", "5")
    assert case.result[0].message.startswith("Peak too high: service.py went from")
    assert case.result[0].message.endswith("Allocated at service.py:5 in parse_upload.")
    assert {each.name: each.value for each in suite.properties()}["peak_needed_bytes"] == str(
        344 * MIB
    )


def test_ci_outputs_have_the_figure_that_the_allowance_judges(tmp_path, monkeypatch):
    for name in ("DRONE_OUTPUT", "HARNESS_OUTPUT_FILE", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        monkeypatch.setenv(name, str(tmp_path / name))

    publish(too_high(), pytest.fail)

    outputs = set((tmp_path / "GITHUB_OUTPUT").read_text().splitlines())
    assert outputs > {"GATE=fail", f"PEAK_BYTES={344 * MIB}", "PEAK_OUTCOME=survived"}
    assert (tmp_path / "GITHUB_STEP_SUMMARY").read_text().startswith("### Peak too high:")
