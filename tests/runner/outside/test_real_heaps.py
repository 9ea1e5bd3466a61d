"""On real libraries, a read from outside agrees with the probe's, and does no harm to a busy server."""

import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import closing

import pytest

from stanch._analysis.explain.largest import largest_holders
from stanch._analysis.series.path_names import PathNamer
from stanch._model.checkpoint import Checkpoint
from stanch._recording.folders import describe
from stanch._runner.check.recorder import Recorder
from stanch._runner.check.target import parse_target
from stanch._runner.check.target_process import TargetProcess
from stanch._runner.outside.process_source import ProcessSource
from stanch._runner.outside.reader import HeapReader
from support.outside import (
    names_by_row,
    read,
    require_the_right_to_trace,
    retention_of,
    running,
)
from support.serving import free_port, traffic, wait_until_serving

pytestmark = pytest.mark.slow

QUIET_APP = """
    import ctypes, gc, os, re, sys, tempfile
    # The probe would add estimates from its samples, which are no part of the walk.
    sample = getattr(sys.modules.get("_stanch._native._core"), "sample", lambda rate: None)
    sample(0)
    from fastapi import FastAPI
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from pydantic import BaseModel

    class Order(BaseModel):
        number: int
        lines: list[str]

    builder = StateGraph(MessagesState)
    builder.add_node("answer", lambda state: {"messages": [AIMessage("Yes. " * 2000)]})
    graph = builder.add_edge(START, "answer").compile(checkpointer=InMemorySaver())
    for turn in range(100):
        graph.invoke({"messages": ["Why?"]}, {"configurable": {"thread_id": str(turn % 10)}})

    orders = [Order(number=n, lines=[f"line {n} {i}" for i in range(5)]) for n in range(10_000)]
    recent = {each.number: each for each in orders[-2000:]}
    transcripts = {n: [HumanMessage(f"{n} " * 50) for _ in range(10)] for n in range(600)}
    replies = [Order.model_validate_json(each.model_dump_json()).model_dump() for each in orders]
    uploads = [os.urandom(50_000) for _ in range(80)]

    api = FastAPI()
    for number in range(50):
        api.post(f"/orders/{number}")(lambda order: order).__annotations__["order"] = Order
    gc.collect()
    sample(800)

    def step():
        pass

    class MallocCounts(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    def bytes_in_use():
        "What pymalloc and malloc say that they have handed out."
        gc.collect()
        with tempfile.TemporaryFile() as file:
            stderr = os.dup(2)
            os.dup2(file.fileno(), 2), sys._debugmallocstats(), os.dup2(stderr, 2), file.seek(0)
            small = re.search(rb"in allocated blocks *= *(\\S+)", file.read())[1].replace(b",", b"")
        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = MallocCounts
        counts = mallinfo().counts
        return int(small) + counts[4] + counts[7]
"""


