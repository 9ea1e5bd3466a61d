"""Well-known holders in the real libraries get their own advice."""

import pytest

from support.seeds import assert_same_on_ten_seeds

pytestmark = pytest.mark.slow

LANGGRAPH = """
    import uuid
    from langchain_core.language_models import FakeListChatModel
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    model = FakeListChatModel(responses=["An answer. " * 100])
    builder = StateGraph(MessagesState)
    builder.add_node("reply", lambda state: dict(messages=[model.invoke(state["messages"])]))
    builder.add_edge(START, "reply")
    graph = builder.compile(checkpointer=InMemorySaver())

    def step():
        thread = uuid.uuid4().hex
        graph.invoke(dict(messages=["A question"]), dict(configurable=dict(thread_id=thread)))
        if {fixed}:
            graph.checkpointer.delete_thread(thread)
"""


def test_in_memory_saver_is_one_finding_whose_advice_works(shop):
    result = shop.check(LANGGRAPH.format(fixed=False), units=120)

    [finding] = result.report["findings"]
    holders = {finding["holder"], *finding["also_held_by"]}
    assert holders == {
        f"agent.graph.checkpointer.{name}" for name in ("blobs", "writes", "storage")
    }
    assert finding["library"] == "langgraph"
    assert finding["site"]["file"] == "agent.py"
    assert "delete_thread" in finding["advice"]
    assert shop.check(LANGGRAPH.format(fixed=True), units=120).verdict == "steady"


@pytest.mark.soak
def test_in_memory_saver_gets_one_diagnosis_on_ten_seeds(shop):
    assert_same_on_ten_seeds(shop, LANGGRAPH.format(fixed=False), LANGGRAPH.format(fixed=True))


KNOWN = {
    "del history.messages": """
        from langchain_core.chat_history import InMemoryChatMessageHistory
        history = InMemoryChatMessageHistory()
        def step():
            history.add_user_message("hello")
    """,
    "never an id": """
        import uuid
        from prometheus_client import Counter
        calls = Counter("calls", "Calls", ["user"])
        def step():
            calls.labels(uuid.uuid4().hex).inc()
    """,
    "removeHandler": """
        import logging
        def step():
            logging.getLogger("agent").addHandler(logging.StreamHandler())
    """,
    "removeFilter": """
        import logging
        def step():
            logging.getLogger("agent").addFilter(logging.Filter("x" * 500 + str(step)))
    """,
    "LoggerAdapter": """
        import logging, uuid
        def step():
            logging.getLogger(uuid.uuid4().hex)
    """,
    "Create one at start-up": """
        import httpx
        clients = []
        def step():
            clients.append(httpx.Client(verify=False))
    """,
    "Unregister": """
        listeners = []
        class Request:
            def on_stop(self):
                pass
        def step():
            request = Request()
            request.body = bytes(1000)
            listeners.append(request.on_stop)
    """,
    "finally": """
        import itertools
        pending, turns = {}, itertools.count()
        def step():
            pending[turn := next(turns)] = bytes(9000)
            if turn % 5:
                del pending[turn]
    """,
    "cached_property": """
        import functools
        class Agent:
            @functools.cache
            def plan(self):
                return bytes(1000)
        def step():
            Agent().plan()
    """,
}


@pytest.mark.parametrize("advice", KNOWN)
def test_known_holder_gets_its_advice(shop, advice):
    assert advice in shop.check(KNOWN[advice], units=120).first["advice"]
