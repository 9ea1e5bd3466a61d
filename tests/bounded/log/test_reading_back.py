"""What is logged is what is read back."""

import math

import pytest

import stanch
from support.execution_logs import noise, numbers, outline


def test_a_loop_reads_back_whole_and_in_order(store):
    results = [noise(size, seed) for seed, size in enumerate([10, 10_000, 300_000, 0] * 12)]
    with store.execution("review") as run:
        outputs = run.list("outputs")
        for number, result in enumerate(results):
            with run.span("agent", input={"task": number}) as span:
                span.tool_call("read_file", arguments={"path": str(number)}, result=result)
                span.output = number * 2
            outputs.append({"answer": number})

    past = store.load_execution(run.id)

    calls, spans = list(past.tool_calls()), list(past.spans())
    assert [call.result for call in calls] == results
    assert [call.preview for call in calls] == [result[:10_000] for result in results]
    assert [call.arguments["path"] for call in calls] == [str(n) for n in range(48)]
    assert [call.span_id for call in calls] == [span.id for span in spans]
    assert [(s.input, s.output) for s in spans] == [({"task": n}, n * 2) for n in range(48)]
    assert past.list("outputs") == [{"answer": n} for n in range(48)]
    assert (past.name, past.status, past.error) == ("review", "completed", None)
    assert (past.span_count, past.tool_call_count) == (48, 48)


def test_errors_are_logged_and_still_raised(store):
    def work(run):
        with run, run.span("agent") as span:
            span.tool_call("fetch", error=TimeoutError("slow"))
            raise KeyError("nul\0\ud800")

    with pytest.raises(KeyError):
        work(run := store.execution("run"))

    past = store.load_execution(run.id)
    [span], [call] = past.spans(), past.tool_calls()
    assert (past.status, span.status) == ("failed", "failed")
    assert past.error == span.error == f"KeyError: {KeyError('nul' + chr(0) + chr(0xD800))}"
    assert call.error == "TimeoutError: slow"


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyboardInterrupt(), "interrupted"), (SystemExit(0), "completed"), (SystemExit(3), "failed")],
)
def test_the_status_follows_how_the_run_ended(store, error, status):
    with pytest.raises(type(error)), store.execution("run") as run:
        raise error

    assert store.load_execution(run.id).status == status


def test_any_text_can_name_things(store):
    name = "'; DROP TABLE x; ?%s {} \0\ud800é"
    with store.execution(name) as run, run.span(name, kind=name) as span:
        span.tool_call(name, result=[math.inf, name], error=name)
        run.list(name).append(1)
        run.list("").append(2)

    [past] = store.executions(name)
    [span], [call] = past.spans(), past.tool_calls()
    assert {past.name, span.name, span.kind, call.name, call.error, call.result[1]} == {name}
    assert {each: list(past.list(each)) for each in past.list_names()} == {name: [1], "": [2]}


def test_values_are_stored_as_they_were_when_passed_in(store):
    value = {"items": [1]}
    with store.execution("run") as run, run.span("agent", input=value) as span:
        value["items"].append(2)
        span.tool_call("tool", result=value)
        value["items"].append(3)
        span.output = value
        value.clear()

    past = store.load_execution(run.id)
    [span], [call] = past.spans(), past.tool_calls()
    assert [each["items"] for each in (span.input, call.result, span.output)] == [
        [1],
        [1, 2],
        [1, 2, 3],
    ]


def test_an_unsupported_value_spoils_nothing_else(store):
    with store.execution("run") as run, run.span("agent") as span:
        span.tool_call("before")
        span.output = "kept"
        with pytest.raises(stanch.UnsupportedValue, match=r"result\['rows'\]\[1\]"):
            span.tool_call("bad", result={"rows": [1, object()]})
        with pytest.raises(stanch.UnsupportedValue, match="output"):
            span.output = object()
        with pytest.raises(stanch.UnsupportedValue, match="input"):
            run.span("bad", input=object())
        span.tool_call("after")

    past = store.load_execution(run.id)
    assert outline(past) == [(0, "agent"), (1, "before"), (1, "after")]
    assert next(past.spans()).output == "kept"


def test_an_argument_that_the_tables_would_refuse_is_refused_at_the_call(store):
    with pytest.raises(TypeError, match="preview_chars"):
        store.execution("review", preview_chars=None)
    with store.execution("review") as run:
        for kind in (0, []):
            with pytest.raises(TypeError, match="must be a string"):
                run.start_span("agent", kind=kind)
        run.tool_call("step", 1)

    assert numbers(store, run.id) == [1]


def test_a_large_value_is_stored_once_across_executions(store):
    document, empty = {"text": noise(600_000)}, store._database.size_bytes()
    for _ in range(3):
        with store.execution("run", preview_chars=20) as run:
            for _ in range(10):
                with run.span("agent", input=document) as span:
                    span.tool_call("read", result=document)
                run.list("documents").append(document)
    store.prune()

    past = store.load_execution(run.id)
    call = next(past.tool_calls())
    assert store._database.size_bytes() - empty < 1_000_000
    assert call.result == past.list("documents")[9] == document
    assert call.preview == '{"text": "' + document["text"][:10]


def test_the_log_can_be_read_while_it_is_written(store, store_url):
    with stanch.open_store(store_url) as other, store.execution("run") as run:
        with run.span("agent") as span:
            span.tool_call("one")
            run.flush()
            past = other.load_execution(run.id)
            calls = past.tool_calls()
            assert (past.status, next(calls).name) == ("running", "one")
            assert [(each.status, each.output) for each in past.spans()] == [("running", None)]
            span.tool_call("two")
        run.flush()

        assert [call.name for call in calls] == ["two"]
        assert [each.status for each in past.spans()] == ["completed"]


def test_executions_that_begin_together_are_listed_newest_first(store):
    runs = [store.execution(str(number)) for number in range(8)]
    for run in runs:
        run.end()

    assert [past.name for past in store.executions()] == list("76543210")


def file(id, **more):
    return {"id": id, "name": f"{id}.txt", "key": f"uploads/{id}", **more}


def test_files_are_found_once_each_despite_cycles_and_depth(store):
    cycle = {"file": file("in cycle", size=1)}
    cycle["again"] = [cycle]
    deep = file("deep", url="/deep")
    for _ in range(5000):
        deep = {"below": [deep]}
    with store.execution("run") as run:
        with run.span("agent", input=file("an input", size=1)) as span:
            span.tool_call("tool", arguments=file("an argument", size=1), result=cycle)
            span.tool_call("tool", result={"attachments": [file("listed")], "x": file("no size")})
            span.output = [deep, cycle, {"files": [{"id": "no name"}, "text"]}]
        run.list("outputs").extend([file("item", size=0.5), file("listed", size=2)])

    found = list(store.load_execution(run.id).files())

    assert [each["id"] for each in found] == ["in cycle", "listed", "deep", "item"]
    assert found[0] == file("in cycle", size=1)
