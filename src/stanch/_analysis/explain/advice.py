"""Say how to fix a finding: from the table of known holders, or else by its kind."""

from dataclasses import dataclass

from ..._model.checkpoint import Edge, Family, Root, Shape
from ..._model.quantities import format_size
from ..._model.report import Kind, Verdict
from ..attribute.declared_caps import Cap
from ..attribute.entry_patterns import find_back_reference, find_object_key, keeps_array_views
from ..attribute.groups import GrowthGroup, owner_of
from ..detect.holders import Growth
from ..detect.resource_growth import Heap, ResourceGrowth, Source
from ..knowledge import known_entries
from ..series.path_names import name_shape, name_step, with_article

_PINNED_BLOCKS = (
    "Small blocks that stay are scattered between large ones that are freed. Keep plain numbers "
    "rather than tensors or arrays, or set MALLOC_MMAP_THRESHOLD_=131072 so that large blocks go back. "
    "With many threads, set MALLOC_ARENA_MAX=2."
)
_PINNED_ARENAS = (
    "A few objects that stay are scattered among many that are freed, and keep Python's arenas "
    "from being returned. Keep fewer, or do the heavy step in a subprocess."
)
_CHILDREN = (
    "These child processes never end, or are never waited for. Close what starts them when its "
    "request is done, and wait() for each; or start one and share it."
)
_ORPHANS = (
    "Killing a shell leaves its children running. Start it with start_new_session=True, and end "
    "the whole group with os.killpg(process.pid, signal.SIGKILL)."
)
_PAGE_CACHE = (
    "SQLite's page cache fills up to 2 MiB for each connection to a file, or to its PRAGMA cache_size. "
    "A database in memory has no such limit: if this is one, run for longer."
)
_SQLITE = (
    "SQLite's memory for this connection keeps growing, as that of an in-memory or temporary table "
    "does. Delete finished rows, and check each DELETE's rowcount; or keep the database in a file."
)
_VIEWS = " A view keeps the whole array that it was cut from, so keep a .copy() of a small one."
_SAME_METHOD = " If you already do, compare with ==: `obj.method is obj.method` is false."
_NAMESPACES = ("_thread", "argparse", "collections")
"""Modules whose objects only carry attributes that the user gave them."""
_SESSION_MAP = 'stanch.SessionMap(max_items=1_000, idle="15m")'
_OPEN_STORE = ' Open the store once, with store = stanch.open_store("agent.db").'


@dataclass(frozen=True)
class AdviceFacts:
    group: GrowthGroup
    kind: Kind
    holders: list[str]
    piling_up: list[Shape]
    cap: Cap | None
    cap_fits: bool
    units_per_entry: float | None
    made_at: str | None
    """The line that makes the holder's entries, where that is not the site."""

    @property
    def growth(self) -> Growth:
        return self.group.main


def known_advice(
    holders: list[str], owners: list[Shape], piling_up: list[Shape], table: str = "advice"
) -> str | None:
    """Return the text of the first entry of known_holders.toml whose conditions all hold."""
    names = {
        "holder": holders,
        "owner": [f"{shape.module}.{shape.name}" for shape in owners],
        "holds": [f"{shape.module}.{shape.name}" for shape in piling_up],
    }
    for entry in known_entries(table):
        if entry.matches(names):
            return entry.text + _OPEN_STORE if entry.uses_store else entry.text
    return None


def advise(facts: AdviceFacts) -> str:
    text = _choose(facts)
    if keeps_array_views(facts.group):
        text += _VIEWS
    # The site only allocates what the entries hold. The line that makes the entries is at fault.
    if facts.made_at and (words := _how_it_is_made(facts)):
        text += f" {words} at {facts.made_at}."
    return text


def _how_it_is_made(facts: AdviceFacts) -> str | None:
    if facts.growth.is_traceback:
        return "It is raised"
    if facts.kind in (Kind.TASK, Kind.THREAD):
        return "They are started"
    if facts.growth.via:
        return "The links are made"
    if facts.growth.path.step.name == "_scheduled":
        return "They are scheduled"
    return "They are made" if _callbacks(facts.growth) else None


def _choose(facts: AdviceFacts) -> str:
    path = facts.growth.path
    if facts.cap:
        return _for_cap(facts, facts.cap)
    for resource in facts.group.resources:
        if resource.source in (Source.FRAGMENTS, Source.PROCESSES):
            return advise_without_holder(resource, Verdict.LEAK)
    if path.shape.family is Family.LRU_CACHE:
        return _for_lru_cache(facts)
    holders = facts.holders[:1] if facts.kind in (Kind.TASK, Kind.THREAD) else facts.holders
    owners = [each.shape for each in path.lineage]
    return known_advice(holders, owners, facts.piling_up) or _by_kind(facts)


