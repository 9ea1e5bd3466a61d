"""Real servers and workers, unchanged, under `stanch run`."""

import os
import subprocess
import sys

import httpx
import pytest

from support.serving import fetch, free_port, traffic, wait_until, wait_until_serving

pytestmark = pytest.mark.slow

PATH = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
GUNICORN = ["gunicorn", "--no-control-socket", "--timeout=300", "--bind=127.0.0.1:{port}"]

HELPDESK = """
    import os, uuid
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
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        state = await graph.ainvoke({"messages": [("user", "It is broken. " * 150)]}, config)  # site
        if os.environ.get("FIXED"):
            graph.checkpointer.delete_thread(config["configurable"]["thread_id"])
        return {"answer": state["messages"][-1].content}
"""

TRUE_RATE = """
    import asyncio, gc, tracemalloc, agent
    async def main():
        for count in (30, 100):
            gc.collect()
            before = tracemalloc.get_traced_memory()[0]
            for _ in range(count):
                await agent.chat()
        gc.collect()
        print((tracemalloc.get_traced_memory()[0] - before) // count)
    tracemalloc.start()
    asyncio.run(main())
"""


def start(shop, command, *flags, **env):
    port = free_port()
    command = [word.format(port=port) for word in command]
    with (shop.folder / "log").open("w") as log:
        process = shop.start(
            *("run", "--out", "recording", "--json", "report.json", *flags, "--", *command),
            env={**PATH, **env},
            stdout=log,
            stderr=log,
        )
    wait_until_serving(port, process)
    return process, port


def wait_for_workers(shop, workers, checkpoints):
    def enough():
        folders = shop.folder.glob("recording/process-*")
        return sum(len(list(e.glob("*.checkpoint"))) >= checkpoints for e in folders) >= workers

    wait_until(enough, "the workers' checkpoints", 280)


def stop(shop, process):
    process.terminate()
    result = shop.finish(process)
    result.stdout, result.stderr = "", (shop.folder / "log").read_text()
    return result


@pytest.mark.parametrize(
    "fixed", ["", pytest.param("1", marks=pytest.mark.soak)], ids=["leaky", "fixed"]
)
def test_fastapi_and_langgraph_under_gunicorn(shop, fixed):
    shop.write("agent.py", HELPDESK)
    workers = ["--workers=2", "--worker-class=uvicorn_worker.UvicornWorker", "--preload"]
    process, port = start(shop, [*GUNICORN, *workers, "agent:app"], FIXED=fixed)

    with traffic(port, "/chat", "POST", clients=4) as statuses:
        wait_for_workers(shop, 2, 12)
        wait_until(lambda: len(statuses) > 1200, "requests")
    result = stop(shop, process)

    assert set(statuses) == {200}
    assert (result.status, result.report["unit_name"]) == (0, "request")
    assert result.report["units"] == len(statuses)
    assert result.verdict == ("steady" if fixed else "leak"), result.stderr
    if not fixed:
        measure = [sys.executable, shop.write("measure.py", TRUE_RATE)]
        true_rate = int(subprocess.check_output(measure, cwd=shop.folder))
        assert result.first["holder"].startswith("agent.graph.checkpointer.")
        assert result.first["bytes_per_unit"] == pytest.approx(true_rate, rel=0.2)
        assert (result.first["processes"], len(result.report["findings"])) == (2, 1)


PLAIN = """
    import json
    seen = []
    def wsgi(environ, start_response):
        if environ["PATH_INFO"] != "/health":
            seen.append(bytes(20_000))  # site
        start_response("200 OK", [])
        return [b"ok"]

    async def asgi(scope, receive, send):
        if scope["type"] == "http":
            if scope["path"] != "/health":
                seen.append(bytes(20_000))
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": b"ok"})
"""


@pytest.mark.parametrize(
    ("command", "workers"),
    [
        pytest.param([*GUNICORN, "--workers=2", "agent:wsgi"], 2, id="prefork"),
        pytest.param(["uvicorn", "--workers=2", "--port={port}", "agent:asgi"], 2, id="spawn"),
        pytest.param(["sh", "-c", f"exec {' '.join(GUNICORN)} agent:wsgi"], 1, id="shell"),
    ],
)
def test_workers_findings_merge(shop, command, workers):
    shop.write("agent.py", PLAIN)
    process, port = start(shop, command)

    with traffic(port, clients=3, pause=0.01) as statuses:
        wait_for_workers(shop, workers, 14)
    result = stop(shop, process)

    assert (set(statuses), result.report["units"]) == ({200}, len(statuses))
    assert (result.first["holder"], result.first["processes"]) == ("agent.seen", workers)
    assert result.first["bytes_per_unit"] == pytest.approx(20_000, rel=0.05)
    assert "per request" in result.stderr
    again = shop.stanch("report", "recording", "--format", "json", "--output", "report.json")
    assert again.report == result.report


