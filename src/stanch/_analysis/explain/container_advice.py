"""Say how to bound a container that fills up, in a way that fits what it holds."""

from ..._model.checkpoint import Edge, Family, Root, Shape
from ..._model.report import Kind
from ..attribute.groups import owner_of
from ..causes.entry_patterns import find_object_key
from ..detect.holders import Growth
from ..detect.resource_growth import Source
from ..series.path_names import is_context, name_shape, owner_behind_plumbing, package_of_module
from .facts import Facts
from .known_advice import OPEN_STORE, known_advice
from .resource_wording import rate_of

_SAME_METHOD = " If you already do, compare with ==: `obj.method is obj.method` is false."
DISCARD_TASKS = (
    "Remove each task from its holder when it ends: task.add_done_callback(tasks.discard)."
)
_OWN_CONTEXT = (
    "give each request a context that ends with it: `await asyncio.create_task(handle())`, or "
    "contextvars.copy_context().run(handle)."
)
_NAMESPACES = ("_thread", "argparse", "collections")
"""Modules whose objects only carry attributes that the user gave them."""
_SESSION_MAP = 'stanch.SessionMap(max_items=1_000, idle="15m")'
_STORABLE = ("", "bytes", "bytearray", "dict", "float", "int", "list", "str", "tuple")
# An entry of a few Python objects that keeps this many times their size is little more than a handle.
_HANDLE_FACTOR = 4


def callbacks(growth: Growth) -> set[Family]:
    return {member.shape.family for member in growth.members} & {Family.METHOD, Family.FUNCTION}


def holds_tasks(growth: Growth) -> bool:
    return not growth.is_population and any(
        each.shape.family is Family.TASK for each in growth.members
    )


def is_on_method(growth: Growth) -> bool:
    return growth.path.parent is not None and growth.path.parent.shape.family is Family.CLASS


def advise_on_lru_cache(facts: Facts) -> str:
    if is_on_method(facts.growth):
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


def advise_on_container(facts: Facts) -> str:
    path = facts.growth.path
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
    if is_context(path.shape) and "ContextVar" in {shape.name for shape in facts.piling_up}:
        return (
            "A context keeps every ContextVar that was ever set in it, and new ones are made again and "
            f"again. Make each once, at the top of a module. If a library makes them, {_OWN_CONTEXT}"
        )
    if path.root == Root.CONTEXTVARS and not owner_behind_plumbing(path):
        return (
            "A context variable lasts as long as its task or thread. Set a fresh value for each "
            f"request, and reset() it after. If a library sets it, {_OWN_CONTEXT}"
        )
    if path.shape.family is Family.TEXT:
        return "This one value only grows. Write it out as you go, or keep just its tail."
    if holds_tasks(facts.growth):
        return f"A task that has ended still keeps its result or its exception. {DISCARD_TASKS}"
    if Family.TRACEBACK in {shape.family for shape in facts.piling_up}:
        return (
            "Each kept exception holds its traceback, and so every local variable of every frame. "
            "Keep str(error) instead, and only the latest ones."
        )
    if callbacks(facts.growth) and facts.maker:
        return (
            f"{facts.maker} registers these callbacks, and each keeps whatever it refers to. Make what the "
            "allocating line creates once and reuse it, or close it when its request is done."
        )
    if kinds := callbacks(facts.growth):
        advice = (
            "A callback is registered again and again, and keeps whatever it refers to. Unregister "
            "it when its request is done, or register it once."
        )
        return advice + _SAME_METHOD if Family.METHOD in kinds else advice
    if path.step.edge is Edge.LOCAL and path.parent and path.parent.shape.family is Family.FUNCTION:
        return "A mutable default argument is shared by every call. Default to None and create it inside."
    if path.root == Root.FRAMES and len(path.lineage) == 3 and path.step.edge is Edge.UNNAMED:
        return (
            f"{path.lineage[1].shape.name} is still building this {name_shape(path.shape)}, in a call such "
            "as list(...) or in a comprehension. Loop over the items instead, and keep only what you need."
        )
    if not any(each.shape.is_user for each in path.lineage):
        return _for_librarys_table(facts)
    if path.root == Root.FRAMES and not owner_behind_plumbing(path):
        return f"This local lives as long as its function runs. {_remedy(facts)}"
    return _remedy(facts)


def _for_librarys_table(facts: Facts) -> str:
    packages = (
        package_of_module(each.shape.module) for each in reversed(facts.growth.path.lineage)
    )
    name = next(filter(None, packages), "Python's standard library")
    return (
        f"This table belongs to {name}, which may rely on every entry. If the allocating line makes "
        "something for each request, make that once and reuse it, or close it when done. Otherwise "
        "look for a setting that limits the table, or a newer release."
    )


def _remedy(facts: Facts) -> str:
    shape = facts.growth.path.shape
    if known := known_advice([], [shape], facts.piling_up, "remedy"):
        return known
    library = owner_of(facts.growth)
    if library is not facts.growth.path and library.shape.module not in _NAMESPACES:
        name, package = name_shape(library.shape), library.shape.module.partition(".")[0]
        return (
            f"This is part of {package}'s {name}, which may rely on every entry, so do not trim it "
            "yourself. Give it a size limit if it takes one, call its own method to clear or remove, or use "
            f"a new {name} for each job."
        )
    if handle := _native_handle(facts):
        return _for_native_handles(handle)
    if shape.name != "list" and (facts.units_per_entry or 0) >= 3:
        return (
            f"About one unit in {facts.units_per_entry:.0f} leaves an entry behind. If that is an "
            "error path, remove the entry in a `finally` block. If each is a session, bound them with "
            f"{_SESSION_MAP}."
        )
    if shape.name not in ("list", "deque"):
        return f"Delete each entry when its work is done, or bound them by count or age with {_SESSION_MAP}."
    if all(each.name in _STORABLE and not each.is_user for each in facts.piling_up):
        return (
            "Keep the last few with collections.deque(maxlen=...), or all of them on disk: in a "
            "stanch.SpillList(), or in store.history(id) if they are a conversation." + OPEN_STORE
        )
    return "Remove each item when its work is done, or keep the last few with collections.deque(maxlen=...)."


def _native_handle(facts: Facts) -> Shape | None:
    """Return the type of the entries, if they are a library's objects that keep mostly native memory."""
    native = rate_of(facts.group.resources, Source.NATIVE, Source.GPU)
    values = [each for each in facts.growth.members if each.step.edge is not Edge.KEY]
    if not values or native < _HANDLE_FACTOR * (facts.group.rate - native):
        return None
    shape = max(values, key=lambda each: each.objects[-1]).shape
    return None if shape.is_user or shape.family is Family.CONTAINER else shape


def _for_native_handles(shape: Shape) -> str:
    name = name_shape(shape)
    if shape.module == "numpy":  # The walk can tell that these are no small views.
        return f"Keep only the last few, or write each {name} to a file and keep its path."
    return (
        f"Each {name} keeps native memory. If they are all alike, make one and share it. If each is a "
        "slice of something larger, it may keep all of that: copy its values out, as plain Python data. "
        "Drop each when its work is done."
    )
