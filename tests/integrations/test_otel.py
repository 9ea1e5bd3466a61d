"""Memory on spans and process metrics, with the real SDK and its OTLP exporter."""

import asyncio
import gc
import http.server
import inspect
import json
import os
import socket
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import psutil
import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stanch.integrations.otel import MemorySpanProcessor, memory_span, register_process_metrics
from support.recipes import read_recipes

pytestmark = pytest.mark.slow

KB = 40_000  # too large for malloc to serve from memory that it already has
MANUAL = (Path(__file__).parents[2] / "docs" / "opentelemetry.md").read_text()
[EXAMPLE] = read_recipes("opentelemetry.md")


class Tracing:
    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("test")
        self.kept = []

    def span(self, *name, **options):
        return memory_span(*name, tracer=self.tracer, **options)

    def keep(self):
        self.kept.append(b"x" * (KB << 10))

    @property
    def finished(self):
        return {span.name: span for span in self.exporter.get_finished_spans()}

    @property
    def parents(self):
        names = {span.context.span_id: name for name, span in self.finished.items()}
        return {name: it.parent and names[it.parent.span_id] for name, it in self.finished.items()}


@pytest.fixture
def tracing(caplog):
    gc.collect()
    yield Tracing()
    assert [record.getMessage() for record in caplog.get_records("call")] == []


def assert_grew(span):
    start, end, diff = (span.attributes[f"mem.rss.{name}_kb"] for name in ("start", "end", "diff"))
    assert diff == end - start == pytest.approx(KB, rel=0.1)


def as_function(span, body):
    span(body)()


def as_block(span, body):
    with span:
        body()


def as_async_block(span, body):
    async def main():
        async with span:
            body()

    asyncio.run(main())


def as_coroutine(span, body):
    @span
    async def main():
        await asyncio.sleep(0)
        body()

    assert inspect.iscoroutinefunction(main)
    asyncio.run(main())


def as_async_callable(span, body):
    class Tool:
        async def __call__(self):
            body()

    asyncio.run(span(Tool())())


def as_generator(span, body):
    @span
    def items():
        yield
        body()

    assert inspect.isgeneratorfunction(items)
    list(items())


def as_async_generator(span, body):
    @span
    async def items():
        yield
        body()

    async def main():
        return [item async for item in items()]

    assert inspect.isasyncgenfunction(items)
    asyncio.run(main())


WAYS = [value for name, value in list(globals().items()) if name.startswith("as_")]


@pytest.mark.parametrize("way", WAYS)
def test_span_shows_what_its_body_keeps_and_is_its_parent(tracing, way):
    def body():
        tracing.tracer.start_span("inner").end()
        tracing.keep()

    way(tracing.span("work", attributes={"tenant": "a"}), body)

    span = tracing.finished["work"]
    assert_grew(span)
    assert span.attributes["mem.rss.end_kb"] == pytest.approx(
        psutil.Process().memory_info().rss / 1024, rel=0.05
    )
    assert (span.attributes["tenant"], span.status.is_ok) == ("a", True)
    assert tracing.parents == {"work": None, "inner": "work"}
    assert not trace.get_current_span().get_span_context().is_valid


@pytest.mark.parametrize("way", WAYS)
def test_error_is_measured_and_marked_but_not_quoted(tracing, way):
    def body():
        tracing.keep()
        raise LookupError("a secret prompt")

    with pytest.raises(LookupError, match="secret"):
        way(tracing.span("work"), body)

    span = tracing.finished["work"]
    assert_grew(span)
    assert (span.attributes["error.type"], span.status.is_ok) == ("LookupError", False)
    assert "secret" not in span.to_json()


def test_error_type_has_the_module_of_a_class_that_is_not_built_in(tracing):
    with pytest.raises(json.JSONDecodeError), tracing.span("work"):
        json.loads("")

    assert tracing.finished["work"].attributes["error.type"] == "json.decoder.JSONDecodeError"


def test_function_keeps_its_name_signature_and_result(tracing):
    @tracing.span()
    def add(a, b=2):
        """Adds."""
        return a + b

    assert (add(1, b=5), add.__doc__, str(inspect.signature(add))) == (6, "Adds.", "(a, b=2)")
    assert list(tracing.finished) == [add.__qualname__]


def test_generator_is_transparent_and_does_not_adopt_its_consumers_spans(tracing):
    @tracing.span("stream")
    def stream():
        with tracing.tracer.start_as_current_span("chunk"):
            try:
                yield (yield 1)
            except KeyError:
                tracing.tracer.start_span("recover").end()
                yield "caught"
        return "done"

    items = stream()
    assert (next(items), items.send("sent")) == (1, "sent")
    tracing.tracer.start_span("consumer").end()
    assert items.throw(KeyError()) == "caught"
    with pytest.raises(StopIteration, match="done"):
        next(items)

    assert tracing.parents == {
        "consumer": None,
        "stream": None,
        "chunk": "stream",
        "recover": "chunk",
    }


def test_async_generator_is_transparent_across_tasks(tracing):
    @tracing.span("stream")
    async def stream():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        finally:
            tracing.tracer.start_span("tidy").end()

    async def main():
        items = stream()
        assert await asyncio.ensure_future(anext(items)) == 1
        tracing.tracer.start_span("consumer").end()
        assert (await items.asend("sent"), await items.athrow(KeyError())) == ("sent", "caught")
        await items.aclose()

    asyncio.run(main())

    assert tracing.parents == {"consumer": None, "stream": None, "tidy": "stream"}
    assert tracing.finished["stream"].status.is_ok


