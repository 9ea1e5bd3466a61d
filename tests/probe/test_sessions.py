"""WebSocket sessions and calls to MCP servers count as units, each piece of work once."""

import asyncio
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from websockets.sync.client import connect

from support.serving import free_port, wait_until, wait_until_serving

pytestmark = pytest.mark.slow

QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
RUN = ["run", "--out=recording", "--json=report.json", "--cpu-budget=100%", "--"]


def serve(shop, source, command):
    port = free_port()
    shop.write("agent.py", source)
    process = shop.start(*RUN, *command.format(port=port).split(), env={"PATH": PATH, **QUIET})
    wait_until_serving(port, process)
    return process, port


def journal(shop):
    return json.loads((shop.folder / "recording/journal.json").read_text())


def counted(shop):
    """The number of units and their names. A run that is too short for a verdict has them too."""
    members = journal(shop)["members"]
    return journal(shop)["units"], {each["unit_name"] for each in members if each["units"]}


def stop(shop, process, units):
    wait_until(lambda: journal(shop)["units"] >= units, "units", 30)
    names = counted(shop)[1]
    process.terminate()
    result = shop.finish(process)
    assert "unhooked" not in result.stderr
    return counted(shop)[0], names


ECHO = """
    async def app(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": b"ok"})
        elif scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            while (message := await receive())["type"] == "websocket.receive":
                await send({"type": "websocket.send", "text": answer(message["text"])})
    answer = str.upper
"""

MOUNTED = """
    from starlette.applications import Starlette
    from starlette.routing import Mount, WebSocketRoute
    async def talk(socket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(text.upper())
    app = Starlette(routes=[Mount("/chat", Starlette(routes=[WebSocketRoute("/", talk)]))])
"""

LIBRARY = """
    import asyncio, sys, websockets.asyncio.server, websockets.sync.server
    def health(socket, request):
        return socket.respond(200, "ok") if request.path == "/health" else None
    where = {"host": "127.0.0.1", "port": int(sys.argv[2]), "process_request": health}
    def talk(socket):
        for text in socket:
            socket.send(text.upper())
    async def talk_async(socket):
        async for text in socket:
            await socket.send(text.upper())
    async def main():
        await (await websockets.asyncio.server.serve(talk_async, **where)).serve_forever()
    if sys.argv[1] == "asyncio":
        asyncio.run(main())
    websockets.sync.server.serve(talk, **where).serve_forever()
"""

UVICORN = "uvicorn --log-level=error --port={port} agent:app"
SERVERS = {
    "uvicorn": (ECHO, f"{UVICORN} --ws=websockets-sansio"),
    "uvicorn with wsproto": (MOUNTED, f"{UVICORN} --ws=wsproto"),
    "uvicorn with legacy websockets": (ECHO, f"{UVICORN} --ws=websockets"),
    "gunicorn": (ECHO, "gunicorn --no-control-socket -k asgi -b 127.0.0.1:{port} agent:app"),
    "hypercorn": (ECHO, "hypercorn --bind=127.0.0.1:{port} agent:app"),
    "granian": (ECHO, "granian --interface=asginl --port={port} agent:app"),
    "starlette under an unhooked server": (MOUNTED, "daphne --port={port} agent:app"),
    "websockets": (LIBRARY, "python agent.py asyncio {port}"),
    "websockets on threads": (LIBRARY, "python agent.py threads {port}"),
}


def session(port):
    return connect(f"ws://127.0.0.1:{port}/chat/", proxy=None, open_timeout=60)


def say(socket):
    socket.send("hi")
    assert socket.recv(60) == "HI"


USUAL_SERVERS = ("uvicorn", "starlette under an unhooked server", "websockets")


@pytest.mark.parametrize(
    "server",
    [
        pytest.param(each, marks=[pytest.mark.soak] * (each not in USUAL_SERVERS))
        for each in SERVERS
    ],
)
def test_each_websocket_session_counts_once(shop, server):
    process, port = serve(shop, *SERVERS[server])

    for _ in range(5):
        with session(port) as socket:
            say(socket)
            say(socket)

    assert stop(shop, process, 5) == (5, {"session"})


AGENT = """
    from langgraph.graph import START, StateGraph
    kept = []
    def reply(state):
        kept.append(bytes(20_000))
        return {"text": state["text"].upper()}
    graph = StateGraph(dict).add_node(reply).add_edge(START, "reply").compile()
    answer = lambda text: graph.invoke({"text": text})["text"]
"""


