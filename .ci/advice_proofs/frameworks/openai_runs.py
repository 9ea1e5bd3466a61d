"""The OpenAI Agents SDK keeps conversations, results and spans."""

import itertools

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    TracingProcessor,
    add_trace_processor,
    set_trace_processors,
)
from openai import AsyncOpenAI

import stanch
from stanch.integrations.openai_agents import StanchSession, StanchTracingProcessor

UNITS = 120
numbers = itertools.count()
store = stanch.open_store("agent.db")
agent = Agent("support", model=OpenAIChatCompletionsModel("fake", AsyncOpenAI()))
session = SQLiteSession("ada")
kept = []
set_trace_processors([])


class Collector(TracingProcessor):
    def on_span_end(self, span):
        kept.append(span)

    def ignore(self, *arguments):
        pass

    on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = ignore


async def ask(session=None):
    return await Runner.run(agent, f"Where is order {next(numbers)}? " * 300, session=session)


async def leak_agents_session():
    await ask(session)


async def fix_agents_session():
    await ask(StanchSession("ada", store, turns=50))


async def leak_agents_sessions():
    kept.append(SQLiteSession(str(next(numbers))))
    await ask(kept[-1])


async def fix_agents_sessions():
    await ask(StanchSession(str(next(numbers)), store, turns=50))


async def leak_agents_results():
    kept.append(await ask())


async def fix_agents_results():
    return (await ask(StanchSession("ada", store, turns=50))).final_output


async def leak_agents_spans():
    if not next(numbers):
        add_trace_processor(Collector())
    await ask()


async def fix_agents_spans():
    if not next(numbers):
        add_trace_processor(StanchTracingProcessor(store))
    await ask()
