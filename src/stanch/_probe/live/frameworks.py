"""Where requests, tasks and runs begin and end in the libraries that we know.

Servers are hooked so that any app counts, and frameworks so that any server does. A framework is
hooked below the app's `__call__`, which servers and middleware inspect.
"""

import os
import sys

from ..._native import _core
from ..hooks import connect, wrap, wrap_product
from .unit_counting import REQUEST, RUN, TASK, Work, forget_open_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..hooks import After, Arguments, Before

    Begin = Callable[[Arguments], Work | None]
    """Given a call's positional parameters. None for a call that is no piece of work."""

# A platform polls these all day, and they say nothing of the program's work.
_CHECKS = frozenset(["/health", "/healthz", "/livez", "/ready", "/readyz", "/metrics"])

_has_known_server = False
_open_work: dict[int, Work] = {}
"""Work that begins in one call and ends in another, by the identity of the library's object."""


def _served(path: str) -> Work:
    """A server's request is never nested, though its task may have an earlier request's context."""
    global _has_known_server
    _has_known_server = True
    return Work(REQUEST, counts=path not in _CHECKS, may_nest=False)


def _cycle(arguments: "Arguments") -> Work:
    return _served(arguments[0].scope["path"])


def _scoped(arguments: "Arguments") -> Work | None:
    return _served(arguments[1]["path"]) if arguments[1]["type"] == "http" else None


def _parsed(position: int) -> "Begin":
    def begin(arguments: "Arguments") -> Work | None:
        request = arguments[position]
        headers = request.headers.items() if hasattr(request.headers, "items") else request.headers
        is_upgrade = any(
            name.lower() == "upgrade" and "websocket" in value.lower() for name, value in headers
        )
        return None if is_upgrade else _served(request.path)

    return begin


def _wsgiref(arguments: "Arguments") -> Work | None:
    handler = getattr(arguments[0], "request_handler", None)  # a CGI script has none
    return None if handler is None else _served(handler.path.partition("?")[0])


def _granian_async(arguments: "Arguments") -> Work | None:
    scope = arguments[0].scope
    if isinstance(scope, dict):
        return _served(scope["path"]) if scope["type"] == "http" else None
    return _served(scope.path) if scope.proto == "http" else None  # RSGI, its own interface


def _granian_wsgi(arguments: "Arguments") -> Work:
    return _served(arguments[1]["PATH_INFO"])


def _handled(path: str) -> Work | None:
    """Where the server counts, the app must not: an adapter's thread pool may have dropped the context."""
    return None if _has_known_server else Work(REQUEST, counts=path not in _CHECKS)


def _asgi(arguments: "Arguments") -> Work | None:
    return _handled(arguments[1].get("path", "")) if arguments[1].get("type") == "http" else None


def _wsgi(arguments: "Arguments") -> Work | None:
    return _handled(arguments[1].get("PATH_INFO", ""))


def _django(arguments: "Arguments") -> Work | None:
    return _handled(arguments[1].path_info)


def _agent_run(arguments: "Arguments") -> Work:
    # A graph's node says so in LangChain's context.
    config: Any = sys.modules.get("langchain_core.runnables.config")
    current = getattr(config, "var_child_runnable_config", None)
    return Work(RUN, counts=current is None or current.get() is None)


_CALLS: "dict[str, Begin]" = {
    "uvicorn.protocols.http.h11_impl:RequestResponseCycle.run_asgi": _cycle,
    "uvicorn.protocols.http.httptools_impl:RequestResponseCycle.run_asgi": _cycle,
    "uvicorn.protocols.http.zttp_impl:RequestResponseCycle.run_asgi": _cycle,
    "uvicorn.protocols.http.zttp_h2_impl:RequestResponseCycle.run_asgi": _cycle,
    "gunicorn.workers.sync:SyncWorker.handle_request": _parsed(2),
    "gunicorn.workers.gthread:ThreadWorker.handle_request": _parsed(1),
    "gunicorn.workers.base_async:AsyncWorker.handle_request": _parsed(2),
    "gunicorn.asgi.protocol:ASGIProtocol._handle_http_request": _parsed(1),
    "hypercorn.app_wrappers:ASGIWrapper.__call__": _scoped,
    "hypercorn.app_wrappers:WSGIWrapper.__call__": _scoped,
    "wsgiref.handlers:BaseHandler.run": _wsgiref,
    "aiohttp.web_protocol:RequestHandler._handle_request": _parsed(1),
    "starlette.middleware.errors:ServerErrorMiddleware.__call__": _asgi,
    "django.core.handlers.asgi:ASGIHandler.handle": _asgi,
    "django.core.handlers.base:BaseHandler.get_response": _django,
    "flask.app:Flask.wsgi_app": _wsgi,
}

# Older releases of gunicorn lack these, and a program may have an `agents` package of its own.
_OPTIONAL_CALLS: "dict[str, Begin]" = {
    "agents.run:AgentRunner.run": _agent_run,
    "agents.run:start_streaming": _agent_run,
    "gunicorn.workers.gthread:ThreadWorker.handle_http2_request": _parsed(1),
    "gunicorn.workers.base_async:AsyncWorker.handle_http2_request": _parsed(2),
    "gunicorn.asgi.protocol:ASGIProtocol._handle_http2_request": _parsed(1),
}


def install() -> None:
    for place, begin in (_CALLS | _OPTIONAL_CALLS).items():
        wrap(place, _counting(begin), may_be_missing=place in _OPTIONAL_CALLS)
    # granian calls the app from Rust, through a function that it makes for each worker.
    wrap_product("granian._futures:_future_watcher_wrapper", _counting(_granian_async))
    wrap_product("granian.wsgi:_callback_wrapper", _counting(_granian_wsgi))
    connect("celery.signals:task_prerun", _begin_task)
    connect("celery.signals:task_postrun", lambda keywords: _end(id(keywords["task"].request)))
    wrap("langgraph.pregel._loop:SyncPregelLoop.__enter__", _enter_graph)
    wrap("langgraph.pregel._loop:SyncPregelLoop.__exit__", _exit_graph)
    wrap("langgraph.pregel._loop:AsyncPregelLoop.__aenter__", _enter_graph)
    wrap("langgraph.pregel._loop:AsyncPregelLoop.__aexit__", _exit_graph)
    os.register_at_fork(after_in_child=forget_open_work)


def _counting(begin: "Begin") -> "Before":
    def before(arguments: "Arguments") -> "After | None":
        work = begin(arguments) if _core.is_watched() else None
        if work is None:
            return None
        work.cover_context()
        return work.end

    return before


def _end(key: int) -> None:
    if work := _open_work.pop(key, None):
        work.end()


def _begin_task(keywords: "dict[str, Any]") -> None:
    if _core.is_watched():
        work = _open_work[id(keywords["task"].request)] = Work(TASK)
        work.cover_context()


def _enter_graph(arguments: "Arguments") -> "After | None":
    """A run is a generator, whose context is its consumer's, so it must leave no mark there."""
    key = id(arguments[0])
    if not _core.is_watched() or getattr(arguments[0], "is_nested", True):
        return None
    _open_work[key] = Work(RUN)
    return lambda error: None if error is None else _end(key)


def _exit_graph(arguments: "Arguments") -> "After":
    key = id(arguments[0])
    return lambda error: _end(key)
