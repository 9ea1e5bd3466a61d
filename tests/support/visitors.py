"""Clients that use the apps in tests/end_to_end/matrix/apps, and note all that they can see of each reply.

A visit checks that the app works, so two servers that fail alike do not pass for the same.
"""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

PATIENCE_SECONDS = 120
LONG_QUESTION = "Why? " * 40_000
_VARYING_HEADERS = {"date", "mcp-session-id", "sec-websocket-accept"}


@dataclass
class Seen:
    status: int
    headers: list
    body: bytes


def _steady(headers):
    """Sorted, since granian keeps some of them in a hash table."""
    return sorted((k, "" if k.lower() in _VARYING_HEADERS else v) for k, v in headers)


class Visitor:
    """A stream sends its first event, and its last once the file `gate` exists."""

    def __init__(self, port, gate):
        self.port, self.gate = port, gate
        self.headers = {"Content-Type": "application/json", "Origin": "http://127.0.0.1:1"}

    def close_each_connection(self):
        """Otherwise hypercorn keeps a task and a socket for 5 s after a client has left."""
        self.headers["Connection"] = "close"

    def visit(self):
        seen = {
            "chat": self.chat(),
            "long": self.chat(LONG_QUESTION),
            "stream": self.ask("GET", f"/stream?gate={self.gate.name}", is_stream=True),
            "refused": self.ask("GET", "/chat"),
            "missing": self.ask("GET", "/missing"),
            "failure": self.ask("GET", "/fail"),
        }
        assert [each.status for each in seen.values()] == [200, 200, 200, 405, 404, 500], seen
        assert json.loads(seen["long"].body)["answer"] == LONG_QUESTION[::-1]
        assert seen["stream"].body == b"data: first\n\ndata: last\n\n"
        return seen

    def chat(self, question="Why?"):
        return self.ask("POST", "/chat", {"question": question})

    def ask(self, method, path, message=None, *, is_stream=False):
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        with closing(link):
            link.request(method, path, message and json.dumps(message), self.headers)
            reply = link.getresponse()
            body = self._read_in_step(reply) if is_stream else reply.read()
        if session := reply.getheader("mcp-session-id"):
            self.headers["Mcp-Session-Id"] = session
        return Seen(reply.status, _steady(reply.getheaders()), body)

    def _read_in_step(self, reply):
        """This times out if the first event is held back until the stream ends."""
        body = b""
        while b"first" not in body:
            piece = reply.read1()
            assert piece, body
            body += piece
        self.gate.touch()
        body += reply.read()
        self.gate.unlink()
        return body


class WebSocketVisitor(Visitor):
    def visit(self):
        return {**super().visit(), "websocket": self._talk()}

    def _talk(self):
        address = f"ws://127.0.0.1:{self.port}/talk"
        patience = dict.fromkeys(["open_timeout", "close_timeout"], PATIENCE_SECONDS)
        with connect(address, subprotocols=["chat"], proxy=None, **patience) as socket:
            for message, answer in [("héllo", "HÉLLO"), (b"\0\1" * 50_000, b"\1\0" * 50_000)]:
                socket.send(message)
                assert socket.recv(PATIENCE_SECONDS) == answer
            socket.send("goodbye")
            with pytest.raises(ConnectionClosed):
                socket.recv(PATIENCE_SECONDS)
        assert (socket.subprotocol, socket.close_code) == ("chat", 4001)
        return _steady(socket.response.headers.raw_items())


class McpVisitor(Visitor):
    """Speaks MCP's streamable HTTP. Each visit begins a session, which later calls go on with."""

    def visit(self):
        self.headers.pop("Mcp-Session-Id", None)
        self.headers["Accept"] = "application/json, text/event-stream"
        client = {"name": "visitor", "version": "1"}
        seen = {
            "initialize": self._send(
                "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client
            ),
            "initialized": self.ask(
                "POST", "/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}
            ),
            "tools": self._send("tools/list"),
            "long": self.chat(LONG_QUESTION),
            "stream": self._send(
                "tools/call",
                name="stream",
                arguments={"gate": self.gate.name},
                _meta={"progressToken": 1},
                is_stream=True,
            ),
            "failure": self._send("tools/call", name="fail"),
        }
        assert b"Answer a question." in seen["tools"].body
        assert LONG_QUESTION[::-1].encode() in seen["long"].body
        assert b'"last"' in seen["stream"].body
        assert b'"isError":true' in seen["failure"].body
        return seen

    def chat(self, question="Why?"):
        return self._send("tools/call", name="chat", arguments={"question": question})

    def _send(self, method, *, is_stream=False, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.ask("POST", "/mcp", message, is_stream=is_stream)
