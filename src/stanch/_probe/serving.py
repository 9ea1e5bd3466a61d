"""Tell `stanch supervise` when a server is ready, and help it drain without losing a request.

A server is ready when it takes to the supervisor's socket; its other sockets are left alone. While
it drains it accepts nothing more there, and its replies say `Connection: close`, so that clients
leave by themselves. `busy` stays above zero while a signal would cut something short.

A patch that does not fit the installed version of a server is dropped, and the supervisor then
drains that server with a signal alone.
"""

from __future__ import annotations

import os
import sys
import time
from _thread import get_ident

from .._native import _core
from .hooks import disguise, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# A queued connection keeps the socket readable, and the server's loop would otherwise spin.
_DECLINE_SECONDS = 0.002

_listener_inode = 0
_requests: set[int] = set()
"""Those in flight, by the identity of their thread or of their own object."""


def install() -> None:
    global _listener_inode
    inode = os.environ.get("STANCH_LISTENER", "")
    if not inode.isdigit():
        return
    _listener_inode = int(inode)
    when_imported("socket", _patch_socket)
    when_imported("socketserver", _patch_socketserver)
    when_imported("http.server", _patch_http_server)
    when_imported("uvicorn.server", _patch_uvicorn)
    when_imported("gunicorn.http.wsgi", _patch_gunicorn_replies)
    when_imported("gunicorn.workers.sync", lambda module: _patch_gunicorn(module.SyncWorker))
    when_imported("gunicorn.workers.gthread", lambda module: _patch_gunicorn(module.ThreadWorker))
    when_imported("aiohttp.web_runner", _patch_aiohttp)
    when_imported("aiohttp.web_protocol", _patch_aiohttp_requests)
    when_imported("aiohttp.web_response", _patch_aiohttp_replies)


def _is_ours(socket: Any) -> bool:
    try:
        return os.fstat(socket.fileno()).st_ino == _listener_inode
    except (OSError, AttributeError, TypeError, ValueError):
        return False


def _mark_ready_if_ours(*sockets: Any) -> None:
    if any(map(_is_ours, sockets)):
        _core.mark_ready()


def _begin(request: int) -> None:
    _requests.add(request)
    _core.set_busy(len(_requests))


def _end(request: int) -> None:
    if request in _requests:
        _requests.discard(request)
        _core.set_busy(len(_requests))


def _before(owner: type, name: str, action: Callable[[Any], object]) -> None:
    """Call `action` with the instance first. If it fails, the method is put back as it was."""
    original = getattr(owner, name)

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            action(self)
        except Exception as error:
            setattr(owner, name, original)
            _core.set_busy(0)
            print(
                f"stanch: cannot help {owner.__module__} drain, so a signal alone will: {error!r}",
                file=sys.stderr,
            )
        return original(self, *arguments, **keywords)

    setattr(owner, name, disguise(method, original))


def _patch_socket(module: Any) -> None:
    """This stops asyncio and gunicorn, which expect another process to win the race at times."""
    import select  # which `socket` has loaded

    original = module.socket.accept

    def has_caller(listener: Any) -> bool:
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        return bool(poller.poll(0))

    def accept(self: Any) -> Any:
        if self.gettimeout() == 0 and _core.is_draining() and _is_ours(self):
            time.sleep(_DECLINE_SECONDS)
            raise BlockingIOError(module.EAGAIN, os.strerror(module.EAGAIN))
        if self.gettimeout() != 0 and _is_ours(self) and not has_caller(self):
            _core.mark_ready()  # it is about to wait, so it would do the same without traffic
        return original(self)

    module.socket.accept = disguise(accept, original)


def _patch_socketserver(module: Any) -> None:
    original = module.TCPServer.get_request

    def get_request(self: Any) -> Any:
        if _core.is_draining() and _is_ours(self.socket):
            time.sleep(_DECLINE_SECONDS)
            raise BlockingIOError  # the server goes back to waiting
        return original(self)

    module.TCPServer.get_request = disguise(get_request, original)
    _before(module.BaseServer, "serve_forever", _mark_ready_if_ours)


