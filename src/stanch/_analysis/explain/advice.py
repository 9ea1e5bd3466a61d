"""Say how to fix a finding: by its library's own setting if that is known, and else by its cause."""

from ..._model.checkpoint import Family, Root
from ..._model.quantities import format_size
from ..._model.report import Cause, Kind
from ..attribute.groups import owner_of
from ..causes.entry_patterns import find_back_reference
from ..causes.extensions import loaded_extensions
from ..detect.resource_growth import Source
from ..series.path_names import (
    is_executors_queue,
    name_shape,
    name_step,
    package_of_module,
    with_article,
)
from .container_advice import (
    DISCARD_TASKS,
    advise_on_container,
    advise_on_lru_cache,
    callbacks,
    holds_tasks,
    is_on_method,
)
from .facts import Facts
from .known_advice import known_advice
from .resource_advice import PAGE_CACHE, advise_on_resource
from .resource_wording import heaviest

_MOST_EXTENSIONS_LISTED = 5
_SQLITE = (
    "An in-memory or temporary table grows like this. Delete finished rows, and check each DELETE's "
    "rowcount; or keep the database in a file."
)
_DETACH = (
    "A tensor keeps the whole computation that led to it. Store tensor.detach() or "
    "tensor.item(), or run under torch.inference_mode()."
)
_DROP_THE_ERROR = (
    "Do not keep the exception in a local variable: keep str(error), or `del` it before returning."
)


def advise(facts: Facts) -> str:
    text = _choose(facts)
    # The site only allocates what the entries hold. The line that makes the entries is at fault.
    if facts.made_at and (words := _how_it_is_made(facts)):
        text += f" {words} at {facts.made_at}."
    return text


def _how_it_is_made(facts: Facts) -> str | None:
    if facts.growth.is_traceback:
        return "It is raised"
    if facts.workers:
        return "They are started" if facts.made_at != facts.workers.parked else None
    if facts.growth.via:
        return "The links are made"
    if facts.growth.path.step.name == "_scheduled":
        return "They are scheduled"
    return "They are made" if callbacks(facts.growth) else None


def _choose(facts: Facts) -> str:
    path = facts.growth.path
    if facts.cause is Cause.LIMIT_NOT_REACHED:
        return _for_limit(facts)
    if resource := heaviest(facts.group.resources, Source.FRAGMENTS, Source.PROCESSES):
        return advise_on_resource(resource)
    if path.shape.family is Family.LRU_CACHE and not facts.evidence.cap:
        return advise_on_lru_cache(facts)
    # What else holds a thread or a task, such as a table of callbacks, is not why it goes on.
    holders = [facts.holders[0], facts.workers.title] if facts.workers else facts.holders
    known = known_advice(holders, [each.shape for each in path.lineage], facts.piling_up)
    if cap := facts.evidence.cap:
        size = format_size(cap.size_bytes)
        slowing = f"Its growth is slowing, towards about {size}. Run for longer to be sure of that."
        return f"{slowing} If that is too much: {known}" if known else slowing
    return known or _by_cause(facts) or _by_contents(facts)


def _for_limit(facts: Facts) -> str:
    evidence, cap = facts.evidence, facts.evidence.cap
    if evidence.expiry and evidence.is_before_expiry and not facts.cap_fits:
        size = (facts.bytes_per_second or 0) * evidence.expiry.seconds
        by_then = f"At this rate it holds about {format_size(size)} by then. " if size else ""
        return (
            f"{by_then}Run for longer than the ttl to see whether these entries do expire. If they do, "
            "shorten the ttl or limit their number. If not, delete each when its work is done."
        )
    if cap is None or cap.entries is None:
        return PAGE_CACHE
    full = format_size(cap.size_bytes)
    if not facts.cap_fits:
        return (
            f"Its limit of {cap.entries:,} entries would take {full}, which does not fit. Lower it."
        )
    advice = (
        f"It stops at {cap.entries:,} entries, about {full}. Lower that limit if it is too much."
    )
    if facts.growth.path.shape.family is Family.LRU_CACHE and is_on_method(facts.growth):
        advice += " On a method, each entry also keeps its `self` alive."
    return advice


def _by_cause(facts: Facts) -> str | None:
    match facts.cause:
        case Cause.BACKLOG:
            return _for_backlog(facts)
        case Cause.NEVER_ENDS:
            return _for_unfinished_work(facts)
        case Cause.HIDDEN_CYCLE:
            return _for_hidden_cycle(facts)
        case Cause.CHAIN:
            return _for_chain(facts)
        case Cause.VIEW_PINS_BUFFER:
            return "Keep a copy of the small part, as in array[:3].copy() or bytes(view), and not the view."
        case Cause.COPIES_HISTORY:
            return (
                "If each is a copy of the history, keep only what its entry adds, or clear the copy once it "
                "has been used. If all are still added to, as subscribers are, remove those that nothing "
                "reads. Either way, the entries need a bound of their own."
            )
        case Cause.LOST_REFERENCE:
            return (
                f"An extension has kept these, or failed to release them. Upgrade {_extension(facts)} "
                "together with any package that pins its version, or report it there. Until then, pass it "
                "other kinds of value, or run that work in a subprocess."
            )
        case Cause.LIBRARY_GROWTH:
            return _for_library_object(facts)
        case _:
            return None


def _extension(facts: Facts) -> str:
    loaded = loaded_extensions(facts.growth.path.timeline.checkpoints[-1])
    choice = f" (loaded: {', '.join(loaded)})" if 0 < len(loaded) <= _MOST_EXTENSIONS_LISTED else ""
    return facts.extension or f"the extension that handles them{choice}"