def test_the_read_from_outside_agrees_with_the_probes(tmp_path, record_property):
    require_the_right_to_trace()
    (tmp_path / "app.py").write_text(textwrap.dedent(QUIET_APP))
    with Recorder(describe("check", "app.py", None), tmp_path / "recording") as recorder:
        target = parse_target(f"{tmp_path}/app.py:step")
        worker = TargetProcess(target, sys.executable, recorder, 600, False)
        try:
            worker.wait_until_imported()
            assert recorder.capture(worker.pid, worker.wait_for_capture)
            outside = read(worker.pid, tmp_path)
        finally:
            worker.close(gently=False)
    inside = Checkpoint((tmp_path / "recording/00000001.checkpoint").read_bytes())

    # A small path is merged into its parent unless it owns native memory, which the probe only samples.
    common = {*names_by_row(outside).values()} & {*names_by_row(inside).values()}

    def bytes_by_path(checkpoint):
        sizes, names = Counter(), names_by_row(checkpoint)
        for row in names:
            size = checkpoint.node(row).own_bytes
            while names[row] not in common:
                row = checkpoint.node(row).parent
            sizes[names[row]] += size
        return sizes

    ours, probes = bytes_by_path(outside), bytes_by_path(inside)
    agreement = (ours & probes).total() / max(ours.total(), probes.total())
    record_property("agreement", agreement)
    assert (outside.torn_references, inside.vitals.faults) == (0, 0)
    assert agreement > 0.99
    assert len(common) > 0.9 * len({*names_by_row(inside).values()})
    top, probes_top = (
        {each.holder: each.retained_bytes for each in largest_holders(checkpoint, PathNamer("app"))}
        for checkpoint in (outside, inside)
    )
    # Two holders of nearly one size may change places at the end of the list.
    assert set(list(top)[:20]) <= set(probes_top)
    assert set(list(probes_top)[:20]) <= set(top)
    # The probe knows the strings that only C refers to by its samples, which are turned off here.
    for holder in (each for each in list(top)[:20] if "held from C" not in each):
        assert top[holder] == pytest.approx(probes_top[holder], rel=0.1), holder


def test_emptying_each_of_the_largest_holders_frees_its_retained_size(tmp_path):
    with running(tmp_path, QUIET_APP) as program:
        largest = largest_holders(read(program.pid, tmp_path), PathNamer("app"))
        top = [each for each in largest if not each.shared_by][:5]
        assert "app.graph.checkpointer.blobs" in [each.holder for each in top]

        for holder in top:
            before = int(program.do("print(bytes_in_use())"))
            program.do(f"{holder.holder.removeprefix('app.')}.clear()")
            freed = before - int(program.do("print(bytes_in_use())"))

            assert freed == pytest.approx(holder.retained_bytes, rel=0.05), holder


BUSY_SERVER = """
    import collections, functools, gc, json, sys, threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    index = [{"text": str(n) * 200, "links": [n]} for n in range(5000)]
    sessions, recent, lock = collections.OrderedDict(), collections.deque(maxlen=500), threading.Lock()

    @functools.lru_cache(maxsize=200)
    def render(number):
        return json.loads(json.dumps(index[number % 5000]))

    class Handler(BaseHTTPRequestHandler):
        count = 0
        def do_GET(self):
            with lock:
                number = Handler.count = Handler.count + 1
                sessions[f"hunter2-{number}"] = {"hunter2": [render(number) for _ in range(20)]}
                recent.append([f"hunter2-{number}", bytes(number % 300 * 1000)][0])
                if number % 300 == 0:
                    sessions.clear()
                    gc.collect()
            self.send_response(200)
            self.end_headers()
        def log_message(self, *arguments):
            pass

    def serve():
        kept = [str(n) * 200 for n in range(2000)]
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
    serve()
"""


@pytest.mark.parametrize("reads", [25, pytest.param(1000, marks=pytest.mark.soak)])
def test_a_busy_server_with_threads_fails_no_request_and_keeps_its_holders(tmp_path, reads):
    require_the_right_to_trace()
    port, path = free_port(), tmp_path / "1.checkpoint"
    command = [sys.executable, "-c", textwrap.dedent(BUSY_SERVER), str(port)]
    sizes = {"__main__.index": [], "__main__.serve.<locals>.kept": []}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            wait_until_serving(port, server)
            with (
                traffic(port, clients=4, pause=0.002) as statuses,
                closing(HeapReader(ProcessSource(server.pid))) as reader,
            ):
                for _ in range(reads):
                    reader.read(path)
                    data = path.read_bytes()
                    assert b"hunter2" not in data
                    for name, found in sizes.items():
                        found.append(retention_of(Checkpoint(data), name).reached_bytes)
        finally:
            server.kill()
        assert server.stderr.read() == ""

    assert set(statuses) == {200}
    assert len(statuses) > 5 * reads
    for found in sizes.values():
        assert min(found) > 0.98 * max(found)