def _patch_http_server(module: Any) -> None:
    """A signal ends this server at once, so requests are counted."""
    handler = module.BaseHTTPRequestHandler
    handle, respond = handler.handle_one_request, handler.send_response

    def begin(self: Any) -> None:
        if _is_ours(self.server):
            _begin(get_ident())

    def handle_one_request(self: Any) -> Any:
        try:
            return handle(self)
        finally:
            _end(get_ident())

    def send_response(self: Any, code: int, *arguments: Any, **keywords: Any) -> None:
        respond(self, code, *arguments, **keywords)
        if _core.is_draining() and code != 101 and get_ident() in _requests:
            self.send_header("Connection", "close")

    handler.handle_one_request = disguise(handle_one_request, handle)
    handler.send_response = disguise(send_response, respond)
    _before(handler, "parse_request", begin)


def _patch_uvicorn(module: Any) -> None:
    """Its loop ticks ten times a second, from the end of its start-up."""
    ticks_drained: dict[int, int] = {}

    def tick(server: Any) -> None:
        if id(server) not in ticks_drained:
            if not any(_is_ours(each) for part in server.servers for each in part.sockets or ()):
                return
            ticks_drained[id(server)] = 0
            _core.set_busy(1)
            _core.mark_ready()
        if not _core.is_draining():
            return
        ticks = ticks_drained[id(server)] = ticks_drained[id(server)] + 1
        if ticks == 1:
            _end_keep_alive(server)
        elif ticks == 2:  # asyncio drops a connection if its server closes just as it is accepted
            for part in server.servers:
                if any(map(_is_ours, part.sockets or ())):
                    part.close()
        else:
            _core.set_busy(len(server.server_state.tasks))

    _before(module.Server, "on_tick", tick)


def _end_keep_alive(server: Any) -> None:
    # Default headers come first. Some clients read only the first `Connection`, and applications
    # that stream events often send `keep-alive` themselves.
    state, close = server.server_state, (b"connection", b"close")
    cycles = [getattr(each, "cycle", None) for each in state.connections]
    lists = [each.default_headers for each in (state, *cycles) if each is not None]
    for headers in (server.config.encoded_headers, *lists):
        if close not in headers:
            headers.append(close)
    if hasattr(state, "lame_duck"):  # its own way, which knows HTTP/2 too
        state.lame_duck = True
        for connection in list(state.connections):
            connection.retire(within=1)


def _patch_gunicorn(worker: Any) -> None:
    """It runs a worker once that has loaded the application."""
    _before(worker, "run", lambda self: _mark_ready_if_ours(*self.sockets))
    original = worker.handle_request

    def handle_request(*arguments: Any, **keywords: Any) -> Any:
        _begin(get_ident())
        try:
            return original(*arguments, **keywords)
        finally:
            _end(get_ident())

    worker.handle_request = disguise(handle_request, original)


def _patch_gunicorn_replies(module: Any) -> None:
    def close(response: Any) -> None:
        # This is called for every piece of a stream, whose headers have promised keep-alive.
        if _core.is_draining() and not response.headers_sent:
            response.force_close()

    _before(module.Response, "send_headers", close)


def _patch_aiohttp(module: Any) -> None:
    _before(module.SockSite, "start", lambda site: _mark_ready_if_ours(site._sock))


def _patch_aiohttp_requests(module: Any) -> None:
    original = module.RequestHandler._handle_request

    async def handle_request(self: Any, *arguments: Any, **keywords: Any) -> Any:
        _begin(id(self))
        try:
            return await original(self, *arguments, **keywords)
        finally:
            _end(id(self))

    module.RequestHandler._handle_request = disguise(handle_request, original)


def _patch_aiohttp_replies(module: Any) -> None:
    def close(response: Any) -> None:
        if _core.is_draining() and not response.prepared and response.status != 101:
            response.force_close()
            response.headers["Connection"] = "close"  # over the application's own

    _before(module.StreamResponse, "prepare", close)
