"""Tell `stanch supervise` when a server is ready, and help it drain without losing a request.

A server is ready once it accepts on the supervisor's socket; its other sockets are left alone. While
it drains it accepts nothing more there, and its replies say `Connection: close`, so that clients
leave by themselves. The control page's `busy` stays above zero while a signal would cut a request short.

A hook that does not fit the installed version of a server is dropped, and the supervisor then
drains that server with a signal alone.
"""

from __future__ import annotations

import errno
import os
import time
from _thread import get_ident

from ..._native import _core
from ..hooks import pass_on_interruption, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..hooks import After, Arguments

# Sleep before refusing an accept. The queued connection keeps the socket readable, so the loop would spin.
_DECLINE_SECONDS = 0.002

_listener_inode = 0
_requests: set[int] = set()
"""The requests in flight, each by the identity of its thread or of its handler."""
_ticks_drained: dict[int, int] = {}
"""How many ticks each uvicorn server on the supervisor's socket has drained for, by its identity."""


def install() -> None:
    global _listener_inode
    inode = os.environ.get("STANCH_LISTENER", "")
    if not inode.isdigit():
        return
    _listener_inode = int(inode)
    wrap("socket:socket.accept", _accept)
    wrap("socketserver:TCPServer.get_request", _get_request)
    wrap("socketserver:BaseServer.serve_forever", lambda call: _mark_ready(call[0]))
    # A signal ends http.server at once, so its requests are counted.
    wrap("http.server:BaseHTTPRequestHandler.handle_one_request", lambda call: _end_for_thread)
    wrap("http.server:BaseHTTPRequestHandler.parse_request", _parse_request)
    wrap("http.server:BaseHTTPRequestHandler.send_response", _send_response)
    wrap("uvicorn.server:Server.on_tick", _uvicorn_tick)
    wrap("gunicorn.http.wsgi:Response.send_headers", _close_gunicorn_reply)
    for worker in ("gunicorn.workers.sync:SyncWorker", "gunicorn.workers.gthread:ThreadWorker"):
        # gunicorn calls `run` once the worker has loaded the application.
        wrap(f"{worker}.run", lambda call: _mark_ready(*call[0].sockets))
        wrap(f"{worker}.handle_request", lambda call: _begin(get_ident()))
    wrap("aiohttp.web_runner:SockSite.start", lambda call: _mark_ready(call[0]._sock))
    wrap("aiohttp.web_protocol:RequestHandler._handle_request", lambda call: _begin(id(call[0])))
    wrap("aiohttp.web_response:StreamResponse.prepare", _close_aiohttp_reply)


def _is_supervised(socket: Any) -> bool:
    try:
        return os.fstat(socket.fileno()).st_ino == _listener_inode
    except (OSError, AttributeError, TypeError, ValueError) as error:
        pass_on_interruption(error)
        return False


def _mark_ready(*sockets: Any) -> None:
    if any(map(_is_supervised, sockets)):
        _core.mark_ready()


def _begin(request: int) -> After:
    _requests.add(request)
    _core.set_busy(len(_requests))
    return lambda error: _end(request)


def _end(request: int) -> None:
    if request in _requests:
        _requests.discard(request)
        _core.set_busy(len(_requests))


def _end_for_thread(error: object) -> None:
    _end(get_ident())


def _decline() -> OSError:
    time.sleep(_DECLINE_SECONDS)
    return BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))


def _accept(call: Arguments) -> OSError | None:
    """Refuse a non-blocking accept while draining. Servers assume another worker was faster."""
    listener = call[0]
    if listener.gettimeout() == 0:
        return _decline() if _core.is_draining() and _is_supervised(listener) else None
    if _is_supervised(listener) and not _has_queued_connection(listener):
        _core.mark_ready()  # the server is about to block, waiting for its next connection
    return None


def _has_queued_connection(listener: Any) -> bool:
    import select  # which `socket` has loaded

    poller = select.poll()
    poller.register(listener, select.POLLIN)
    return bool(poller.poll(0))


def _get_request(call: Arguments) -> OSError | None:
    """Refuse a connection while draining. After an OSError, socketserver goes back to waiting."""
    return _decline() if _core.is_draining() and _is_supervised(call[0].socket) else None


def _parse_request(call: Arguments) -> None:
    if _is_supervised(getattr(call[0], "server", None)):
        _begin(get_ident())


def _send_response(call: Arguments) -> After | None:
    handler, code = call[:2]
    if not _core.is_draining() or code == 101 or get_ident() not in _requests:
        return None
    return lambda error: handler.send_header("Connection", "close") if error is None else None


def _uvicorn_tick(call: Arguments) -> None:
    """Follow uvicorn's state. It calls `on_tick` ten times a second, once it has started up."""
    try:
        _follow_uvicorn(call[0])
    except Exception:
        _core.set_busy(0)  # the error switches this hook off, and nothing else resets `busy`
        raise


def _follow_uvicorn(server: Any) -> None:
    if id(server) not in _ticks_drained:
        if not any(_is_supervised(each) for part in server.servers for each in part.sockets or ()):
            return
        _ticks_drained[id(server)] = 0
        _core.set_busy(1)
        _core.mark_ready()
    if not _core.is_draining():
        return
    ticks = _ticks_drained[id(server)] = _ticks_drained[id(server)] + 1
    if ticks == 1:
        _end_keep_alive(server)
    elif ticks == 2:  # asyncio drops a connection if its server closes just as it is accepted
        for part in server.servers:
            if any(map(_is_supervised, part.sockets or ())):
                part.close()
    else:
        _core.set_busy(len(server.server_state.tasks))


def _end_keep_alive(server: Any) -> None:
    # Add to the default headers, which uvicorn sends first. Some clients read only the first
    # `Connection`, and applications that stream events often send `keep-alive` themselves.
    state, close = server.server_state, (b"connection", b"close")
    cycles = [getattr(each, "cycle", None) for each in state.connections]
    lists = [each.default_headers for each in (state, *cycles) if each is not None]
    for headers in (server.config.encoded_headers, *lists):
        if close not in headers:
            headers.append(close)
    if hasattr(state, "lame_duck"):  # uvicorn's own draining, which covers HTTP/2 too
        state.lame_duck = True
        for connection in list(state.connections):
            connection.retire(within=1)


def _close_gunicorn_reply(call: Arguments) -> None:
    # gunicorn calls this for every piece of a stream. Once the headers are sent, it is too late to close.
    if _core.is_draining() and not call[0].headers_sent:
        call[0].force_close()


def _close_aiohttp_reply(call: Arguments) -> None:
    response = call[0]
    if _core.is_draining() and not response.prepared and response.status != 101:
        response.force_close()
        response.headers["Connection"] = "close"  # replaces any that the application set
