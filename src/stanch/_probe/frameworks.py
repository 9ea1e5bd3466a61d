"""Where requests, tasks and runs begin and end in the libraries that we know.

Servers are hooked so that any app counts, and frameworks so that any server does. Everything is
patched on the class, which also reaches the objects that a running program has made already.
"""

import os
import sys

from .._native import _core
from .counting import REQUEST, RUN, TASK, Work, forget_open_work
from .hooks import disguise, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Begin = Callable[[tuple[Any, ...]], Work | None]
    """Given a call's positional arguments. None for a call that is no piece of work."""

_IS_COROUTINE = 0x80

# A platform polls these all day, and they say nothing of the program's work.
_CHECKS = frozenset(["/health", "/healthz", "/livez", "/ready", "/readyz", "/metrics"])


_has_known_server = False


def _served(path: str) -> Work:
    """A server's request is never nested, though its task may have an earlier request's context."""
    global _has_known_server
    _has_known_server = True
    return Work(REQUEST, counts=path not in _CHECKS, may_nest=False)


def _cycle(arguments: "Any") -> Work:
    return _served(arguments[0].scope["path"])


def _parsed(position: int) -> "Begin":
    def begin(arguments: "Any") -> Work | None:
        request = arguments[position]
        headers = request.headers.items() if hasattr(request.headers, "items") else request.headers
        is_upgrade = any(
            name.lower() == "upgrade" and "websocket" in value.lower() for name, value in headers
        )
        return None if is_upgrade else _served(request.path)

    return begin


def _wsgiref(arguments: "Any") -> Work:
    return _served(arguments[0].request_handler.path.partition("?")[0])


def _handled(path: str) -> Work | None:
    """Where the server counts, the app must not: an adapter's thread pool may have dropped the context."""
    return None if _has_known_server else Work(REQUEST, counts=path not in _CHECKS)


def _asgi(arguments: "Any") -> Work | None:
    return _handled(arguments[1]["path"]) if arguments[1]["type"] == "http" else None


def _wsgi(arguments: "Any") -> Work | None:
    return _handled(arguments[1].get("PATH_INFO", ""))


def _agent_run(arguments: "Any") -> Work:
    # A graph's node says so in LangChain's context.
    config: Any = sys.modules.get("langchain_core.runnables.config")
    return Work(RUN, counts=config is None or config.var_child_runnable_config.get() is None)


_CALLS: "dict[str, Begin]" = {
    "uvicorn.protocols.http.h11_impl:RequestResponseCycle.run_asgi": _cycle,
    "uvicorn.protocols.http.httptools_impl:RequestResponseCycle.run_asgi": _cycle,
    "uvicorn.protocols.http.zttp_impl:RequestResponseCycle.run_asgi": _cycle,
    "uvicorn.protocols.http.zttp_h2_impl:RequestResponseCycle.run_asgi": _cycle,
    "gunicorn.workers.sync:SyncWorker.handle_request": _parsed(2),
    "gunicorn.workers.gthread:ThreadWorker.handle_request": _parsed(1),
    "gunicorn.workers.base_async:AsyncWorker.handle_request": _parsed(2),
    "gunicorn.asgi.protocol:ASGIProtocol._handle_http_request": _parsed(1),
    "wsgiref.simple_server:ServerHandler.run": _wsgiref,
    "aiohttp.web_protocol:RequestHandler._handle_request": _parsed(1),
    "starlette.applications:Starlette.__call__": _asgi,
    "django.core.handlers.asgi:ASGIHandler.__call__": _asgi,
    "django.core.handlers.wsgi:WSGIHandler.__call__": _wsgi,
    "flask.app:Flask.__call__": _wsgi,
    "agents.run:AgentRunner.run": _agent_run,
    "agents.run:start_streaming": _agent_run,
}


def install() -> None:
    for place, begin in _CALLS.items():
        module, _, name = place.partition(":")
        when_imported(module, _wrapping(name, begin))
    when_imported("celery.signals", _hook_celery)
    when_imported("langgraph.pregel._loop", _hook_langgraph)
    os.register_at_fork(after_in_child=forget_open_work)


def _wrapping(name: str, begin: "Begin") -> "Callable[[Any], None]":
    def patch(owner: "Any") -> None:
        *path, last = name.split(".")
        for part in path:
            owner = getattr(owner, part)
        setattr(owner, last, _counted(getattr(owner, last), begin))

    return patch


def _counted(original: "Any", begin: "Begin") -> "Any":
    def work_of(arguments: "Any") -> Work | None:
        try:
            return begin(arguments) if _core.is_watched() else None
        except (AttributeError, LookupError, TypeError):  # it was called in some other way
            return None

    def plain(*arguments: object, **keywords: object) -> object:
        if (work := work_of(arguments)) is None:
            return original(*arguments, **keywords)
        with work:
            return original(*arguments, **keywords)

    async def awaiting(*arguments: object, **keywords: object) -> object:
        if (work := work_of(arguments)) is None:
            return await original(*arguments, **keywords)
        with work:
            return await original(*arguments, **keywords)

    return disguise(awaiting if original.__code__.co_flags & _IS_COROUTINE else plain, original)


def _hook_celery(signals: "Any") -> None:
    running: dict[int, Work] = {}

    def before(task: "Any", **ignored: object) -> None:
        if _core.is_watched():
            work = running[id(task.request)] = Work(TASK)
            work.__enter__()

    def after(task: "Any", **ignored: object) -> None:
        if work := running.pop(id(task.request), None):
            work.end()

    signals.task_prerun.connect(before, weak=False)
    signals.task_postrun.connect(after, weak=False)


def _hook_langgraph(loops: "Any") -> None:
    """A run is a generator, whose context is its consumer's, so it must leave no mark there."""

    def begin(loop: "Any") -> None:
        if _core.is_watched() and not getattr(loop, "is_nested", True):
            loop._stanch_work = Work(RUN)

    def end(loop: "Any") -> None:
        if work := vars(loop).pop("_stanch_work", None):
            work.end()

    plain, awaiting = loops.SyncPregelLoop, loops.AsyncPregelLoop
    enter, exit_, aenter, aexit = (
        plain.__enter__,
        plain.__exit__,
        awaiting.__aenter__,
        awaiting.__aexit__,
    )

    def entering(loop: "Any") -> object:
        begin(loop)
        return enter(loop)

    def exiting(loop: "Any", *exception: object) -> object:
        try:
            return exit_(loop, *exception)
        finally:
            end(loop)

    async def aentering(loop: "Any") -> object:
        begin(loop)
        return await aenter(loop)

    async def aexiting(loop: "Any", *exception: object) -> object:
        try:
            return await aexit(loop, *exception)
        finally:
            end(loop)

    plain.__enter__, plain.__exit__ = disguise(entering, enter), disguise(exiting, exit_)
    awaiting.__aenter__, awaiting.__aexit__ = disguise(aentering, aenter), disguise(aexiting, aexit)
