"""Throughput and latency of a FastAPI and LangGraph server under `stanch run`, beside a plain copy.

Both copies run under gunicorn with two workers. They take turns, and the one that is waiting is stopped
with all its processes, so that neither can do its work in the other's time. Stanch's clock runs on
meanwhile, so the plain copy's turns are the shorter. Two copies of one server can differ by 7%, so the
whole is repeated with fresh ones.
"""

import argparse
import http.client
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from figures import Figure, print_table, progress

APP = """
import uuid
from fastapi import FastAPI
from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

model = FakeListChatModel(responses=["Try turning it off and on. " * 80])

async def reply(state):
    return {"messages": [await model.ainvoke(state["messages"])]}

builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
graph = builder.compile(checkpointer=InMemorySaver())
app = FastAPI()

@app.post("/chat")
async def chat():
    thread = uuid.uuid4().hex
    state = await graph.ainvoke({"messages": [("user", "Help")]}, {"configurable": {"thread_id": thread}})
    graph.checkpointer.delete_thread(thread)
    return {"answer": state["messages"][-1].content}
"""

CLIENTS = 8
TURN_SECONDS = (0.4, 1.6)  # the plain copy's and the watched one's
FIRST_SECONDS = 30


class Server:
    def __init__(self, folder, launcher):
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        gunicorn = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--log-level=error"]
        gunicorn += ["--workers=2", "--preload", "--worker-class=uvicorn_worker.UvicornWorker"]
        self.process = subprocess.Popen(
            [*launcher, *gunicorn, f"--bind=fd://{listener.fileno()}", "app:app"],
            cwd=folder,
            pass_fds=[listener.fileno()],
            start_new_session=True,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "LANGSMITH_TRACING": "false"},
        )
        listener.close()
        self.request()
        time.sleep(1)  # for the second worker
        os.killpg(self.process.pid, signal.SIGSTOP)

    def request(self):
        began = time.perf_counter()
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", "/chat")
        response = connection.getresponse()
        response.read()
        connection.close()
        assert response.status == 200
        return time.perf_counter() - began

    def take_turn(self, seconds):
        """The latencies of its requests, and the seconds that they took together."""
        latencies, began = [], time.perf_counter()

        def client():
            while time.perf_counter() < began + seconds:
                latencies.append(self.request())

        os.killpg(self.process.pid, signal.SIGCONT)
        clients = [threading.Thread(target=client) for _ in range(CLIENTS)]
        for each in clients:
            each.start()
        for each in clients:
            each.join()
        os.killpg(self.process.pid, signal.SIGSTOP)
        return latencies, time.perf_counter() - began

    def close(self):
        os.killpg(self.process.pid, signal.SIGCONT)
        self.process.terminate()
        assert self.process.wait() == 0


def summarise(turns):
    latencies = [latency for each, _ in turns for latency in each]
    throughput = len(latencies) / sum(seconds for _, seconds in turns)
    return throughput, statistics.quantiles(latencies, n=100)[98]


def rounds_in(seconds):
    return round(seconds / sum(TURN_SECONDS))


def compete(folder, seconds):
    """For each round, the plain copy's turn and the watched one's."""
    progress("  a fresh pair")
    servers = [Server(folder, []), Server(folder, [sys.executable, "-m", "stanch", "run", "--"])]
    try:
        return [
            list(map(Server.take_turn, servers, TURN_SECONDS)) for _ in range(rounds_in(seconds))
        ]
    finally:
        for server in servers:
            server.close()


def figures(span, rounds):
    (rate, p99), (our_rate, our_p99) = map(summarise, zip(*rounds, strict=True))
    return [
        Figure(
            f"{span}: time per request",
            f"{our_rate:.0f} a second",
            f"plain, {rate:.0f} a second",
            rate / our_rate,
            at_most=1.05,
        ),
        Figure(
            f"{span}: p99",
            f"{our_p99 * 1000:.0f} ms",
            f"plain, {p99 * 1000:.0f} ms",
            our_p99 / p99,
            at_most=1.1,
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="for a pair, over 30")
    parser.add_argument("--pairs", type=int, default=2)
    options = parser.parse_args()
    if rounds_in(options.seconds) <= rounds_in(FIRST_SECONDS):
        parser.error(f"--seconds must be well over {FIRST_SECONDS}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(APP)
        pairs = [compete(folder, options.seconds) for _ in range(options.pairs)]
    first = [each for rounds in pairs for each in rounds[: rounds_in(FIRST_SECONDS)]]
    later = [each for rounds in pairs for each in rounds[rounds_in(FIRST_SECONDS) :]]
    print_table(figures(f"First {FIRST_SECONDS} s", first) + figures("Afterwards", later))


if __name__ == "__main__":
    main()
