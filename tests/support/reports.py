"""Real recordings that several tests of reports share, and reports built by hand."""

import subprocess
import sys
from dataclasses import replace

from stanch._model.peak import Peak, PeakKind, PeakMark, PeakOutcome, PeakPart, UnitsInFlight
from stanch._model.report import Finding, Kind, Rate, Report, Resource, Site, Verdict

MIB = 1 << 20
HOSTILE = "</script><script>alert(1)</script>"
PROGRAMS = {
    "before": """
history, spans, prompts = [], [], {}
def remember():
    history.append(bytes(10_000))
def step():
    remember()
    spans.append(bytes(4_000))
    prompts[f"SECRET-{len(prompts)}"] = "SECRET" * 1000 + str(len(prompts))
""",
    "after": """
history, spans, prompts, replies = [], [], {}, []
def remember():
    history.append(bytes(30_000))
def step():
    remember()
    prompts[f"SECRET-{len(prompts)}"] = "SECRET" * 100 + str(len(prompts))
    replies.append(bytes(2_000))
""",
    "steady": "def step():\n    bytes(10_000)\n",
    "<script>": f"""
Odd, kept = type({HOSTILE!r}, (), {{}}), []
def step():
    kept.extend(Odd() for _ in "<img src=x>" * 10)
""",
}


def record(tmp_path_factory, name):
    """The recording of 120 calls of one of PROGRAMS. Tests only read it."""
    folder = tmp_path_factory.getbasetemp() / f"recorded-{list(PROGRAMS).index(name)}"
    if folder.exists():
        return folder / "recording"
    folder.mkdir()
    file = "<script>.py" if name == "<script>" else "agent.py"
    (folder / file).write_text(PROGRAMS[name])
    command = [sys.executable, "-m", "stanch", "check", f"{file}:step", "--units", "120"]
    subprocess.run([*command, "--out", "recording", "--exit-zero"], cwd=folder, check=True)
    return folder / "recording"


def leak(holder="agent.history", rate=10_000, *, fds=0, **changes):
    finding = Finding(
        verdict=Verdict.LEAK,
        kind=Kind.CONTAINER,
        holder=holder,
        holds="bytes",
        site=Site("agent.py", 3, "step", "history.append(reply)"),
        bytes_per_unit=rate,
        bytes_per_second=10 * rate,
        held_bytes=100 * rate,
        resources=[Resource("fds", "file", fds, 10 * fds, None)] if fds else [],
        fingerprint=holder.encode("utf-8", "replace").hex()[-8:],
        advice="Keep fewer.",
    )
    return replace(finding, **changes)


def report_of(*findings, **changes):
    parts = ("resident", "python_heap", "native", "fragmentation", "unexplained", "children")
    report = Report(
        verdict=findings[0].verdict if findings else Verdict.STEADY,
        program="agent.py:step",
        unit_name="call",
        units=100,
        seconds=10,
        checkpoints=24,
        warm_up_units=25,
        tolerance_bytes=100,
        smallest_visible_bytes=55,
        growth=dict.fromkeys(parts, Rate(0, 0)),
        findings=list(findings),
    )
    return replace(report, **changes)


def unjudged(**changes):
    """What there is of a run that was too short, or of a process seen only from outside."""
    report = Report(
        verdict=Verdict.INCONCLUSIVE,
        program="agent.py:step",
        unit_name="second",
        units=None,
        seconds=None,
        checkpoints=0,
        reason="Resident memory grew by 3 MiB.",
    )
    return replace(report, **changes)


def peak(outcome=PeakOutcome.KILLED, **changes):
    """One request of service.py reads a huge upload."""
    site = Site("service.py", 5, "parse_upload", "return file.read()")
    stack = [site, Site("service.py", 9, "app", "rows = parse_upload(body)")]
    built = Peak(
        kind=PeakKind.ALLOCATION,
        outcome=outcome,
        was_fatal=outcome in (PeakOutcome.KILLED, PeakOutcome.PROBABLY_KILLED),
        summary="service.py went from 21 MiB to about 365 MiB within 0.3 s, inside one request.",
        resident_bytes=365 * MIB,
        baseline_bytes=21 * MIB,
        at_seconds=12.5,
        rise_seconds=0.3,
        pid=4100,
        site=site,
        stack=stack,
        asked_bytes=954 * MIB,
        in_flight=1,
        unit_name="request",
        units=[UnitsInFlight(Site("service.py", 6, "app"), 1, 0.3)],
        parts=[PeakPart(size_bytes=344 * MIB, site=site, stack=stack)],
        advice="Read it in pieces, or refuse inputs above a size.",
    )
    return replace(built, **changes)


def peak_named(name):
    """A kill in which every text that comes from the user's program is `name`."""
    site, other = Site(name, 3, name, name), Site(name, 4, name, name)
    parts = [
        PeakPart(size_bytes=MIB, site=site, stack=[site, other], native_stack=[name]),
        PeakPart(size_bytes=MIB, site=other, stack=[other], library=name),
    ]
    return peak(
        summary=f"{name} rose. Then {name}",
        site=site,
        stack=[site, other],
        library="lib.so",
        native_function=name,
        holder=name,
        units=[UnitsInFlight(site, 1, 1)],
        parts=parts,
        aftermath=name,
        advice=name,
    )


def with_peaks(report, explained, *others):
    """The report of a run with these peaks, of which it explains the first."""
    marks = [
        PeakMark(each.at_seconds, each.resident_bytes, each.baseline_bytes, each.outcome, each.pid)
        for each in (explained, *others)
    ]
    return replace(report, peak=explained, peaks=marks)
