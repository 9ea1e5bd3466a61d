import os
import time

from flask import Flask, Response, jsonify, request, stream_with_context

transcripts = []
wsgi = Flask(__name__)


@wsgi.get("/health")
def health():
    return "ok"


@wsgi.post("/chat")
def chat():
    question = request.json["question"]
    transcripts.append(bytes(20_000))  # site
    response = jsonify(answer=question[::-1])
    response.set_cookie("seen", "yes")
    return response


@wsgi.get("/stream")
def stream():
    def events():
        yield "data: first\n\n"
        while not os.path.exists(request.args["gate"]):
            time.sleep(0.01)
        yield "data: last\n\n"

    return Response(stream_with_context(events()), mimetype="text/event-stream")


@wsgi.get("/fail")
def fail():
    raise LookupError("no such tool")
