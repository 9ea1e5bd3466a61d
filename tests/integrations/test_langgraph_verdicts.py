"""`stanch check` on the usual in-memory set-ups, and on the same programs with one line changed."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

AGENT = """
    import itertools
    import stanch
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from stanch.integrations.langchain import StanchCallbackHandler, StanchMiddleware
    from stanch.integrations.langgraph import StanchSaver
    from support.fake_chat import FakeChat, agent

    def graph(checkpointer):
        model = FakeChat(rounds=0)
        builder = StateGraph(MessagesState)
        builder.add_node("reply", lambda state: dict(messages=[model.invoke(state["messages"])]))
        return builder.add_edge(START, "reply").compile(checkpointer=checkpointer)

    store = stanch.open_store("agent.db")
    turns, messages = itertools.count(), []
    bot = {bot}

    def step():
        global messages
        turn = next(turns)
        question = f"Question {{turn}}. " * 100
        config = dict(configurable=dict(thread_id=turn // {turns_per_thread}))
        result = bot.invoke(dict(messages=[*messages, question]), config)
        if {carries_messages}:
            messages = result["messages"]
        with open("answers.txt", "a") as answers:
            print(result["messages"][-1].text, file=answers)
"""

# The line, its two forms, the holder, the turns of a thread, and whether the caller keeps messages.
CASES = {
    "many threads": (
        "graph({})",
        "InMemorySaver()",
        "StanchSaver(store)",
        "checkpointer",
        3,
        False,
    ),
    "one thread": (
        "graph({})",
        "InMemorySaver()",
        "StanchSaver(store)",
        "checkpointer",
        999,
        False,
    ),
    "middleware": (
        "agent(FakeChat(rounds=0), middleware=[{}])",
        "",
        "StanchMiddleware(store, turns=3)",
        "agent.messages",
        999,
        True,
    ),
    "callbacks": (
        "graph(None).with_config(callbacks=[{}])",
        "RunCollectorCallbackHandler()",
        "StanchCallbackHandler(store)",
        "traced_runs",
        1,
        False,
    ),
}


@pytest.mark.parametrize(
    "case",
    [
        each if each == "many threads" else pytest.param(each, marks=pytest.mark.soak)
        for each in CASES
    ],
)
def test_one_line_ends_the_leak_and_changes_no_answer(shop, case):
    line, usual, fixed, holder, turns_per_thread, carries_messages = CASES[case]
    units = 150 if case == "one thread" else 60  # enough for the cache to start filling

    def check(part):
        source = AGENT.format(
            bot=line.format(part),
            turns_per_thread=turns_per_thread,
            carries_messages=carries_messages,
        )
        result = shop.check(source, units=units, env={"PYTHONPATH": str(Path(__file__).parents[1])})
        answers = (shop.folder / "answers.txt").read_text().splitlines()
        (shop.folder / "answers.txt").unlink()
        return result, answers

    (before, expected), (after, answers) = check(usual), check(fixed)

    assert before.verdict == "leak", before.stdout + before.stderr
    assert holder in before.first["holder"]
    assert after.verdict in ("steady", "bounded"), after.stdout + after.stderr
    assert len(set(answers)) == units
    assert answers == expected
