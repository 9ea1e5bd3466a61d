"""One conversation with Pydantic AI goes on and on."""

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

import stanch
from stanch.integrations.pydantic_ai import StanchHistory

UNITS = 150
store = stanch.open_store("agent.db")
plain = Agent(TestModel())
windowed = Agent(TestModel(), capabilities=[StanchHistory(store, turns=50)])
messages = []


async def ask(agent):
    result = await agent.run(f"Where is order {len(messages)}? " * 100, message_history=messages)
    messages[:] = result.all_messages()


async def leak_pydantic_ai_messages():
    await ask(plain)


async def fix_pydantic_ai_messages():
    await ask(windowed)
