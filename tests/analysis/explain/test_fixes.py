"""Each kind of holder gets the advice that fits it."""

import pytest

from stanch._report.text import TextStyle, render_text
from support.recordings import ARRAY, DEQUE, EACH_UNIT, LRU_CACHE, PACKAGES, per_unit, recording

METHOD = "method Client.close"


@pytest.mark.parametrize(
    ("path", "type", "holds", "advice"),
    [
        ("agent.history", "list", "bytes", "collections.deque(maxlen=...)"),
        ("agent.sessions", "dict", "bytes", "Delete each entry when its work is done"),
        ("agent.embed", LRU_CACHE, "bytes", "Give it one, as in lru_cache(maxsize=1024)"),
        ("agent.schema", LRU_CACHE, "class Form", "Define each class once"),
        ("agent.connect", LRU_CACHE, "httpx:Client", "no size limit. A new client is created"),
        ("agent.models", "dict", "class Form", "A new class is made again and again"),
        ("agent.failures", "list", "traceback", "Keep str(error) instead"),
        ("agent.hooks", "list", METHOD, "compare with =="),
        ("agent.losses", "list", "tensor_with_graph torch:Tensor", "tensor.detach()"),
        ("agent.messages", "list", "langchain_core.messages.ai:AIMessage", "StanchMiddleware"),
        ("library.registry", "dict", "bytes", "This table belongs to library,"),
        ("frames: serve.<locals>.done", "list", "bytes", "lives as long as its function runs"),
        ("contextvars: trail", "list", "bytes", "Set a fresh value for each request"),
        ("loops: Loop._scheduled", "list", "asyncio:TimerHandle", "Timers pile up"),
        ("interpreter: atexit callbacks", "list", METHOD, "atexit.unregister()"),
    ],
)
def test_advice_fits_the_container_and_its_entries(path, type, holds, advice):
    assert advice in recording(units=400).holder(path, type, holds=holds).finding().advice


@pytest.mark.parametrize(
    ("owner", "step", "type", "advice"),
    [
        ("queue:Queue", ".queue", DEQUE, "give the queue a maxsize"),
        ("class Document", ".summary", LRU_CACHE, "keeps every `self`"),
        ("function chat", ".<locals>.history", "list", "mutable default argument"),
        ("weak_container weakref:WeakKeyDictionary", ".data", "dict", "keep their own keys alive"),
        ("meters:Counter", ".events", "list", "part of meters's Counter"),
        ("langgraph.checkpoint.memory:InMemorySaver", ".storage", "dict", "StanchSaver"),
    ],
)
def test_advice_fits_the_object_that_owns_the_container(owner, step, type, advice):
    run = recording(units=400).objects("agent.owner", owner).holder(f"agent.owner{step}", type)

    assert advice in run.finding().advice


@pytest.mark.parametrize(
    ("path", "type", "count", "holder", "advice"),
    [
        ("agent.transcript", "str", 1, "agent.transcript", "This one value only grows"),
        ("threads: serve", None, 1, "<thread running serve>", "Turn the recursion into a loop"),
        (
            "c: Reply",
            None,
            EACH_UNIT,
            "Reply objects that no variable reaches",
            "An extension has kept these",
        ),
        ("c: Error", "traceback", EACH_UNIT, "traceback objects that no", "may hide one edge"),
        (
            "frames: reply",
            None,
            EACH_UNIT,
            "unfinished calls of agent.reply",
            "as its function runs",
        ),
    ],
)
def test_advice_for_growth_that_is_in_no_container(path, type, count, holder, advice):
    each = per_unit(5000) if count == 1 else 5000

    finding = recording(units=400).objects(path, type, count=count, each=each).finding()

    assert finding.holder.startswith(holder)
    assert advice in finding.advice


def test_table_that_seldom_gains_an_entry_points_to_an_error_path():
    run = recording(units=400).holder("agent.pending", "dict", entries=per_unit(0.2))

    assert run.finding().advice.startswith("About one unit in 5 leaves an entry behind.")


def test_cache_whose_every_key_is_a_new_object_is_told_that_it_never_hits():
    run = recording(units=400).holder("agent.embed", LRU_CACHE)
    run.objects("agent.embed.keys()[*]", "tuple", count=EACH_UNIT)
    run.objects("agent.embed.keys()[*][*]", "Options", count=EACH_UNIT)

    assert run.finding().advice.startswith("Each key has its own Options.")


def test_entry_that_keeps_its_owner_through_a_bound_method():
    run = recording(units=400).holder("agent.tools", "dict", holds="Tool", each=100)
    run.objects("agent.tools[*].run", "method Agent.search", count=EACH_UNIT)
    run.objects("agent.tools[*].run.__self__", "Agent", count=EACH_UNIT, each=10_000)

    assert run.finding().advice.startswith(
        "Each Tool refers back to an Agent through .run.__self__"
    )


def test_views_are_told_to_be_copied():
    run = recording(units=400).holder("agent.rows", holds=ARRAY, each=1000)
    assert ".copy()" not in run.finding().advice

    run.objects("agent.rows[*].base", ARRAY, count=EACH_UNIT, each=100_000)
    assert ".copy()" not in run.finding().advice

    assert ".copy()" in run.tally("views", EACH_UNIT, "agent.rows[*]").finding().advice


def test_line_that_makes_the_callbacks_is_given_beside_a_heavier_site():
    run = recording(units=400).holder("agent.hooks", holds=METHOD, each=64, site="agent.py:4")
    run.objects("agent.hooks[*].__self__", "Client", count=EACH_UNIT, each=9000, site="agent.py:9")

    finding = run.finding()

    assert finding.site.line == 9
    assert finding.advice.endswith("They are made at agent.py:4.")


def test_advice_that_two_findings_share_is_printed_once():
    report = recording(units=400).holder("agent.first").holder("agent.second", each=5000).report()

    text = render_text(report, TextStyle())

    assert (text.count("SpillList"), text.count("The same as for finding 1.")) == (1, 1)
    assert report.findings[0].advice == report.findings[1].advice


def test_callbacks_that_a_library_registers_are_not_the_users_to_unregister():
    site = [f"{PACKAGES}/cloud/session.py:40", "agent.py:3"]

    advice = recording(units=400).holder("agent.hooks", holds=METHOD, site=site).finding().advice

    assert advice.startswith("cloud registers these callbacks")


def chain(head, link, type):
    """The walk names the first two links of a chain, and folds the rest into one path."""
    run = recording(units=400).objects(head, type).objects(head + link, type)
    return run.objects(head + 2 * link, type, count=EACH_UNIT, folded=EACH_UNIT, each=5000)


@pytest.mark.parametrize(
    ("head", "link", "type", "advice"),
    [
        ("contextvars: span", ".parent", "Span", "Reset the variable to its token"),
        ("agent.handler", ".<closure>.inner", "function wrapper", "Wrap the original each time"),
    ],
)
def test_advice_fits_the_chain(head, link, type, advice):
    assert advice in chain(head, link, type).finding().advice


def test_exception_that_is_raised_again_is_traced_to_its_raise():
    run = chain("agent.REFUSED.__traceback__", ".tb_next", "traceback")
    run.objects("agent.REFUSED", "exception Refusal")

    advice = (
        run.tally("raised", EACH_UNIT, "agent.REFUSED.__traceback__", "agent.py:5").finding().advice
    )

    assert advice.endswith("Raise a new Refusal each time. It is raised at agent.py:5.")
