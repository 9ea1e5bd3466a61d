"""Say what was seen that shows a finding's cause."""

from ..._model.checkpoint import Family, Root
from ..._model.quantities import format_duration, format_size
from ..._model.report import Cause, Kind
from ..causes.choose import Evidence
from ..detect.resource_growth import HANDLES, ResourceGrowth, Source
from ..series.path_names import name_shape, name_step, with_article
from ..series.timeline import Path
from .facts import Facts

FRAGMENTED = "Memory that was freed lies between blocks that stay, and cannot be returned."
_HELD_FROM_C = "C code holds them, directly or through other objects."
_HANDLE_WORDS = {
    Source.DESCRIPTORS: "Descriptors are opened and not closed",
    Source.THREADS: "Native threads are started and do not end",
    Source.PROCESSES: "Child processes are started and do not end, or are not waited for",
}


def describe_evidence(facts: Facts) -> str:
    evidence, main = facts.evidence, facts.growth
    match facts.cause:
        case Cause.LIMIT_NOT_REACHED:
            return _limits(facts)
        case Cause.FRAGMENTATION:
            return FRAGMENTED
        case Cause.HIDDEN_CYCLE if cycle := evidence.cycle:
            return (
                f"A cycle that the collector cannot free: {' -> '.join(cycle.edges)}. "
                f"{name_shape(cycle.hider)} does not show the collector what it holds."
            )
        case Cause.HIDDEN_CYCLE:
            return (
                "These greenlets are parked, and no variable reaches them. The collector never frees "
                "a parked greenlet, or what its frames hold."
            )
        case Cause.BACKLOG:
            how = "They end" if evidence.has_workers else "Entries leave"
            return f"A backlog. {how}, but more slowly than new ones come{_count(facts)}."
        case Cause.NEVER_CLOSED:
            handles = (each for each in facts.group.resources if each.source in HANDLES)
            return describe_handles(max(handles, key=lambda it: it.source is Source.PROCESSES))
        case Cause.NEVER_ENDS if evidence.is_recursion:
            return "One thread's calls nest ever deeper."
        case Cause.NEVER_ENDS:
            ending = ", and none was seen to end" if evidence.nothing_leaves else ""
            return f"Ever more {facts.workers_name} wait at the same line{ending}."
        case Cause.CHAIN if main.is_traceback:
            return "One exception's traceback gets ever longer."
        case Cause.CHAIN if main.via:
            link = "".join(name_step(each.step) for each in main.via)
            return f"Each new object keeps the one before it, through {link}."
        case Cause.CHAIN:
            return "A tensor that is kept has an autograd graph, which keeps all that led to it."
        case Cause.VIEW_PINS_BUFFER:
            return (
                f"{evidence.small_views:,} views each show a quarter or less of a buffer, and keep "
                "all of it alive."
            )
        case Cause.COPIES_HISTORY if evidence.copies:
            return _copies(evidence.copies, facts.growth.trend.start)
        case Cause.LOST_REFERENCE:
            beside = (
                f", and they are made during calls of {facts.extension}" if facts.extension else ""
            )
            if main.path.root == Root.BUFFERS:
                return f"C code allocated these. No object was seen to point to them{beside}."
            return f"No variable leads to these{beside}. {_HELD_FROM_C}"
        case Cause.LIBRARY_GROWTH:
            name = name_shape(main.path.shape)
            return f"One {name} gains native memory{_on_own_thread(facts)}, and no Python objects."
        case Cause.NEVER_REMOVED:
            return (
                f"Entries are added{_count(facts)}, and none was seen to leave.{_overdue(evidence)}"
            )
        case _:
            return _what_was_seen(facts)


def describe_handles(resource: ResourceGrowth) -> str:
    return f"{_HANDLE_WORDS[resource.source]}: {resource.count_gained:,} more since warm-up."


def _count(facts: Facts) -> str:
    main = facts.growth
    counts = main.path.objects if main.is_population else main.path.entries
    first, last = counts[main.trend.start], counts[-1]
    return f" (from {first:,} to {last:,})" if last > first > 0 and not facts.workers else ""


def _limits(facts: Facts) -> str:
    evidence, cap = facts.evidence, facts.evidence.cap
    sentences = []
    if cap and cap.entries:
        sentences.append(f"It has {cap.entries_now:,} entries and a limit of {cap.entries:,}.")
    elif cap:
        sentences.append(f"A cache of pages is filling, up to about {format_size(cap.size_bytes)}.")
    if evidence.is_before_expiry:
        sentences.append(f"{_expiry(evidence)}, which is longer than this run.")
    return " ".join(sentences)


def _expiry(evidence: Evidence) -> str:
    assert evidence.expiry is not None
    seconds, owner = evidence.expiry
    return f"The {name_shape(owner)} declares a ttl of {format_duration(seconds)}"


def _overdue(evidence: Evidence) -> str:
    return f" {_expiry(evidence)}, which has passed." if evidence.expiry else ""


def _copies(path: Path, start: int) -> str:
    is_text = path.shape.family is Family.TEXT
    first, last = (
        (path.nodes[at].own_bytes if is_text else path.entries[at]) / path.objects[at]
        for at in (start, -1)
    )
    sizes = [format_size(each) if is_text else f"{each:,.0f} items" for each in (first, last)]
    where = f" at {name_step(path.step)}" if path.step.name else ""
    return (
        f"The {name_shape(path.shape)} objects{where} get longer as they get more numerous, as copies of "
        f"a growing history do. While they went from {path.objects[start]:,} to {path.objects[-1]:,}, "
        f"their mean size went from {sizes[0]} to {sizes[1]}."
    )


def _on_own_thread(facts: Facts) -> str:
    is_placed = any(each.site for each in facts.group.resources)
    return "" if is_placed or not facts.has_sites else " on a thread that runs no Python code"


def _what_was_seen(facts: Facts) -> str:
    evidence, main = facts.evidence, facts.growth
    if evidence.cap:
        return "It declares no limit."
    if keeper := evidence.likely_keeper:
        return (
            f"No variable leads to these. {_HELD_FROM_C} Objects of {keeper.module.partition('.')[0]}'s "
            f"{name_shape(keeper)} pile up too, with no variable that leads to them."
        )
    if main.is_nameless:
        return f"No variable leads to these. {_HELD_FROM_C} They keep tracebacks, but no cycle could be traced."
    if facts.kind is not Kind.CHAIN and not main.members and not _count(facts):
        return f"{with_article(name_shape(main.path.shape) or 'object').capitalize()} gets ever larger."
    seen = (
        "Some of its objects were freed or replaced meanwhile."
        if evidence.turnover
        else "Too few were sampled to tell whether any leave."
    )
    return f"Its entries grow in number{_count(facts)}. {seen}"