FLASK = """
    import flask
    app = flask.Flask(__name__)
    app.get("/")(lambda: "ok")
"""

MOUNTED = """
    from fastapi import FastAPI
    app, inner = FastAPI(), FastAPI()
    inner.get("/")(lambda: "ok")
    app.mount("/", inner)
"""

RSGI = """
    async def app(scope, protocol):
        protocol.response_str(200, [], "ok")
"""

GRANIAN = ["granian", "--port={port}"]
HYPERCORN = ["hypercorn", "--bind=127.0.0.1:{port}"]
WSGIREF = "import agent, wsgiref.simple_server as s\n"
WSGIREF += "s.make_server('127.0.0.1', {port}, agent.app).serve_forever()"


@pytest.mark.parametrize(
    ("source", "command"),
    [
        pytest.param(FLASK, [*GUNICORN, "--threads=4", "agent:app"], id="flask on threads"),
        pytest.param(
            FLASK, ["python", "-m", "flask", "--app=agent", "run", "-p{port}"], id="werkzeug"
        ),
        pytest.param(FLASK, ["python", "-c", WSGIREF], id="wsgiref"),
        pytest.param(
            FLASK, ["uvicorn", "--interface=wsgi", "--port={port}", "agent:app"], id="adapter"
        ),
        pytest.param(MOUNTED, ["uvicorn", "--port={port}", "agent:app"], id="mounted app"),
        pytest.param(PLAIN, [*GUNICORN, "--worker-class=asgi", "agent:asgi"], id="gunicorn's asgi"),
        pytest.param(PLAIN, [*GUNICORN, "--worker-class=gevent", "agent:wsgi"], id="gevent"),
        pytest.param(PLAIN, [*HYPERCORN, "agent:asgi"], id="hypercorn"),
        pytest.param(PLAIN, [*HYPERCORN, "agent:wsgi"], id="hypercorn's wsgi"),
        pytest.param(PLAIN, [*GRANIAN, "--interface=asgi", "agent:asgi"], id="granian"),
        pytest.param(PLAIN, [*GRANIAN, "--interface=wsgi", "agent:wsgi"], id="granian's wsgi"),
        pytest.param(RSGI, [*GRANIAN, "--access-log", "agent:app"], id="granian's rsgi"),
    ],
)
def test_each_request_counts_once_and_health_checks_do_not(shop, source, command):
    shop.write("agent.py", source)
    process, port = start(shop, command)

    with traffic(port, clients=4) as statuses:
        wait_until(lambda: len(statuses) > 50, "requests")
    fetch(port, "/health")  # by its answer, the last request has been counted
    result = stop(shop, process)

    assert (set(statuses), result.report["units"]) == ({200}, len(statuses))
    assert "unhooked" not in result.stderr


@pytest.mark.parametrize(
    ("worker", "app"), [("gthread", "wsgi"), ("gevent", "wsgi"), ("asgi", "asgi")]
)
def test_gunicorn_counts_http2_requests(shop, worker, app):
    shop.write("agent.py", PLAIN)
    flags = ["--http-protocols=h2,h1", "--http2-cleartext=both", f"--worker-class={worker}"]
    process, port = start(shop, [*GUNICORN, *flags, f"agent:{app}"])

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", http1=False, http2=True) as client:
        replies = [client.get(path) for path in ["/a", "/b?c", "/health?d"] * 3]
    result = stop(shop, process)

    assert {(each.http_version, each.text) for each in replies} == {("HTTP/2", "ok")}
    assert result.report["units"] == 6


CELERY = """
    import os
    from celery import Celery
    os.makedirs("queue", exist_ok=True)
    folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
    app = Celery(broker="filesystem://", broker_transport_options={**folders, "polling_interval": 0.02})
    app.conf.worker_prefetch_multiplier = 0
    summaries = []

    @app.task(name="tidy")
    def tidy():
        pass

    @app.task(name="summarise")
    def summarise():
        import time
        tidy.apply()
        summaries.append(bytes(30_000))
        time.sleep(0.04)
"""


def test_celery_tasks_in_a_prefork_pool(shop):
    shop.write("agent.py", CELERY)
    send = "import agent\nfor _ in range(900): agent.summarise.delay()"
    subprocess.run([sys.executable, "-c", send], cwd=shop.folder, check=True)
    command = [
        "celery",
        "--app=agent",
        "worker",
        "--concurrency=2",
        "--without-mingle",
        "--without-gossip",
    ]
    process = shop.start(
        "run", "--out", "recording", "--json", "report.json", "--", *command, env=PATH
    )

    wait_for_workers(shop, 2, 12)
    process.terminate()

    result = shop.finish(process)
    assert (result.first["holder"], result.report["unit_name"]) == ("agent.summaries", "task")
    assert result.first["bytes_per_unit"] == pytest.approx(30_000, rel=0.05)
    assert result.first["processes"] == 2
