"""Say how to fix a finding: from the table of known holders, or else by its kind."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from .._model.checkpoint import Edge, Family, Shape
from .._model.quantities import format_size
from .._model.report import Kind
from .caps import Cap
from .holders import Growth
from .naming import name_step


@dataclass(frozen=True)
class Subject:
    growth: Growth
    kind: Kind
    holders: list[str]
    piling_up: list[Shape]
    cap: Cap | None
    cap_fits: bool


@cache
def _known_holders() -> list[dict[str, str]]:
    text = files(__package__).joinpath("known_holders.toml").read_text(encoding="utf-8")
    entries: list[dict[str, str]] = tomllib.loads(text)["advice"]
    return entries


def known_advice(holders: list[str], owners: list[Shape], piling_up: list[Shape]) -> str | None:
    facts = {
        "holder": holders,
        "owner": [f"{shape.module}.{shape.name}" for shape in owners],
        "holds": [f"{shape.module}.{shape.name}" for shape in piling_up],
    }
    for entry in _known_holders():
        conditions = [(name, entry[name]) for name in facts if name in entry]
        if all(
            any(re.search(pattern, fact) for fact in facts[name]) for name, pattern in conditions
        ):
            return entry["text"]
    return None


def advise(subject: Subject) -> str:
    path = subject.growth.path
    if subject.cap:
        return _for_cap(subject, subject.cap)
    if path.shape.family is Family.LRU_CACHE:
        return _for_lru_cache(subject)
    holders = subject.holders[:1] if subject.kind in (Kind.TASK, Kind.THREAD) else subject.holders
    owners = [each.shape for each in path.lineage]
    return known_advice(holders, owners, subject.piling_up) or _by_kind(subject)


def _is_on_method(growth: Growth) -> bool:
    return growth.path.parent is not None and growth.path.parent.shape.family is Family.CLASS


def _for_cap(subject: Subject, cap: Cap) -> str:
    size = format_size(cap.size_bytes)
    if cap.entries is None:
        return f"Its growth is slowing, towards about {size}. Run for longer to be sure of that."
    if not subject.cap_fits:
        return (
            f"Its limit of {cap.entries:,} entries would take {size}, which does not fit. Lower it."
        )
    advice = (
        f"It stops at {cap.entries:,} entries, about {size}. Lower that limit if it is too much."
    )
    if subject.growth.path.shape.family is Family.LRU_CACHE and _is_on_method(subject.growth):
        advice += " On a method, each entry also keeps its `self` alive."
    return advice


def _for_lru_cache(subject: Subject) -> str:
    if _is_on_method(subject.growth):
        return (
            "A cache on a method keeps every `self` that it was called with. Use "
            "functools.cached_property, or cache a plain function of just the values that matter."
        )
    if subject.kind is Kind.CLASS:
        return (
            "A new class reaches this cache again and again, and is never dropped. Define each "
            "class once and reuse it; if a library makes them, call cache_clear() now and then."
        )
    return "This cache has no size limit. Give it one, as in lru_cache(maxsize=1024)."


def _by_kind(subject: Subject) -> str:
    growth, path = subject.growth, subject.growth.path
    if subject.kind is Kind.TASK:
        return (
            "These tasks never end. Cancel each when its request is done, or start them in an "
            "asyncio.TaskGroup or under asyncio.timeout()."
        )
    if subject.kind is Kind.THREAD:
        return (
            "These threads never end. Create what starts them once and share it, or stop and "
            "join each when its request is done."
        )
    if growth.via:
        if path.shape.family is Family.TRACEBACK:
            return (
                "One exception object is raised again and again, and each raise lengthens its "
                "traceback. Raise a new exception each time."
            )
        link = "".join(name_step(each.step) for each in growth.via)
        return f"Each new object keeps the one before through {link}. Cut that link, or cap the chain's length."
    if path.root in ("c", "unreached", "buffers") and (
        growth.is_population or path.root == "buffers"
    ):
        if subject.kind is Kind.CYCLE:
            return (
                "A C extension hides one edge of this cycle, so it can never be collected. Do not "
                "keep the exception in a local variable: keep str(error), or `del` it before returning."
            )
        return (
            "No variable refers to these, so a C extension has kept them or failed to release "
            "them. Upgrade the extension that this line feeds, or report it there."
        )
    return _for_container(subject)


def _for_container(subject: Subject) -> str:
    path = subject.growth.path
    families = {shape.family for shape in subject.piling_up}
    if subject.growth.is_weak and Family.WEAK_CONTAINER in {
        each.shape.family for each in path.lineage
    }:
        return (
            "The entries of this weak table keep their own keys alive, so none is ever dropped. "
            "Make the values refer to their keys weakly, or delete entries when done."
        )
    if path.root == "loops" and path.step.name == "_scheduled":
        return (
            "Timers pile up, each with its callback and a copy of the context variables. Cancel "
            "each timer, or close what set it, when its request is done."
        )
    if subject.kind is Kind.CLASS:
        return "A new class is made again and again, and kept. Define it once, or cache it by its fields."
    if path.shape.family is Family.TEXT:
        return "This one value only grows. Write it out as you go, or keep just its tail."
    if Family.TRACEBACK in families:
        return (
            "Each kept exception holds its traceback, and so every local variable of every frame. "
            "Keep str(error) instead, and only the latest ones."
        )
    remedy = _remedy(subject)
    if path.step.edge is Edge.LOCAL and path.parent and path.parent.shape.family is Family.FUNCTION:
        return "A mutable default argument is shared by every call. Default to None and create it inside."
    if not any(each.shape.is_user for each in path.lineage):
        return (
            "A library keeps this, and the line above adds to it each time. Look for its limit or "
            "its way to release entries, or do that step once and reuse the result."
        )
    if path.root == "frames":
        return f"This local lives as long as its function runs. {remedy}"
    return remedy


def _remedy(subject: Subject) -> str:
    shape = subject.growth.path.shape
    owner = subject.growth.path.parent
    if shape.name == "deque" and owner and owner.shape.name.endswith("Queue"):
        return (
            "Items arrive faster than they are taken. Give the queue a maxsize, or add consumers."
        )
    if shape.name in ("list", "deque"):
        return (
            "Nothing removes old items. Keep the last few with collections.deque(maxlen=...), "
            "or write them to disk as they come."
        )
    return (
        "Nothing removes old entries. Delete each when its work is done, or bound them by count or "
        "age, as cachetools.LRUCache and TTLCache do."
    )
