"""Each framework's usual set-up leaks, the finding gives the line, and the line stops the leak."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

START = """
    import itertools, os, stanch
    from support import fake_models
    store, turns = stanch.open_store("agent.db"), itertools.count()

    def look_up(topic: str) -> str:
        return f"All about {topic}. " * 400

    def say(answer):
        with open("answers.txt", "a") as file:
            print(answer[:60], answer[-60:], file=file)
"""

OPENAI_AGENTS = """
    import agents
    from stanch.integrations.openai_agents import StanchSession, StanchTracingProcessor
    agents.set_trace_processors([])
    tools = [agents.function_tool(look_up)]
    agent = agents.Agent("helper", model=fake_models.for_openai_agents(), tools=tools)

    async def ask(turn, session):
        say((await agents.Runner.run(agent, f"question {turn}", session=session)).final_output)
"""

ONE_SESSION = """
    LINE
    async def step():
        await ask(next(turns), session)
"""

MANY_SESSIONS = """
    sessions = {}
    async def step():
        user = f"user-{(turn := next(turns)) // 2}"
        LINE
        await ask(turn, session)
"""

TRACES = """
    class Collector(agents.TracingProcessor):
        spans = []
        on_span_end = spans.append
        on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None
    LINE
    async def step():
        await ask(next(turns), None)
"""

PYDANTIC_AI = """
    from pydantic_ai import Agent
    from stanch.integrations.pydantic_ai import StanchHistory
    model, messages = fake_models.for_pydantic_ai(), []
    LINE

    async def step():
        global messages
        result = await agent.run(f"question {next(turns)}", message_history=messages)
        messages = result.all_messages()
        say(result.output)
"""

MCP = """
    from mcp import Client
    from mcp.server import MCPServer
    from stanch.integrations.mcp import StanchClient
    server, record = MCPServer("library"), []
    server.tool()(look_up)

    class Recorded(Client):
        async def call_tool(self, name, arguments):
            record.append(await super().call_tool(name, arguments))
            return record[-1]

    async def step():
        LINE
            say((await client.call_tool("look_up", {"topic": f"question {next(turns)}"})).content[0].text)
"""

CHROMA = """
    import chromadb, contextlib
    clients = stanch.Pool(chromadb.PersistentClient, max_items=2)

    def step():
        path = f"{os.getpid()}/tenant-{(turn := next(turns))}"
        LINE
            memory = client.get_or_create_collection("memory")
            memory.add(ids=["1"], documents=[look_up(f"question {turn}")], embeddings=[[1.0, 2.0]])
            say(memory.query(query_embeddings=[[1.0, 2.0]])["documents"][0][0])
"""

CASES = [
    pytest.param(
        OPENAI_AGENTS + ONE_SESSION,
        "session = agents.SQLiteSession('user-42')",
        "session = StanchSession('user-42', store, turns=3)",
        "StanchSession(",
        id="openai-agents",
    ),
    pytest.param(
        OPENAI_AGENTS + MANY_SESSIONS,
        "session = sessions.get(user) or sessions.setdefault(user, agents.SQLiteSession(user))",
        "session = StanchSession(user, store, turns=3)",
        "StanchSession(",
        id="openai-agents, many sessions",
        marks=pytest.mark.soak,
    ),
    pytest.param(
        OPENAI_AGENTS + TRACES,
        "agents.add_trace_processor(Collector())",
        "agents.add_trace_processor(StanchTracingProcessor(store))",
        "StanchTracingProcessor(",
        id="openai-agents, traces",
        marks=pytest.mark.soak,
    ),
    pytest.param(
        PYDANTIC_AI,
        "agent = Agent(model, tools=[look_up])",
        "agent = Agent(model, tools=[look_up], capabilities=[StanchHistory(store, turns=3)])",
        "StanchHistory(",
        id="pydantic-ai",
    ),
    pytest.param(
        MCP,
        "async with Recorded(server) as client:",
        "async with StanchClient(Client(server), store) as client:",
        "StanchClient(",
        id="mcp",
        marks=pytest.mark.soak,
    ),
    pytest.param(
        CHROMA,
        "with contextlib.nullcontext(chromadb.PersistentClient(path)) as client:",
        "with clients.lease(path) as client:",
        "stanch.Pool(",
        id="chroma",
        marks=pytest.mark.soak,
    ),
]


@pytest.mark.parametrize(("program", "usual", "fixed", "advice"), CASES)
def test_one_line_stops_the_leak_and_changes_no_answer(shop, program, usual, fixed, advice):
    # A new client each time is slow to warm up, and so is the malloc heap under Chroma.
    units = 200 if program in (MCP, CHROMA) else 60

    def check(line):
        path = {"PYTHONPATH": str(Path(__file__).parents[1])}
        result = shop.check(START + program.replace("LINE", line), units=units, env=path)
        assert result.verdict != "error", result.stdout + result.stderr
        answers = (shop.folder / "answers.txt").read_text().splitlines()
        (shop.folder / "answers.txt").unlink()
        return result, answers

    (before, usual_answers), (after, answers) = check(usual), check(fixed)

    assert before.verdict == "leak", before.stdout
    assert advice in before.first["advice"], before.stdout
    assert after.verdict in ("steady", "bounded"), after.stdout
    assert answers == usual_answers
    assert len(set(answers)) == units