def advise_without_holder(resource: ResourceGrowth, verdict: Verdict) -> str:
    if verdict is Verdict.BOUNDED and resource.is_page_cache:
        return _PAGE_CACHE
    if verdict is Verdict.BOUNDED:
        return "Its growth is slowing, as that of a cache or a pool does. Run for longer to be sure of that."
    match resource.source:
        case Source.FRAGMENTS:
            return _PINNED_BLOCKS if resource.heap is Heap.MALLOC else _PINNED_ARENAS
        case Source.PROCESSES:
            return _ORPHANS if resource.is_orphaned else _CHILDREN
        case Source.DESCRIPTORS:
            return "These are opened and never closed. Close each in a `with` or `finally` block."
        case Source.THREADS:
            return (
                "A library starts these and they never end. Create its client once, or close each."
            )
        case _ if resource.site is None:
            return (
                "Native code allocates this and never frees it. Check that what your libraries create "
                "is closed, and try their newer releases."
            )
        case _:
            return (
                "The library allocates this and never frees it. Check that what this line creates is "
                "closed or owned by Python, create it once if you can, and try a newer release."
            )


def _callbacks(growth: Growth) -> set[Family]:
    return {member.shape.family for member in growth.members} & {Family.METHOD, Family.FUNCTION}


def _is_on_method(growth: Growth) -> bool:
    return growth.path.parent is not None and growth.path.parent.shape.family is Family.CLASS


def _for_cap(facts: AdviceFacts, cap: Cap) -> str:
    size = format_size(cap.size_bytes)
    if cap.entries is None and any(each.is_page_cache for each in facts.group.resources):
        return _PAGE_CACHE
    if cap.entries is None:
        return f"Its growth is slowing, towards about {size}. Run for longer to be sure of that."
    if not facts.cap_fits:
        return (
            f"Its limit of {cap.entries:,} entries would take {size}, which does not fit. Lower it."
        )
    advice = (
        f"It stops at {cap.entries:,} entries, about {size}. Lower that limit if it is too much."
    )
    if facts.growth.path.shape.family is Family.LRU_CACHE and _is_on_method(facts.growth):
        advice += " On a method, each entry also keeps its `self` alive."
    return advice


def _for_lru_cache(facts: AdviceFacts) -> str:
    if _is_on_method(facts.growth):
        return (
            "A cache on a method keeps every `self` that it was called with. Use "
            "functools.cached_property, or cache a plain function of just the values that matter."
        )
    if facts.kind is Kind.CLASS:
        return (
            "A new class reaches this cache again and again, and is never dropped. Define each "
            "class once and reuse it; if a library makes them, call cache_clear() now and then."
        )
    # A size limit is poor advice for clients or models: a thousand of them are still too many.
    for_contents = known_advice([], [], facts.piling_up)
    if key := find_object_key(facts.growth):
        name = name_shape(key)
        return (
            f"Each key has its own {name}. Without __eq__ and __hash__ no two are equal and the "
            f"cache never hits, so pass it plain values or one shared {name}. "
            + (for_contents or "Give it a size limit too, as in lru_cache(maxsize=1024).")
        )
    if for_contents:
        return f"This cache has no size limit. {for_contents}"
    return "This cache has no size limit. Give it one, as in lru_cache(maxsize=1024)."


def _by_kind(facts: AdviceFacts) -> str:
    growth, path = facts.growth, facts.growth.path
    if facts.kind is Kind.TASK:
        return (
            "These tasks never end. Cancel each when its request is done, or start them in an "
            "asyncio.TaskGroup or under asyncio.timeout()."
        )
    if facts.kind is Kind.THREAD:
        return (
            "These threads never end. Create what starts them once and share it, or stop and "
            "join each when its request is done."
        )
    if path.root == Root.THREADS and len(path.lineage) == 2 and not growth.members:
        return (
            "Its calls nest ever deeper, and each keeps its locals. Turn the recursion into a loop."
        )
    if Family.TENSOR_WITH_GRAPH in {shape.family for shape in [path.shape, *facts.piling_up]}:
        return (
            "A tensor keeps the whole computation that led to it. Store tensor.detach() or "
            "tensor.item(), or run under torch.inference_mode()."
        )
    is_users_table = path.starts_in_user_code and owner_of(growth) is path
    if is_users_table and (back := find_back_reference(growth)):
        owner = name_shape(back[-1].shape)
        chain = "".join(name_step(each.step) for each in back[1:])
        return (
            f"Each {name_shape(back[0].shape)} refers back to {with_article(owner)} through {chain}, "
            f"and so keeps all that the {owner} holds. Remove the entry in a `finally` block when "
            "its request is done, or hold the entries weakly, in a weakref.WeakValueDictionary."
        )
    if facts.kind is Kind.CONNECTION:
        return (
            "Each one keeps descriptors open. Close it when its request ends, share one, or lease "
            "them from stanch.Pool(make_client, max_items=8)."
        )
    if facts.kind in (Kind.NATIVE, Kind.TENSOR) and not growth.members and facts.group.resources:
        if path.shape.module == "sqlite3":
            return _SQLITE
        return (
            "This one object keeps growing inside its library. Remove old entries, or replace it."
        )
    if growth.via:
        if growth.is_traceback and path.parent:
            name = name_shape(path.parent.shape)
            return (
                f"The same {name} object is raised again and again. Each raise lengthens its "
                f"traceback, which keeps the locals of every frame. Raise a new {name} each time."
            )
        link = "".join(name_step(each.step) for each in growth.via)
        remedy = "Cut that link, or cap the chain's length."
        if path.root == Root.CONTEXTVARS:
            remedy = "Reset the variable to its token in a `finally` block, so that errors do too."
        elif path.shape.family is Family.FUNCTION or path.shape.name == "partial":
            remedy = "The function is wrapped again and again. Wrap the original each time instead."
        return f"Each new object keeps the one before through {link}. {remedy}"
    if growth.is_nameless:
        if facts.kind is Kind.CYCLE:
            return (
                "A C extension hides one edge of this cycle, so it can never be collected. Do not "
                "keep the exception in a local variable: keep str(error), or `del` it before returning."
            )
        return (
            "No variable refers to these, so a C extension has kept them or failed to release "
            "them. Upgrade the extension that handles them, or report it there."
        )
    return _for_container(facts)


