"""A StanchSession under the SDK's own wrappers, beside the SDK's SQLiteSession."""

import asyncio
from types import SimpleNamespace

import agents
import pytest
from agents import Agent, Runner, SQLiteSession, function_tool
from agents.extensions.memory.encrypt_session import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession
from cryptography.fernet import InvalidToken

from stanch.integrations import openai_agents
from stanch.integrations.openai_agents import StanchSession
from support.fake_models import for_openai_agents

pytestmark = pytest.mark.slow

SUMMARY = {"type": "compaction", "id": "c1", "encrypted_content": "summary"}


@function_tool
def look_up(topic: str) -> str:
    return f"All about {topic}"


def chat(session, turns):
    """Return what the model was last sent."""
    agents.set_trace_processors([])
    seen = []
    agent = Agent("helper", model=for_openai_agents(seen.append), tools=[look_up])
    for turn in turns:
        asyncio.run(Runner.run(agent, f"q{turn}", session=session))
    return seen[-1]


def questions(items):
    return [each["content"] for each in items if each.get("role") == "user"]


def compact(session, output, meanwhile=lambda: None):
    """Return the items that the SDK sent to be summarised."""
    given = []

    async def summarise(**request):
        given.extend(request["input"])
        meanwhile()
        return SimpleNamespace(output=output, usage=None)

    client = SimpleNamespace(responses=SimpleNamespace(compact=summarise))
    wrapper = OpenAIResponsesCompactionSession("a", session, client=client, compaction_mode="input")
    asyncio.run(wrapper.run_compaction({"force": True}))
    return given


def test_encrypted_items_are_not_cut_by_guess(store, caplog):
    openai_agents._warn_of_no_window.cache_clear()
    theirs = SQLiteSession("a")
    sent = [
        chat(EncryptedSession("a", inner, "k" * 32, ttl=3600), range(4))
        for inner in (StanchSession("a", store, turns=2), theirs)
    ]
    theirs.close()

    assert [each.get("type") for each in sent[0]] == [each.get("type") for each in sent[1]]
    assert questions(sent[0]) == ["q0", "q1", "q2", "q3"]
    assert caplog.text.count("cannot read its items") == 1


def test_pop_with_the_wrong_key_deletes_nothing(store):
    session = StanchSession("a", store)
    chat(EncryptedSession("a", session, "k" * 32), range(2))

    with pytest.raises(InvalidToken):
        asyncio.run(EncryptedSession("a", session, "wrong" * 8).pop_item())

    assert len(session.history) == 8


def test_limit_under_a_wrapper_leaves_no_result_without_its_call(store):
    session = StanchSession("a", store, session_settings={"limit": 2})
    wrapper = OpenAIResponsesCompactionSession(
        "a", session, client=object(), should_trigger_compaction=lambda _: False
    )

    kinds = [each.get("type") for each in chat(wrapper, range(2))]

    assert kinds.count("function_call") == kinds.count("function_call_output") == 1


def test_compaction_summarises_every_turn_and_keeps_the_transcript(store):
    session = StanchSession("a", store, turns=2)
    chat(session, range(5))
    transcript = list(session.history)

    assert compact(session, [SUMMARY]) == transcript
    assert asyncio.run(session.get_items()) == asyncio.run(session.get_items(99)) == [SUMMARY]
    assert list(session.history) == [*transcript, SUMMARY]

    sent = chat(session, range(5, 10))
    assert (sent[0], questions(sent)) == (SUMMARY, ["q7", "q8", "q9"])
    again = compact(session, [SUMMARY | {"id": "c2"}])
    assert (again[0], questions(again)) == (SUMMARY, [f"q{turn}" for turn in range(5, 10)])
    assert questions(session.history) == [f"q{turn}" for turn in range(10)]


def test_compaction_is_left_out_if_another_request_adds_an_item_meanwhile(store):
    session = StanchSession("a", store)
    chat(session, range(2))

    compact(
        session, [SUMMARY], lambda: store.history("a").append({"role": "user", "content": "q2"})
    )

    assert questions(asyncio.run(session.get_items())) == ["q0", "q1", "q2"]


def test_summary_stays_in_the_window_between_developer_messages(store):
    session = StanchSession("a", store, turns=1)
    first, later = ({"role": "developer", "content": text} for text in ("first", "later"))
    chat(session, [0])
    compact(session, [first, {"role": "user", "content": "q0"}, SUMMARY])
    session.history.append(later)
    chat(session, [1, 2])

    assert asyncio.run(session.get_items())[:3] == [first, SUMMARY, later]


@pytest.mark.parametrize("output", [[], [SUMMARY]], ids=len)
def test_what_a_compaction_replaced_does_not_come_back(store, output):
    session = StanchSession("a", store)
    chat(session, range(2))
    compact(session, output)

    assert [asyncio.run(session.pop_item()) for _ in range(2)] == [*output, None, None][:2]
    assert asyncio.run(session.get_items()) == []
    assert questions(chat(session, [2])) == ["q2"]
    assert questions(session.history) == ["q0", "q1", "q2"]
