import asyncio

import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturn,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as EchoingModel

from stanch.integrations.pydantic_ai import StanchHistory
from support.fake_models import for_pydantic_ai
from support.recipes import run_recipes

pytestmark = pytest.mark.slow


def look_up(topic: str) -> str:
    return f"All about {topic}"


def parts(messages, kind=None):
    every = [part for message in messages for part in message.parts]
    return [part for part in every if kind in (None, part.part_kind)]


def talk(agent, turns, through_json=False):
    messages, answers = [], []
    for turn in range(turns):
        result = asyncio.run(agent.run(f"q{turn}", message_history=messages))
        messages = result.all_messages()
        if through_json:
            messages = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
        answers.append(result.output)
        assert parts(result.new_messages(), "user-prompt")[0].content == f"q{turn}"
    return result, answers


@pytest.mark.parametrize("through_json", [False, True])
@pytest.mark.parametrize("output_type", [str, list[str]])
def test_history_stays_short_and_the_transcript_whole(store, output_type, through_json):
    history, seen = StanchHistory(store, turns=2), []
    options = {"tools": [look_up], "system_prompt": "Be brief.", "output_type": output_type}
    usual, usual_answers = talk(Agent(for_pydantic_ai(), **options), 6)

    bounded = Agent(for_pydantic_ai(seen.append), capabilities=[history], **options)
    result, answers = talk(bounded, 6, through_json)

    assert answers == usual_answers
    assert [each.content for each in parts(result.all_messages(), "user-prompt")] == ["q4", "q5"]
    for messages in seen:
        assert [each.content for each in parts(messages, "system-prompt")] == ["Be brief."]
        calls, returns = (parts(messages, kind) for kind in ("tool-call", "tool-return"))
        assert [each.tool_call_id for each in calls] == [each.tool_call_id for each in returns]
    stored, whole = (
        [(each.part_kind, getattr(each, "content", None)) for each in parts(messages)]
        for messages in (history.transcript(result.conversation_id), usual.all_messages())
    )
    assert stored == whole


def test_long_run_is_trimmed_within_its_turn(store):
    history, sizes = StanchHistory(store, tokens=5, count_tokens=lambda message: 1), []

    def respond(messages, info):
        sizes.append(len(messages))
        assert messages[0].parts[0].content == "q"
        return ModelResponse([ToolCallPart("draw") if len(sizes) < 11 else TextPart("Done.")])

    def draw():
        return ToolReturn("Drawn.", content=[BinaryContent(b"\xff", media_type="image/png")])

    agent = Agent(FunctionModel(respond), tools=[draw], capabilities=[history])
    result = asyncio.run(agent.run("q"))

    assert (len(sizes), max(sizes)) == (11, 5)
    transcript = list(history.transcript(result.conversation_id))
    assert [each.kind for each in transcript] == ["request", "response"] * 11


def test_streamed_run_is_stored(store):
    history = StanchHistory(store, turns=1)

    async def main():
        async with Agent(EchoingModel(), capabilities=[history]).run_stream(
            "q", conversation_id="c"
        ) as run:
            await run.get_output()

    asyncio.run(main())
    assert [each.kind for each in history.transcript("c")] == ["request", "response"]


def test_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipes("integrations.md", "Pydantic AI", model=for_pydantic_ai(), tools=[look_up])
    names["store"].close()

    assert names["result"].output == "All about Three? after ['Two?']"


def test_a_lone_surrogate_is_stored_and_does_not_fail_the_run(store):
    history = StanchHistory(store)
    agent = Agent(EchoingModel(), capabilities=[history])
    prompt = ["caf\udce9.txt", BinaryContent(b"\xff\x00", media_type="image/png")]

    result = asyncio.run(agent.run(prompt))

    [stored] = parts(history.transcript(result.conversation_id), "user-prompt")
    assert (stored.content[0], stored.content[1].data) == ("caf\udce9.txt", b"\xff\x00")
