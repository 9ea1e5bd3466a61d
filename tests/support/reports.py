"""Real recordings that several tests of reports share, and reports built by hand."""

import subprocess
import sys
from dataclasses import replace

from stanch._model.report import Finding, Kind, Rate, Report, Resource, Site, Verdict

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
