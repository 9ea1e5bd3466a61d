"""The trees of the flame graph, cut down to what a page can hold and packed for flames.js."""

import heapq
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from ..._model.profile import Branch, Frame, Profile
from ..._model.report import Finding, Report
from ..peak_profile import frame_of_site
from ..wording import printable, short_file
from .finding_boxes import Boxes

_MOST_BOXES = 4000


def flame_data(
    profile: Profile, peak: Branch, report: Report, boxes: Sequence[Boxes | None]
) -> dict[str, Any] | None:
    """`boxes` has the boxes of each finding that the page shows."""
    if not profile.by_holder.held_bytes and not peak.held_bytes:
        return None
    # Branches are told apart by identity, since equal frames occur in many places of a tree.
    numbers: dict[int, int] = {}
    kept: set[int] = set()
    for number, found in enumerate(boxes, 1):
        if found:
            for trail in found.trails:
                numbers.setdefault(id(trail.branches[-1]), number)
            largest = max(found.trails, key=lambda each: each.branches[-1].held_bytes)
            kept.update(map(id, largest.branches))

    def number_of(frame: Frame, branch: Branch) -> int:
        return numbers.get(id(branch), 0)

    site = frame_of_site(report.peak.site) if report.peak and report.peak.site else None
    texts: dict[str, int] = {}
    trees = {
        "holder": _rows(profile.by_holder, "the whole heap", number_of, kept, texts),
        "stack": _rows(profile.by_stack, "all sampled allocations", number_of, kept, texts),
        "peak": _rows(peak, "allocated at the peak", lambda it, _: int(it == site), kept, texts),
    }
    findings = [
        {"holder": printable(each.holder), "tone": tone_of_finding(each), "held": each.held_bytes}
        for each in report.findings[: len(boxes)]
    ]
    return {"trees": trees, "texts": list(texts), "findings": findings}


def tone_of_finding(finding: Finding) -> str:
    """Return the class that colours a finding, both on its card and in the flame graph."""
    return "accepted" if finding.accepted and not finding.accepted.excess else finding.verdict.value


def _rows(
    top: Branch,
    title: str,
    number_of: Callable[[Frame, Branch], int],
    kept: set[int],
    texts: dict[str, int],
) -> list[list[int]]:
    """Flatten the tree into rows, parents first, leaving out the lightest branches.

    `number_of` gives a finding's box that finding's number, the peak's site 1, and any other box 0.
    The branches whose ids are in `kept` stay however light they are.
    """

    def text(value: str) -> int:
        return texts.setdefault(printable(value), len(texts))

    rows: list[list[int]] = []
    order = count()
    waiting = [(0.0, next(order), -1, Frame(title, title), top)]
    while waiting and len(rows) < _MOST_BOXES:
        _, _, parent, frame, branch = heapq.heappop(waiting)
        for its_frame, child in branch.children.items():
            share = max(
                float(id(child) in kept),
                child.held_bytes / max(top.held_bytes, 1),
                child.grown_bytes / max(top.grown_bytes, 1 << 20),
            )
            heapq.heappush(waiting, (-share, next(order), len(rows), its_frame, child))
        what = f"{short_file(frame.file)}:{frame.line}" if frame.line else frame.what
        figures = [branch.held_bytes, branch.grown_bytes, branch.objects]
        marks = [int(frame.is_user), number_of(frame, branch)]
        rows.append([parent, text(frame.label), text(what), *figures, *marks])
    return rows
