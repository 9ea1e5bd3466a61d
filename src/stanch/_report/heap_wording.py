"""The sentences and rows on what is large now, which every format shares. They are plain text."""

from typing import NamedTuple

from .._model.quantities import format_size, plural
from .._model.report import (
    Comparison,
    HolderChange,
    HolderStatus,
    LargeHolder,
    Report,
    Snapshot,
    Verdict,
)

MOST_CHANGES = 20
"""How many changed holders a person is shown. JSON has them all."""

# A snapshot shows the holders that have this share of the heap, within these counts.
_FEWEST_SHOWN, _MOST_SHOWN = 3, 15
_SHOWN_SHARE = 0.005
# A report on growth shows a few holders, if each has this many bytes and this share of the program.
_MOST_BESIDE_A_VERDICT = 5
_NOTABLE_BYTES = 16 << 20
_NOTABLE_SHARE = 0.05
_NOTABLE_PART = 0.1


class Part(NamedTuple):
    name: str
    size: str
    detail: str


def shown_holders(report: Report) -> list[LargeHolder]:
    if snapshot := report.snapshot:
        least = _SHOWN_SHARE * _held_bytes(snapshot)
        count = sum(each.retained_bytes >= least for each in report.largest)
        return report.largest[: min(max(count, _FEWEST_SHOWN), _MOST_SHOWN)]
    if report.verdict not in (Verdict.STEADY, Verdict.INCONCLUSIVE):
        return []
    least = _NOTABLE_SHARE * (report.resident_bytes or 0)
    return [
        each
        for each in report.largest
        if each.retained_bytes >= max(least, _NOTABLE_BYTES * each.processes)
    ][:_MOST_BESIDE_A_VERDICT]


def _held_bytes(snapshot: Snapshot) -> int:
    """The Python heap, and the native memory that its objects own."""
    owned = (snapshot.native_bytes or 0) - (snapshot.unowned_native_bytes or 0)
    return snapshot.python_heap_bytes + owned


def holders_title(report: Report) -> str:
    when = "" if report.snapshot else " at the last checkpoint"
    return f"Largest holders{when}, by what dropping each would free"


def contents(holder: LargeHolder) -> str:
    """Say what a holder has: the types, the number of objects, and where they lie."""
    parts = [f"{plural(holder.objects, 'object')}: {holder.holds}"]
    if holder.native_bytes >= _NOTABLE_PART * holder.retained_bytes:
        parts.append(f"{format_size(holder.native_bytes)} of it native")
    if holder.processes > 1:
        parts.append(f"added up over {holder.processes} processes")
    return "; ".join(parts)


def sharing(holder: LargeHolder) -> str | None:
    if not holder.shared_by:
        return None
    everyone = "both" if len(holder.shared_by) == 2 else "all"
    if holder.shared_by[0] != holder.holder:
        return f"It is freed only when {everyone} let go."
    return f"Shared with {', '.join(holder.shared_by[1:])}, and freed only when {everyone} let go."


def rest_of_heap(report: Report) -> str | None:
    if not report.snapshot:
        return None
    shown = shown_holders(report)
    rest = _held_bytes(report.snapshot) - sum(each.retained_bytes for each in shown)
    if rest <= 0:
        return None
    if not shown:
        return f"No holder is large. Imported code and small holders have {format_size(rest)}."
    return f"Imported code and smaller holders have the other {format_size(rest)}."


def headline(report: Report, snapshot: Snapshot) -> str:
    size = format_size(snapshot.total_bytes)
    if snapshot.source == "core":
        is_named = report.program.startswith("core file ")
        return f"{'' if is_named else 'the core of '}{report.program} has {size} of data."
    name = f"process {snapshot.pid}"
    who = name if report.program == name else f"{report.program} ({name})"
    limit = report.memory_limit_bytes if report.limit_is_cgroup else None
    under = f", under a limit of {format_size(limit)}" if limit else ""
    return f"{who} has {size} resident{under}."


def parts_title(snapshot: Snapshot) -> str:
    if snapshot.source == "core":
        return "The core's data, without pages that are all zeros"
    return "Resident memory, without mapped files"


def parts(snapshot: Snapshot) -> list[Part]:
    native, unowned = snapshot.native_bytes, snapshot.unowned_native_bytes
    free = "free but kept" if snapshot.source == "core" else "free but resident"
    rows = [
        Part("Python heap", format_size(snapshot.python_heap_bytes), ""),
        Part(
            "native",
            "unknown" if native is None else format_size(native),
            f"of which {format_size(unowned)} has no known owner" if unowned else "",
        ),
        Part(free, format_size(snapshot.free_bytes), "the allocators hold it for reuse"),
        Part("unexplained", format_size(snapshot.unexplained_bytes), ""),
    ]
    if snapshot.not_resident_bytes:
        name = "all zeros or absent" if snapshot.source == "core" else "not resident"
        rows.append(Part(name, format_size(-snapshot.not_resident_bytes), "counted above"))
    return rows


def comparison_summary(report: Report, comparison: Comparison) -> str:
    statuses = [each.status for each in comparison.holders]
    counts = [f"{statuses.count(each)} {each}" for each in HolderStatus if each in statuses]
    holders = f"Of the holders, {', '.join(counts)}." if counts else "No large holder changed much."
    totals = None
    if (before := comparison.earlier) and (after := report.snapshot):
        totals = (
            f"memory went from {format_size(before.total_bytes)} to "
            f"{format_size(after.total_bytes)}, and the Python heap from "
            f"{format_size(before.python_heap_bytes)} to {format_size(after.python_heap_bytes)}."
        )
    more = f"These are the {MOST_CHANGES} largest changes." if statuses[MOST_CHANGES:] else None
    sentences = [f"Against {comparison.against}:", totals, holders, more, comparison.caveat]
    return " ".join(filter(None, sentences))


def change_sizes(change: HolderChange) -> tuple[str, str, str]:
    """Return the size before, the size after, and the difference."""
    difference = change.after_bytes - change.before_bytes
    before, after = (
        format_size(each) if each else "none" for each in (change.before_bytes, change.after_bytes)
    )
    return before, after, f"{'+' if difference > 0 else ''}{format_size(difference)}"