def checkpoints(shop):
    return len(list(shop.folder.glob("recording/*.checkpoint")))


def test_runs_inside_a_session_that_stays_open_give_a_verdict(shop):
    process, port = serve(shop, ECHO + AGENT, UVICORN)
    runs, before = 0, checkpoints(shop)

    with session(port) as socket:
        while runs < 100 or checkpoints(shop) < before + 12:
            say(socket)
            runs += 1
    process.terminate()
    result = shop.finish(process)

    assert (result.report["units"], result.report["unit_name"]) == (runs, "run")
    assert (result.verdict, result.first["holder"]) == ("leak", "agent.kept")


SESSIONS_OF = """
    import pathlib, sys, time
    journal = pathlib.Path("recording/journal.json")
    while not (journal.exists() and '"pid"' in journal.read_text()):
        time.sleep(0.01)  # until the launcher lists this process
    counting = sys.modules["_stanch._probe.live.unit_counting"]
    now = 1
    counting.monotonic = lambda: now
    spanning = [counting.Session() for _ in range(30)]
    now += 600
    late = counting.Session()
    now += 120
    for each in [*spanning, late]:
        each.end()
"""


def test_sessions_that_span_the_run_are_not_units(shop):
    shop.run(SESSIONS_OF, flags=["--out=recording"])

    assert counted(shop) == (1, {"session"})


TOOLS = """
    import sys
    {imports}
    server, helper = Server("notes"), Server("helper")
    @helper.tool()
    def shout(text: str) -> str:
        return text.upper()
    @server.tool()
    async def note(text: str) -> str:
        async with Client(helper) as client:
            return (await client.call_tool("shout", dict(text=text))).content[0].text
    if sys.argv[1:]:
        server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
"""
MCP_SERVERS = {
    "sdk": TOOLS.format(
        imports="from mcp import Client; from mcp.server import MCPServer as Server"
    ),
    "fastmcp": TOOLS.format(imports="from fastmcp import Client, FastMCP as Server"),
}


async def call_tools(target, **options):
    async with Client(target, **options) as client:
        await client.list_tools()
        calls = [client.call_tool("note", {"text": "hi"}) for _ in range(4)]
        assert {each.content[0].text for each in await asyncio.gather(*calls)} == {"HI"}


@pytest.mark.parametrize("library", MCP_SERVERS)
def test_tool_calls_over_stdio_count_once(shop, library):
    shop.write("agent.py", MCP_SERVERS[library])
    command, *arguments = [*shop.command, *RUN, "agent.py"]
    server = StdioServerParameters(command=command, args=arguments, cwd=shop.folder, env=QUIET)

    asyncio.run(call_tools(server))

    wait_until(lambda: journal(shop)["is_closed"], "the end of the run", 30)
    assert counted(shop) == (4, {"tool call"})


@pytest.mark.parametrize(
    ("library", "transport"),
    [
        ("sdk", "streamable-http"),
        pytest.param("fastmcp", "streamable-http", marks=pytest.mark.soak),
        pytest.param("sdk", "sse", marks=pytest.mark.soak),
    ],
)
def test_tool_calls_over_http_count_once_and_their_requests_do_not(shop, library, transport):
    process, port = serve(shop, MCP_SERVERS[library], f"python agent.py {transport} {{port}}")

    for mode in ("auto", "legacy"):  # without a session, and with one
        address = f"http://127.0.0.1:{port}"
        target = sse_client(f"{address}/sse") if transport == "sse" else f"{address}/mcp"
        asyncio.run(call_tools(target, mode=mode))

    assert stop(shop, process, 8) == (8, {"tool call"})


def test_tool_calls_that_an_agent_makes_in_its_own_process_are_part_of_its_run(shop):
    source = """
        import asyncio
        from langgraph.graph import START, StateGraph
        from mcp import Client
        from mcp.server import MCPServer
        server = MCPServer("tools")
        server.tool(name="echo")(lambda: "hi")
        async def main():
            async with Client(server) as client:
                async def act(state):
                    await asyncio.gather(*(client.call_tool("echo") for _ in range(2)))
                graph = StateGraph(dict).add_node(act).add_edge(START, "act").compile()
                for _ in range(3):
                    await graph.ainvoke({})
        asyncio.run(main())
    """

    shop.run(source, flags=["--out=recording"])

    assert counted(shop) == (3, {"run"})