def _for_backlog(facts: Facts) -> str:
    if facts.workers:
        return (
            f"These {facts.workers.name} are started faster than they finish, and cancelling them would lose "
            "their work. Wait for one before starting the next, or acquire a semaphore before starting each."
        )
    if facts.evidence.queue:
        return _for_queue(facts, "Items arrive faster than they are taken. Add consumers, or")
    return (
        "Entries come faster than they leave, and dropping some would lose work. Make the producer wait "
        "while there are too many, as a queue with a maxsize does, or speed up the consumer. If some "
        "entries are simply forgotten, remove each in a `finally` block."
    )


def _for_queue(facts: Facts, opening: str) -> str:
    """The queue may be one that a library made, for which the user can set no size."""
    queue = facts.evidence.queue
    owner = queue.parent.shape if queue and queue.parent else None
    if is_executors_queue(facts.growth.path) or (owner and owner.name == "ThreadPoolExecutor"):
        return (
            "An executor queues all that is submitted, without a limit. Acquire a semaphore before each "
            "submit() and release it in the future's done callback, or give it more workers."
        )
    if owner and not owner.is_user and (package := package_of_module(owner.module)):
        return f"{opening} look for a setting of {package} that limits this queue."
    return f"{opening} give the queue a maxsize, so that its producers wait."


def _for_unfinished_work(facts: Facts) -> str:
    if facts.workers is None:
        return "Each call keeps its locals. Turn the recursion into a loop."
    if facts.kind is Kind.THREAD:
        return (
            "Create what starts these threads once and share it, or stop and join each when its "
            "request is done."
        )
    if facts.workers.are_greenlets:
        return "Let each greenlet finish, or kill it when its request is done, or give its wait a timeout."
    if facts.maker:
        return (
            f"These tasks run the code of {facts.maker}, and none of yours. Close each client, session or "
            f"stream that a request opens. If {facts.maker} opens those itself, upgrade it, or set it to "
            "reuse one."
        )
    return (
        "If these tasks wait for what never comes, cancel each when its request is done, or start them in "
        "an asyncio.TaskGroup or under asyncio.timeout(). If they have work left, start fewer at a time."
    ) + f" {DISCARD_TASKS}" * (holds_tasks(facts.growth) and facts.growth.path.starts_in_user_code)


def _for_hidden_cycle(facts: Facts) -> str:
    cycle = facts.evidence.cycle
    if cycle is None:
        return (
            "Let each greenlet run to its end, or call its throw(), before you drop it and before its "
            "thread ends."
        )
    opening = f"gc.collect() cannot free this cycle. Break it at {cycle.edges[0]}:"
    if Family.TRACEBACK in {shape.family for shape in facts.piling_up}:
        return f"{opening} keep str(error) and not the exception, or `del` it before returning."
    instead = f" Or keep the objects in a list, not {with_article(name_shape(cycle.hider))}."
    return f"{opening} make that a weakref, or set it to None when the work is done." + (
        instead if cycle.hider.family is Family.TENSOR else ""
    )


def _for_chain(facts: Facts) -> str:
    growth, path = facts.growth, facts.growth.path
    if not growth.via:
        return _DETACH
    if growth.is_traceback and path.parent:
        name = name_shape(path.parent.shape)
        return (
            f"The same {name} object is raised again and again. Each raise lengthens its "
            f"traceback, which keeps the locals of every frame. Raise a new {name} each time."
        )
    if path.root == Root.CONTEXTVARS and len(path.lineage) == 2:
        return "Reset the variable to its token in a `finally` block, so that errors do too."
    if path.shape.family is Family.FUNCTION or path.shape.name == "partial":
        return "The function is wrapped again and again. Wrap the original each time instead."
    return "Cut that link, or cap the chain's length."


def _for_library_object(facts: Facts) -> str:
    shape = facts.growth.path.shape
    if shape.module == "sqlite3":
        return _SQLITE
    name = name_shape(shape)
    return (
        f"Look for a method of {name} that removes, reads out or flushes what it has collected. If it "
        f"has none, close the {name} now and then and make a new one."
    )


def _by_contents(facts: Facts) -> str:
    growth, path = facts.growth, facts.growth.path
    if Family.TENSOR_WITH_GRAPH in {shape.family for shape in facts.piling_up}:
        return _DETACH
    is_users_table = path.starts_in_user_code and owner_of(growth) is path
    if is_users_table and (back := find_back_reference(growth)):
        owner = name_shape(back[-1].shape)
        chain = "".join(name_step(each.step) for each in back[1:])
        return (
            f"Each {name_shape(back[0].shape)} refers back to {with_article(owner)} through {chain}, "
            f"and so keeps all that the {owner} holds. Remove the entry in a `finally` block when "
            "its request is done, or hold the entries weakly, in a weakref.WeakValueDictionary."
        )
    if facts.cause is Cause.NEVER_CLOSED:
        return (
            "Close each when its request ends and drop it, share one, or lease them from "
            "stanch.Pool(make_client, max_items=8)."
        )
    if keeper := facts.evidence.likely_keeper:
        name, package = name_shape(keeper), package_of_module(keeper.module)
        return (
            f"Each {name} may keep these, in a cycle that it hides from the collector or by a reference "
            f"that was lost. Upgrade {package} together with any package that pins its version, or "
            f"avoid the feature that makes {with_article(name)}."
        )
    if growth.is_nameless:
        return (
            f"A C extension may hide one edge of a cycle through the traceback. {_DROP_THE_ERROR}"
        )
    if facts.evidence.queue:
        return _for_queue(facts, "Check that something reads this queue and keeps up, or else")
    return advise_on_container(facts)
