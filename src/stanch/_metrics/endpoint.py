"""The HTTP endpoint. Metrics and health are open; reports and dumps need loopback or a token."""

import hmac
import ipaddress
import math
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from prometheus_client import generate_latest

from .._model.errors import StanchError
from .prometheus import registry_of
from .threads import in_background

if TYPE_CHECKING:
    from .exporter import Exporter

DUMP_SECONDS = 60

_MOST_CONNECTIONS = 64
_MOST_ANALYSES = 4
_CLIENT_TIMEOUT_SECONDS = 5
_GUARDED = ("/report", "/heapdump")


@dataclass(frozen=True)
class _Reply:
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: dict[str, str] = field(default_factory=dict)


def _plain(status: HTTPStatus, text: str, headers: dict[str, str] | None = None) -> _Reply:
    return _Reply(status, f"{text}\n".encode(errors="replace"), headers=headers or {})


class Endpoint(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, token: str | None, source: "Exporter") -> None:
        socketserver.BaseServer.__init__(self, listener.getsockname(), _Handler)
        self.socket = listener
        self._token = token
        self._source = source
        self._registry = registry_of(lambda: source.status)
        self._connections: list[socket.socket] = []
        self._connections_lock = threading.Lock()
        self._analyses = threading.Semaphore(_MOST_ANALYSES)
        self._dump_lock = threading.Lock()
        self._next_dump = 0.0
        self._routes: dict[str, Callable[[], _Reply]] = {
            "/metrics": self._metrics,
            "/healthz": lambda: _health(source.why_unhealthy()),
            "/readyz": lambda: _health(source.why_unhealthy() or source.status.why_unready),
            "/report": self._report,
            "/heapdump": self._heapdump,
        }

    def start(self) -> None:
        in_background(lambda: self.serve_forever(poll_interval=60))

    def process_request(self, request: Any, client_address: Any) -> None:
        """Drop the oldest of too many connections, so slow clients cannot block a health check."""
        with self._connections_lock:
            self._connections.append(request)
            if len(self._connections) > _MOST_CONNECTIONS:
                with suppress(OSError):
                    self._connections.pop(0).shutdown(socket.SHUT_RDWR)  # This ends its thread.
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._connections_lock, suppress(ValueError):
            self._connections.remove(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing: a client that hangs up must not put a traceback in the program's log."""

    def answer(self, target: str, authorization: str, host: str) -> _Reply:
        path = target.partition("?")[0].rstrip("/")
        if path not in self._routes:
            return _plain(HTTPStatus.NOT_FOUND, f"Try {', '.join(self._routes)}.")
        if path not in _GUARDED:
            return self._routes[path]()
        if refusal := self._refusal(authorization, host):
            return refusal
        # Limit these requests, since a thread that waits for an analysis outlives its connection.
        if not self._analyses.acquire(blocking=False):
            return _plain(HTTPStatus.SERVICE_UNAVAILABLE, "Too many are waiting. Try again soon.")
        try:
            return self._routes[path]()
        except StanchError as error:
            return _plain(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        finally:
            self._analyses.release()

    def _refusal(self, authorization: str, host: str) -> _Reply | None:
        if self._token:
            scheme, _, given = authorization.strip().partition(" ")
            # The server decoded the header as Latin-1, so this gives the bytes that were sent.
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if scheme.lower() == "bearer" and is_right:
                return None
            return _plain(
                HTTPStatus.UNAUTHORIZED,
                "Send the token, as in: Authorization: Bearer TOKEN",
                {"WWW-Authenticate": "Bearer"},
            )
        # Check the Host header too, since a web page can reach loopback by DNS rebinding.
        if _is_loopback(self.socket.getsockname()[0]) and _names_loopback(host):
            return None
        return _plain(
            HTTPStatus.FORBIDDEN,
            "Beyond loopback this needs a token. Start stanch with STANCH_METRICS_TOKEN set.",
        )

    def _metrics(self) -> _Reply:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return _Reply(HTTPStatus.OK, generate_latest(self._registry), content_type)

    def _report(self) -> _Reply:
        return _Reply(HTTPStatus.OK, self._source.report().encode(), "application/json")

    def _heapdump(self) -> _Reply:
        with self._dump_lock:
            wait = math.ceil(self._next_dump - time.monotonic())
            if wait > 0:
                return _plain(
                    HTTPStatus.TOO_MANY_REQUESTS,
                    f"One dump is allowed every {DUMP_SECONDS} s. Try again in {wait} s.",
                    {"Retry-After": str(wait)},
                )
            # Check for a probe first, so that a refused request does not use up the allowed dump.
            self._source.require_probe()
            self._next_dump = time.monotonic() + DUMP_SECONDS
        return _Reply(
            HTTPStatus.OK,
            self._source.heap_profile(),
            "application/octet-stream",
            {"Content-Disposition": 'attachment; filename="heap.pb.gz"'},
        )


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    timeout = _CLIENT_TIMEOUT_SECONDS

    def do_GET(self) -> None:
        asked = self.headers.get("Authorization", ""), self.headers.get("Host", "localhost")
        self._send(self.server.answer(self.path, *asked))

    def do_HEAD(self) -> None:
        if self.path.startswith("/heapdump"):  # HEAD would use up the allowed dump.
            self._refuse_method()
        else:
            self.do_GET()

    def _refuse_method(self) -> None:
        self._send(_plain(HTTPStatus.METHOD_NOT_ALLOWED, "Use GET.", {"Allow": "GET"}))

    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse_method

    def _send(self, reply: _Reply) -> None:
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": reply.content_type,
            "Content-Length": str(len(reply.body)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    def version_string(self) -> str:
        return "stanch"

    def log_message(self, format: str, *arguments: Any) -> None:
        """Log no requests, since standard error belongs to the program."""


def _health(problem: str | None) -> _Reply:
    return _plain(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, problem or "ok")


def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or _is_loopback(name)
    return False


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
