"""Make a finding of a counter of the whole process that rises, although no holder was found."""

from dataclasses import dataclass, replace

from ..._model.report import Cause, Finding, Kind
from ..attribute.rss_breakdown import CounterGrowth
from ..series.axis import Axis
from ..series.pace import pace_of
from ..series.path_names import fingerprint
from ..verdict.decide import verdict_of_growth


@dataclass(frozen=True)
class _Wording:
    kind: Kind
    holder: str
    holds: str
    advice: str


_WORDING = {
    "unexplained": _Wording(
        Kind.NATIVE,
        holder="unexplained resident memory",
        holds="memory from an allocator that stanch cannot see into, such as jemalloc or mimalloc",
        advice="Look with that allocator's own profiler, or run again with the system's malloc.",
    ),
    "python_heap": _Wording(
        Kind.CONTAINER,
        holder="Python objects in many places",
        holds="a little more under each of many names, none of which keeps growing by itself",
        advice="Look for modules, classes or globals that are made as the program runs. The flame graph "
        "of the HTML report shows where the growth lies.",
    ),
    "resident": _Wording(
        Kind.NATIVE,
        holder="resident memory",
        holds="growth of the whole process that no one holder or allocating line keeps up",
        advice="Let it run for longer, so that the steps repeat. The flame graph of the HTML report "
        "shows where the growth so far lies.",
    ),
    "children": _Wording(
        Kind.PROCESS,
        holder="memory of child processes",
        holds="memory of programs that this one started, which stanch sees only from outside",
        advice="Watch the child by itself, with stanch if it is Python. Until it is mended, replace "
        "it after a number of jobs.",
    ),
    "torch_allocated": _Wording(
        Kind.TENSOR,
        holder="GPU tensors that no variable holds directly",
        holds="memory that torch has allocated",
        advice="An autograd graph usually keeps these. Run under torch.inference_mode(), or "
        "detach() what you keep.",
    ),
    "torch_reserved": _Wording(
        Kind.FRAGMENTATION,
        holder="torch's cache of GPU memory",
        holds="memory that torch has reserved but no tensor uses",
        advice="Tensor sizes vary too much for its blocks to be reused. Pad to a few fixed sizes, or set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    ),
    "driver": _Wording(
        Kind.NATIVE,
        holder="GPU memory outside torch's allocator",
        holds="memory that the driver charges to this program",
        advice="Create each model, session and stream once, and close those that are done.",
    ),
}


def counter_finding(growth: CounterGrowth, axis: Axis, suspect: str | None) -> Finding:
    """`suspect` is a holder with ever more objects that point into unexplained memory."""
    wording, rate = _WORDING[growth.name], growth.trend.rate
    if suspect and growth.name == "unexplained":
        wording = replace(
            wording,
            holds=f"{wording.holds}; ever more objects in {suspect} point into such memory",
            advice=f"Bound {suspect} first, and see whether this growth stops. A small object, such "
            "as a slice or a view, can keep a large buffer alive: keep a copy of it instead.",
        )
    in_process = axis.rate(0 if growth.is_on_gpu else rate)
    return Finding(
        verdict=verdict_of_growth([growth.trend]),
        kind=wording.kind,
        holder=wording.holder,
        holds=wording.holds,
        bytes_per_unit=in_process.bytes_per_unit,
        bytes_per_second=in_process.bytes_per_second,
        held_bytes=None,
        children=axis.rate(rate if wording.kind is Kind.PROCESS else 0),
        gpu=axis.rate(rate if growth.is_on_gpu else 0),
        pace=pace_of([(growth.trend, 1)], axis),
        fingerprint=fingerprint(wording.holder),
        cause=Cause.FRAGMENTATION if wording.kind is Kind.FRAGMENTATION else Cause.UNKNOWN,
        advice=wording.advice,
        history_bytes=growth.sizes,
    )