def _for_container(facts: AdviceFacts) -> str:
    path = facts.growth.path
    families = {shape.family for shape in facts.piling_up}
    if any(each.shape.family is Family.WEAK_CONTAINER for each in path.lineage):
        return (
            "The entries of this weak table keep their own keys alive, so none is ever dropped. "
            "Make the values refer to their keys weakly, or delete entries when done."
        )
    if path.root == Root.LOOPS and path.step.name == "_scheduled":
        return (
            "Timers pile up, each with its callback and a copy of the context variables. Cancel "
            "each timer, or close what set it, when its request is done."
        )
    if facts.kind is Kind.CLASS:
        return "A new class is made again and again, and kept. Define it once, or cache it by its fields."
    if path.shape.family is Family.TEXT:
        return "This one value only grows. Write it out as you go, or keep just its tail."
    if Family.TRACEBACK in families:
        return (
            "Each kept exception holds its traceback, and so every local variable of every frame. "
            "Keep str(error) instead, and only the latest ones."
        )
    if callbacks := _callbacks(facts.growth):
        advice = (
            "A callback is registered again and again, and keeps whatever it refers to. Unregister "
            "it when its request is done, or register it once."
        )
        return advice + _SAME_METHOD if Family.METHOD in callbacks else advice
    if path.root == Root.CONTEXTVARS:
        return (
            "A context variable lasts as long as its task or thread. Set a fresh value for each "
            "request, and reset() it after."
        )
    remedy = _remedy(facts)
    if path.step.edge is Edge.LOCAL and path.parent and path.parent.shape.family is Family.FUNCTION:
        return "A mutable default argument is shared by every call. Default to None and create it inside."
    if not any(each.shape.is_user for each in path.lineage):
        return (
            "A library keeps these. Look for its limit or its way to release entries, or create "
            "them once and reuse them."
        )
    if path.root == Root.FRAMES:
        return f"This local lives as long as its function runs. {remedy}"
    return remedy


def _remedy(facts: AdviceFacts) -> str:
    shape = facts.growth.path.shape
    owner = facts.growth.path.parent
    if shape.name.endswith("Queue") or (owner and owner.shape.name.endswith("Queue")):
        return (
            "Items arrive faster than they are taken. Give the queue a maxsize, or add consumers."
        )
    if known := known_advice([], [shape], facts.piling_up, "remedy"):
        return known
    library = owner_of(facts.growth)
    if library is not facts.growth.path and library.shape.module not in _NAMESPACES:
        name, package = name_shape(library.shape), library.shape.module.partition(".")[0]
        return (
            f"This is part of {package}'s {name}, which may rely on every entry, so do not trim it "
            f"yourself. Call its own method to reset, clear or remove, or use a new {name} for each job."
        )
    if shape.name != "list" and (facts.units_per_entry or 0) >= 3:
        return (
            f"About one unit in {facts.units_per_entry:.0f} leaves an entry behind. If that is an "
            "error path, remove the entry in a `finally` block. If each is a session, bound them with "
            f"{_SESSION_MAP}."
        )
    if shape.name in ("list", "deque"):
        return (
            "Items only pile up. Keep the last few with collections.deque(maxlen=...), or all of them "
            "on disk: in a stanch.SpillList(), or in store.history(id) if they are a conversation."
            + _OPEN_STORE
        )
    return (
        "Entries only pile up. Delete each when its work is done, or bound them by count or "
        f"age with {_SESSION_MAP}."
    )
