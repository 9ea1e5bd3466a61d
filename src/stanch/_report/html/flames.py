"""The trees of the flame graph, cut down to what a page can hold and packed for flames.js."""

import heapq
from collections.abc import Callable
from itertools import count
from typing import Any

from ..._model.profile import Branch, Frame, Profile
from ..._model.report import Report
from ..peak_profile import frame_of_site
from ..wording import MOST_FINDINGS, printable, short_file

_MOST_BOXES = 4000


def flame_data(profile: Profile, peak: Branch, report: Report) -> dict[str, Any] | None:
    if not profile.by_holder.held_bytes and not peak.held_bytes:
        return None
    numbers = {
        name: number
        for number, finding in reversed(list(enumerate(report.findings[:MOST_FINDINGS], 1)))
        for name in (finding.holder, *finding.also_held_by)
    }
    site = frame_of_site(report.peak.site) if report.peak and report.peak.site else None
    texts: dict[str, int] = {}
    trees = {
        "holder": _rows(
            profile.by_holder, "the whole heap", lambda it: numbers.get(it.name, 0), texts
        ),
        "stack": _rows(profile.by_stack, "all sampled allocations", lambda it: 0, texts),
        "peak": _rows(peak, "allocated at the peak", lambda it: int(it == site), texts),
    }
    return {"trees": trees, "texts": list(texts)}


def _rows(
    top: Branch, title: str, number_of: Callable[[Frame], int], texts: dict[str, int]
) -> list[list[int]]:
    """Flatten the tree into rows, parents first, leaving out the lightest branches.

    `number_of` gives a holder its finding's number, the peak's site 1, and any other frame 0.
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
                child.held_bytes / max(top.held_bytes, 1),
                child.grown_bytes / max(top.grown_bytes, 1 << 20),
            )
            heapq.heappush(waiting, (-share, next(order), len(rows), its_frame, child))
        what = f"{short_file(frame.file)}:{frame.line}" if frame.line else frame.what
        figures = [branch.held_bytes, branch.grown_bytes, branch.objects]
        marks = [int(frame.is_user), number_of(frame)]
        rows.append([parent, text(frame.label), text(what), *figures, *marks])
    return rows
