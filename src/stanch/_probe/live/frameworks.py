"""Where requests, sessions, tasks and runs begin and end in the libraries that we know.

Servers are hooked so that requests count with any app, and frameworks so that they count with any
server. A framework is hooked below the app's `__call__`, because servers and middleware inspect that.
"""

import os
import sys

from ..._native import _core
from ..hooks import connect, wrap, wrap_product
from . import mcp_calls
from .unit_counting import REQUEST, RUN, TASK, Session, Work, forget_open_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..hooks import After, Arguments, Before

    Begin = Callable[[Arguments], Work | Session | None]
    """Takes a call's positional arguments, and returns its work, or None if the call does not count."""

# Requests for these paths do not count. A platform polls them all day, whatever the program does.
_HEALTH_PATHS = frozenset(["/health", "/healthz", "/livez", "/ready", "/readyz", "/metrics"])

_has_known_server = False
_open_work: dict[int, Work | Session] = {}
"""Work that begins in one call and ends in another, by the identity of the library's object."""


def _server_request(path: str, scope: object = None) -> Work:
    """Begin a server's request. It never nests, even if it inherits an old request's context."""
    global _has_known_server
    _has_known_server = True
    return Work(REQUEST, counts=path not in _HEALTH_PATHS, may_nest=False, handler=scope)


def _server_session(arguments: "Arguments" = ()) -> Session:
    global _has_known_server
    _has_known_server = True
    return Session()


def _server_scope(scope: "dict[str, Any]") -> Work | Session | None:
    if scope["type"] == "websocket":
        return _server_session()
    return _server_request(scope["path"], scope) if scope["type"] == "http" else None


def _uvicorn(arguments: "Arguments") -> Work:
    return _server_request(arguments[0].scope["path"], arguments[0].scope)


def _hypercorn(arguments: "Arguments") -> Work | Session | None:
    return _server_scope(arguments[1])


def _request_at(position: int) -> "Begin":
    """For a server that passes a request object as the argument at `position`."""

    def begin(arguments: "Arguments") -> Work | Session:
        request = arguments[position]
        headers = request.headers.items() if hasattr(request.headers, "items") else request.headers
        is_upgrade = any(
            name.lower() == "upgrade" and "websocket" in value.lower() for name, value in headers
        )
        return _server_session() if is_upgrade else _server_request(request.path)

    return begin


def _wsgiref(arguments: "Arguments") -> Work | None:
    handler = getattr(arguments[0], "request_handler", None)  # a CGI script has none
    return None if handler is None else _server_request(handler.path.partition("?")[0])


def _granian_async(arguments: "Arguments") -> Work | Session | None:
    scope = arguments[0].scope
    if isinstance(scope, dict):
        return _server_scope(scope)
    # This is granian's own RSGI, whose only other protocol is "ws".
    return _server_request(scope.path) if scope.proto == "http" else _server_session()


def _granian_wsgi(arguments: "Arguments") -> Work:
    return _server_request(arguments[1]["PATH_INFO"])


def _app_request(path: str, scope: object = None) -> Work | None:
    # If a hooked server counts the requests, the framework must not count them again. The check for
    # nested work cannot detect this case, because thread pools drop the context.
    if _has_known_server:
        return None
    return Work(REQUEST, counts=path not in _HEALTH_PATHS, handler=scope)


def _app_session() -> Session | None:
    return None if _has_known_server else Session()


def _asgi(arguments: "Arguments") -> Work | Session | None:
    scope = arguments[1]
    if scope.get("type") == "websocket":
        return None if "router" in scope else _app_session()  # a mounted app's scope has a router
    return _app_request(scope.get("path", ""), scope) if scope.get("type") == "http" else None


def _wsgi(arguments: "Arguments") -> Work | Session | None:
    if "websocket" in arguments[1].get("HTTP_UPGRADE", "").lower():
        return _app_session()
    return _app_request(arguments[1].get("PATH_INFO", ""))


def _django(arguments: "Arguments") -> Work | None:
    return _app_request(arguments[1].path_info)


