"""One run of a smolagents agent takes many steps."""

import sys
import time

from smolagents import ChatMessage, LogLevel, Model, ToolCallingAgent, tool
from smolagents.models import ChatMessageToolCall, ChatMessageToolCallFunction

STEPS = 200


@tool
def search(query: str) -> str:
    """Search the archive.

    Args:
        query: What to look for.
    """
    return f"Nothing was found for {query}. " * 50


class Searcher(Model):
    steps = 0

    def generate(self, messages, **options):
        time.sleep(0.06)
        self.steps += 1
        if self.steps < STEPS:
            call = ChatMessageToolCallFunction({"query": f"topic {self.steps}"}, "search")
        else:
            call = ChatMessageToolCallFunction({"answer": "Nothing."}, "final_answer")
        return ChatMessage("assistant", "", [ChatMessageToolCall(call, "call", "function")])


def make_agent(**options):
    return ToolCallingAgent(
        [search], Searcher(), max_steps=STEPS, verbosity_level=LogLevel.OFF, **options
    )


def leak_smolagents_steps():
    agent = make_agent()
    agent.run("Search everything.")


def trim(step, agent):
    step.model_input_messages = None
    del agent.memory.steps[1:-20], agent.monitor.step_durations[:-20]


def fix_smolagents_steps():
    agent = make_agent(step_callbacks=[trim])
    for _ in agent.run("Search everything.", stream=True):
        pass


if __name__ == "__main__":
    globals()[sys.argv[1]]()
