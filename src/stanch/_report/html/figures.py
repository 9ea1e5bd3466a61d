"""The figures under the answer, and the sentences that say why two figures on the page differ."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._model.profile import Profile
from ..._model.quantities import format_duration, format_size, plural
from ..._model.recording import Recording
from ..._model.report import Finding, Kind, Report
from .. import heap_wording
from ..wording import name_process
from .finding_boxes import Boxes


class Figure(NamedTuple):
    label: str
    value: str
    note: str


def header_figures(report: Report, recordings: Sequence[Recording]) -> list[Figure]:
    if report.snapshot:
        parts = heap_wording.parts(report.snapshot)
        return [Figure(name[0].upper() + name[1:], size, note) for name, size, note in parts]
    figures = []
    if report.leaks and report.leaked_bytes is not None:
        figures.append(
            Figure(
                "Leaked", format_size(report.leaked_bytes), "in this run, estimated from the rate"
            )
        )
    elif report.smallest_visible_bytes is not None:
        size = format_size(max(report.smallest_visible_bytes, report.tolerance_bytes or 0))
        figures.append(Figure("Smallest leak to count", size, f"per {report.unit_name}"))
    if report.resident_bytes:
        limit = report.memory_limit_bytes
        whose = "a limit of" if report.limit_is_cgroup else "this machine's"
        share = f"of {whose} {format_size(limit)}" if limit else None
        note = ", ".join(filter(None, [share, _scope_of_resident(report, recordings)]))
        figures.append(Figure("Resident", format_size(report.resident_bytes), note or "at the end"))
    if report.seconds:
        extent = format_duration(report.seconds)
        note = plural(report.checkpoints, "checkpoint")
        if report.units and report.unit_name != "second":
            extent, note = plural(report.units, report.unit_name), f"{extent}, {note}"
        figures.append(Figure("Watched", extent, note))
    return figures


def _scope_of_resident(report: Report, recordings: Sequence[Recording]) -> str | None:
    """Say whose resident memory the header has, where that is not the end of the chart's line."""
    if report.replicas:
        return f"summed over {sum(bool(each.rate) for each in report.replicas)} replicas"
    judged = report.processes
    if len(judged) > 1:
        if sum(each.resident_bytes or 0 for each in judged) != report.resident_bytes:
            return "summed over the judged processes that ran side by side"
        return (
            f"summed over {len(judged)} {'judged ' if report.unjudged_processes else ''}processes"
        )
    if judged and report.unjudged_processes:
        return f"in {name_process(judged[0])} alone"
    return "at the last checkpoint that was judged" if _goes_on(report, recordings) else None


def _goes_on(report: Report, recordings: Sequence[Recording]) -> bool:
    """Whether a lone process has checkpoints after the last one that the report judged."""
    if len(report.processes) > 1 or not recordings or not recordings[0].checkpoints:
        return False
    return round(recordings[0].checkpoints[-1].vitals.seconds, 3) > (report.seconds or 0)


def size_note(
    finding: Finding,
    boxes: Boxes | None,
    report: Report,
    recordings: Sequence[Recording],
    profile: Profile,
) -> str:
    """Explain a finding's figures, where the flame graph or a process's row has other ones."""
    sentences = []
    if report.replicas:
        return "The rate and the size are the fleet's. The curve and the path are those of one replica."
    if len(report.processes) > 1:
        rate = "a sum over" if finding.bytes_per_unit is None else "a mean of"
        sentences.append(f"The rate is {rate} the processes.")
        if finding.processes > 1:
            sentences.append("The size is their sum. The curve and the path are those of one.")
    held = finding.held_bytes
    if boxes and held and format_size(boxes.held_bytes) != format_size(held):
        drawn = format_size(boxes.held_bytes)
        where = f" in {len(boxes.trails)} boxes" if len(boxes.trails) > 1 else ""
        sentences.append(f"The flame graph has {drawn} for it{where}, not {format_size(held)}.")
        sentences += _reasons(finding, boxes, report, recordings, profile)
    return " ".join(sentences)


def _reasons(
    finding: Finding,
    boxes: Boxes,
    report: Report,
    recordings: Sequence[Recording],
    profile: Profile,
) -> Iterator[str]:
    if not profile.is_latest or _goes_on(report, recordings):
        yield "The graph shows another checkpoint."
    if len(recordings) > 1 or len(report.processes) > 1:
        yield "The graph adds up the worst processes, and the finding those that have it."
    if boxes.tree == "stack":
        yield "The graph estimates all that this line allocated, from samples."
    elif boxes.held_bytes > (finding.held_bytes or 0):
        yield "A box has everything under its path, including what is no part of the finding."
    elif finding.kind is not Kind.THREAD:
        yield "A finding also counts what grows with it under other paths, or outside the heap."
    if finding.kind is Kind.THREAD:
        yield "The finding also counts the threads' native stacks, which the graph leaves out."
