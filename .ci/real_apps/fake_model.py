"""An endpoint that speaks OpenAI's chat completions, and answers by quoting the last message."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_COMMON = {"id": "chatcmpl-1", "created": 1, "model": "fake"}
_USAGE = {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8}


def answer_to(question: str) -> str:
    return f"You asked: {question}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = answer_to(request["messages"][-1]["content"])
        if request.get("stream"):
            self._send("text/event-stream", _events(answer))
        else:
            self._send("application/json", _completion(answer))

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


def _completion(answer):
    message = {"role": "assistant", "content": answer}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return json.dumps(
        {**_COMMON, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
    )


def _events(answer):
    deltas = [{"role": "assistant", "content": answer[:4]}, {"content": answer[4:]}, {}]
    choices = [{"index": 0, "delta": e, "finish_reason": None if e else "stop"} for e in deltas]
    chunks = [{**_COMMON, "object": "chat.completion.chunk", "choices": [e]} for e in choices]
    return "".join(f"data: {each}\n\n" for each in [*map(json.dumps, chunks), "[DONE]"])


@contextmanager
def serving() -> Iterator[str]:
    """Yields the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