def _agent_run(arguments: "Arguments") -> Work:
    # A run inside a LangGraph node does not count. LangChain sets this variable in every node.
    config: Any = sys.modules.get("langchain_core.runnables.config")
    current = getattr(config, "var_child_runnable_config", None)
    return Work(RUN, counts=current is None or current.get() is None)


_CALLS: "dict[str, Begin]" = {
    "uvicorn.protocols.http.h11_impl:RequestResponseCycle.run_asgi": _uvicorn,
    "uvicorn.protocols.http.httptools_impl:RequestResponseCycle.run_asgi": _uvicorn,
    "uvicorn.protocols.http.zttp_impl:RequestResponseCycle.run_asgi": _uvicorn,
    "uvicorn.protocols.http.zttp_h2_impl:RequestResponseCycle.run_asgi": _uvicorn,
    "uvicorn.protocols.websockets.websockets_impl:WebSocketProtocol.run_asgi": _server_session,
    "uvicorn.protocols.websockets.websockets_sansio_impl:WebSocketsSansIOProtocol.run_asgi": _server_session,
    "uvicorn.protocols.websockets.wsproto_impl:WSProtocol.run_asgi": _server_session,
    "gunicorn.workers.sync:SyncWorker.handle_request": _request_at(2),
    "gunicorn.workers.gthread:ThreadWorker.handle_request": _request_at(1),
    "gunicorn.workers.base_async:AsyncWorker.handle_request": _request_at(2),
    "gunicorn.asgi.protocol:ASGIProtocol._handle_http_request": _request_at(1),
    "hypercorn.app_wrappers:ASGIWrapper.__call__": _hypercorn,
    "hypercorn.app_wrappers:WSGIWrapper.__call__": _hypercorn,
    "wsgiref.handlers:BaseHandler.run": _wsgiref,
    "aiohttp.web_protocol:RequestHandler._handle_request": _request_at(1),
    "starlette.middleware.errors:ServerErrorMiddleware.__call__": _asgi,
    "django.core.handlers.asgi:ASGIHandler.handle": _asgi,
    "django.core.handlers.base:BaseHandler.get_response": _django,
    "flask.app:Flask.wsgi_app": _wsgi,
}

# These may be missing: gunicorn may be older, and a program may have an `agents` package of its own.
_OPTIONAL_CALLS: "dict[str, Begin]" = {
    "agents.run:AgentRunner.run": _agent_run,
    "agents.run:start_streaming": _agent_run,
    "gunicorn.workers.gthread:ThreadWorker.handle_http2_request": _request_at(1),
    "gunicorn.workers.base_async:AsyncWorker.handle_http2_request": _request_at(2),
    "gunicorn.asgi.protocol:ASGIProtocol._handle_http2_request": _request_at(1),
    "gunicorn.asgi.protocol:ASGIProtocol._handle_websocket": _server_session,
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
    wrap("websockets.asyncio.server:ServerConnection.connection_made", _open_connection)
    wrap("websockets.asyncio.connection:Connection.connection_lost", _lose_connection)
    wrap("websockets.sync.server:ServerConnection.recv_events", _read_connection)
    mcp_calls.install()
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


def _open_connection(arguments: "Arguments") -> None:
    if _core.is_watched():
        _open_work[id(arguments[0])] = Session()


def _close_connection(connection: "Any") -> None:
    """End a connection to a server of the `websockets` library, which may refuse the handshake."""
    session = _open_work.pop(id(connection), None)
    if session and connection.response is not None and connection.response.status_code == 101:
        session.end()


def _lose_connection(arguments: "Arguments") -> "After":
    return lambda error: _close_connection(arguments[0])


def _read_connection(arguments: "Arguments") -> "After":
    """Follow a connection of the threaded server. One call reads from it for all of its life."""
    _open_connection(arguments)
    return _lose_connection(arguments)


def _enter_graph(arguments: "Arguments") -> "After | None":
    """Begin a graph's run. Skip `cover_context`: a generator shares its consumer's context."""
    key = id(arguments[0])
    if not _core.is_watched() or getattr(arguments[0], "is_nested", True):
        return None
    _open_work[key] = Work(RUN)
    return lambda error: None if error is None else _end(key)


def _exit_graph(arguments: "Arguments") -> "After":
    key = id(arguments[0])
    return lambda error: _end(key)