def test_abandoned_generators_and_cancelled_tasks_end_their_spans_without_error(tracing):
    @tracing.span("plain")
    def plain():
        yield

    @tracing.span("async")
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)

    async def main():
        tracing.kept.append(stream())
        await anext(tracing.kept[0])
        tracing.kept.append(asyncio.create_task(tracing.span("task")(asyncio.sleep)(3600)))
        await asyncio.sleep(0)

    next(plain())
    asyncio.run(main())

    assert {name: span.status.is_ok for name, span in tracing.finished.items()} == dict.fromkeys(
        ["plain", "async", "task"], True
    )
    assert all("mem.rss.diff_kb" in span.attributes for span in tracing.finished.values())


def test_one_object_serves_overlapping_tasks(tracing):
    shared = tracing.span("request")

    async def request(turns):
        async with shared as span:
            for _ in range(turns):
                await asyncio.sleep(0)
            assert span.is_recording()
        assert not span.is_recording()

    async def main():
        await asyncio.gather(request(1), request(5), request(3))

    asyncio.run(main())

    assert len(tracing.exporter.get_finished_spans()) == 3


@pytest.mark.parametrize("mistake", [lambda: memory_span(5), lambda: memory_span("a")(dict)])
def test_misuse_is_refused_at_once(mistake):
    with pytest.raises(TypeError, match="memory_span"):
        mistake()


def test_processor_measures_other_libraries_spans_and_keeps_none_alive(tracing):
    tracing.provider.add_span_processor(MemorySpanProcessor())  # after the exporter's

    gc.disable()
    try:
        with tracing.tracer.start_as_current_span("theirs") as span:
            tracing.keep()
        span = weakref.ref(span)
        assert span() is None
    finally:
        gc.enable()
    tracing.tracer.start_span("timed", start_time=1).end(end_time=7)

    assert_grew(tracing.finished["theirs"])
    assert tracing.finished["timed"].end_time == 7


def test_processor_does_not_stop_a_flush():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(MemorySpanProcessor())
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    provider.get_tracer("test").start_span("work").end()

    assert provider.force_flush()

    assert len(exporter.get_finished_spans()) == 1
    provider.shutdown()


def test_metrics_follow_the_process():
    reader = InMemoryMetricReader()
    register_process_metrics(MeterProvider([reader], shutdown_on_exit=False))

    def read():
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points[0].value for metric in scope.metrics}

    gc.collect()
    before, stop = read(), threading.Event()
    thread = threading.Thread(target=stop.wait)
    with open(os.devnull), open(os.devnull):
        kept = b"x" * (KB << 10)
        thread.start()
        gains = {name: value - before[name] for name, value in read().items()}
    stop.set()

    assert gains.pop("process.memory.usage") == pytest.approx(len(kept), rel=0.1)
    assert gains.pop("process.memory.virtual") >= len(kept)
    assert gains == {"process.thread.count": 1, "process.unix.file_descriptor.count": 2}


def run_example(port, more=""):
    environment = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
    environment.update(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}", NO_PROXY="127.0.0.1")
    return subprocess.Popen(
        [sys.executable, "-c", EXAMPLE + more],
        env={**environment, "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.fixture
def receiver():
    received = {
        "/v1/traces": ExportTraceServiceRequest(),
        "/v1/metrics": ExportMetricsServiceRequest(),
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received[self.path].MergeFromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_port, received
        server.shutdown()


def spans_in(received):
    return {
        span.name: {each.key: each.value.int_value for each in span.attributes}
        for resource in received["/v1/traces"].resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }


def test_the_manuals_example_arrives_over_otlp(receiver):
    port, received = receiver

    assert run_example(port).communicate(timeout=120) == ("", "")

    spans = spans_in(received)
    assert list(spans) == ["execute_tool search", "answer"]
    for span in spans.values():
        assert span["mem.rss.diff_kb"] == span["mem.rss.end_kb"] - span["mem.rss.start_kb"]
        assert span["mem.rss.diff_kb"] == pytest.approx(22_000_000 / 1024, rel=0.1)
    metrics = received["/v1/metrics"].resource_metrics[0].scope_metrics[0].metrics
    assert len(metrics) == 4
    for metric in metrics:
        assert f"| `{metric.name}` | `{metric.unit}`" in MANUAL
        assert metric.sum.data_points[0].as_int > 0
        assert not metric.sum.is_monotonic


def test_process_that_is_out_of_descriptors_goes_on_without_the_attributes(receiver):
    port, received = receiver
    more = (
        "import resource\n"
        "limits = resource.getrlimit(resource.RLIMIT_NOFILE)\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))\n"
        "memory_span('starved')(print)('served')\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, limits)\n"
    )

    assert run_example(port, more).communicate(timeout=120) == ("served\n", "")

    assert spans_in(received)["starved"] == {}


def test_agent_goes_on_while_an_export_hangs():
    """The export would wait for an hour. More spans follow than the SDK's queue holds."""
    more = (
        "import os\n"
        "work = memory_span('work')(abs)\n"
        "list(map(work, range(600)))\n"
        "input()\n"
        "print(sum(map(work, range(3000))), flush=True)\n"
        "os._exit(0)\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as collector:
        collector.settimeout(120)
        agent = run_example(collector.getsockname()[1], more)
        try:
            with collector.accept()[0]:
                stdout, _ = agent.communicate("\n", timeout=120)
        finally:
            agent.kill()

    assert stdout == f"{sum(range(3000))}\n"
