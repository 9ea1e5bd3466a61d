"""A LangChain chat model that keeps nothing, and an agent that looks each question up."""

import uuid
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool


@tool
def look_up(topic: str) -> str:
    """Find a topic in the manual."""
    return f"{topic} is explained. " * 50


class FakeChat(BaseChatModel):
    """Calls look_up `width` at a time, `rounds` times. Its answer names the question before."""

    rounds: int = 1
    width: int = 1
    seen: Any = None
    _llm_type = property(lambda self: "fake")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if self.seen:
            self.seen(messages)
        questions = [each.text for each in messages if each.type == "human"]
        asked = (
            [] if messages[-1].type == "human" else [each for each in messages if each.type == "ai"]
        )
        round = asked[-1].response_metadata["round"] + 1 if asked else 0
        if round < self.rounds:
            calls = [
                {"name": "look_up", "args": {"topic": questions[-1]}, "id": uuid.uuid4().hex}
                for _ in range(self.width)
            ]
            message = AIMessage("", tool_calls=calls, response_metadata={"round": round})
        else:
            message = AIMessage(f"{messages[-1].text[:30]} after {questions[-2:-1]}")
        return ChatResult(generations=[ChatGeneration(message=message)])


def agent(model=None, tools=(look_up,), **options):
    return create_agent(model or FakeChat(), tools, **options)
