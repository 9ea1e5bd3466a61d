"""What a user does with each application. A visit returns all that it saw, and checks the answers.

Identifiers and times differ from one visit to the next, so they are masked.
"""

import http.client
import json
import re
import uuid
from contextlib import closing

from fake_model import answer_to
from websockets.sync.client import connect

PATIENCE_SECONDS = 120
QUESTION = "Where does the memory go?"
ANSWER = answer_to(QUESTION)
LITELLM_KEY = {"Authorization": "Bearer sk-not-a-secret-0123456789abcdef"}
MESSAGES = [{"role": "user", "content": QUESTION}]

_VARYING = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)?"
    r'|(?<="created":) ?\d+'
)


def ask(port, method, path, message=None, headers=None):
    """The status, the names of the headers, the type of the content, and the content."""
    link = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    with closing(link):
        body = None if message is None else json.dumps(message)
        link.request(method, path, body, {"Content-Type": "application/json", **(headers or {})})
        reply = link.getresponse()
        names = sorted(name for name, _ in reply.getheaders())
        return reply.status, names, reply.getheader("Content-Type"), reply.read().decode()


def _masked(seen):
    return {name: [_VARYING.sub("*", str(part)) for part in each] for name, each in seen.items()}


def _expect(reply, status, text=""):
    assert reply[0] == status, reply
    assert text in reply[-1], reply
    return reply


def langgraph(port):
    created = _expect(ask(port, "POST", "/threads", {}), 200)
    thread = f"/threads/{json.loads(created[-1])['thread_id']}"
    run = {"assistant_id": "agent", "input": {"messages": MESSAGES}}
    waited = _expect(ask(port, "POST", f"{thread}/runs/wait", run), 200, ANSWER)
    *head, events = _expect(
        ask(port, "POST", f"{thread}/runs/stream", {**run, "stream_mode": "values"}), 200, ANSWER
    )
    # An event's number is a time, and a heartbeat comes only when the machine is slow.
    lines = [line for line in events.splitlines() if line.startswith(("event:", "data:"))]
    return _masked(
        {
            "thread": created,
            "wait": [*waited[:-1], waited[-1].strip()],
            "stream": head + lines,
            "delete": _expect(ask(port, "DELETE", thread), 204),
            "gone": _expect(ask(port, "GET", thread), 404),
            "invalid": _expect(ask(port, "POST", "/runs/wait", {}), 422),
        }
    )


def litellm(port):
    chat = {"model": "helper", "messages": MESSAGES}

    def complete(**changes):
        return ask(port, "POST", "/v1/chat/completions", {**chat, **changes}, LITELLM_KEY)

    return _masked(
        {
            "models": _expect(ask(port, "GET", "/v1/models", None, LITELLM_KEY), 200, "helper"),
            "chat": _expect(complete(), 200, ANSWER),
            "stream": _expect(complete(stream=True), 200, ANSWER[4:]),
            "missing": _expect(ask(port, "GET", "/missing"), 404),
        }
    )


def chainlit(port):
    return _masked(
        {
            "page": _expect(ask(port, "GET", "/"), 200, "<html"),
            "settings": _expect(ask(port, "GET", "/project/settings"), 200, "features"),
            "chat": _chat_over_socket_io(port),
        }
    )


def _chat_over_socket_io(port):
    """As Chainlit's page does it. A packet is Engine.IO's type, Socket.IO's type, and then JSON."""
    address = f"ws://127.0.0.1:{port}/ws/socket.io/?EIO=4&transport=websocket"
    with connect(address, proxy=None, open_timeout=PATIENCE_SECONDS) as socket:

        def until(start):
            packets = []
            while not (packets and packets[-1].startswith(start)):
                if (packet := socket.recv(PATIENCE_SECONDS)) == "2":
                    socket.send("3")  # the answer to a ping
                else:
                    packets.append(packet)
            return packets

        until("0")
        socket.send("40" + json.dumps({"sessionId": str(uuid.uuid4()), "clientType": "webapp"}))
        until("40")
        socket.send('42["connection_successful"]')
        seen = until('42["clear_call_fn"')
        message = {"id": str(uuid.uuid4()), "name": "user", "type": "user_message"}
        message |= {"output": QUESTION, "createdAt": "2026-01-01T00:00:00Z"}
        payload = {"message": message, "fileReferences": []}
        socket.send("42" + json.dumps(["client_message", payload]))
        seen += until('42["new_message"') + until('42["task_end"')
        socket.send('42["clear_session"]')
    assert any(ANSWER in packet for packet in seen), seen
    # Chainlit sends some events from tasks of their own, in no fixed order.
    return sorted(_VARYING.sub("*", packet) for packet in seen)
