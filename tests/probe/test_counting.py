"""Agent runs count once each, however they nest or overlap."""

import pytest

pytestmark = pytest.mark.slow

GRAPHS = """
    import asyncio, concurrent.futures, stanch
    from typing import TypedDict
    from langgraph.graph import START, StateGraph
    class State(TypedDict):
        n: int
    def graph_of(node):
        return StateGraph(State).add_node("node", node).add_edge(START, "node").compile()
    inner = graph_of(lambda state: {"n": 1})
    outer = graph_of(inner)
    calling = graph_of(lambda state: inner.invoke(state))
    state = {"n": 0}
"""

AGENTS = """
    from agents import Agent, Model, ModelResponse, Runner, Usage, set_tracing_disabled
    from openai.types.responses import (
        Response, ResponseCompletedEvent, ResponseOutputMessage, ResponseOutputText)
    set_tracing_disabled(True)
    text = ResponseOutputText(type="output_text", text="hi", annotations=[])
    output = [ResponseOutputMessage(
        id="1", type="message", role="assistant", status="completed", content=[text])]
    class Fake(Model):
        def __init__(self, meanwhile=lambda: asyncio.sleep(0)):
            self.meanwhile = meanwhile
        async def get_response(self, *arguments, **keywords):
            await self.meanwhile()
            return ModelResponse(output, Usage(), None)
        async def stream_response(self, *arguments, **keywords):
            await self.meanwhile()
            response = Response.model_construct(id="1", output=output, usage=None, status="completed")
            yield ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)
    helper = Agent(name="helper", model=Fake())
    boss = Agent(name="boss", model=Fake(lambda: Runner.run(helper, "help")))
    mixed = Agent(name="mixed", model=Fake(lambda: outer.ainvoke(state)))
"""

RUNS = """
    outer.invoke(state); calling.invoke(state)                                   # 2
    streams = [outer.stream(state, stream_mode="values") for _ in range(3)]
    list(zip(*streams, strict=True))                                             # 5
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(outer.invoke, [state] * 4))                                # 9
    try:
        graph_of(lambda state: 1 / 0).invoke(state)                              # 10
    except ZeroDivisionError:
        pass
    assert Runner.run_sync(boss, "hi").final_output == "hi"                      # 11
    async def asks_an_agent(state):
        await Runner.run(boss, "hi")
    async def main():
        await asyncio.gather(*(outer.ainvoke(state) for _ in range(4)))          # 15
        await asyncio.gather(*(Runner.run(each, "hi") for each in (boss, mixed)))  # 17
        async for _ in Runner.run_streamed(boss, "hi").stream_events():          # 18
            pass
        await graph_of(asks_an_agent).ainvoke(state)                             # 19
    asyncio.run(main())
"""

IN_REQUESTS = """
    import httpx
    from fastapi import FastAPI
    app, later = FastAPI(), []
    @app.get("/")
    async def answer():
        await outer.ainvoke(state)
        await asyncio.get_running_loop().run_in_executor(None, outer.invoke, state)
        later.append(asyncio.create_task(outer.ainvoke(state)))
    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            await asyncio.gather(*(client.get("/") for _ in range(5)))
        await asyncio.gather(*later)
    asyncio.run(main())
"""

MARKED = """
    for _ in range(3):
        with stanch.unit():
            outer.invoke(state); outer.invoke(state)
    outer.invoke(state)
"""


@pytest.mark.parametrize(
    ("source", "units"),
    [(AGENTS + RUNS, 19), (IN_REQUESTS, 5), (MARKED, 3)],
    ids=["runs", "runs within requests", "marked units rule"],
)
def test_each_piece_of_work_counts_once(shop, source, units):
    result = shop.run(GRAPHS + source)

    assert (result.status, result.report["units"]) == (0, units), result.stderr
    assert "unhooked" not in result.stderr


def test_library_that_has_changed_is_left_alone_with_a_word(shop):
    shop.write("flask/__init__.py", "")
    shop.write("flask/app.py", "VERSION = 99")

    result = shop.run("import flask.app as app; print(app.VERSION, type(app.__loader__).__name__)")

    assert (result.status, result.stdout) == (0, "99 SourceFileLoader\n")
    assert "flask.app:Flask.wsgi_app is left unhooked" in result.stderr


DJANGO = """
    import asyncio, django, httpx
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import re_path
    settings.configure(ROOT_URLCONF="__main__", ALLOWED_HOSTS=["*"], SECRET_KEY="x")
    urlpatterns = [re_path("", lambda request: HttpResponse("hi"))]
    PATHS = ["/a", "/healthz", "/b", "/c"]
    with httpx.Client(transport=httpx.WSGITransport(get_wsgi_application()), base_url="http://app") as client:
        assert all(client.get(path).text == "hi" for path in PATHS)
    async def main():
        transport = httpx.ASGITransport(get_asgi_application())
        async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
            assert all(each.text == "hi" for each in await asyncio.gather(*map(client.get, PATHS)))
    asyncio.run(main())
"""

AIOHTTP = """
    import asyncio
    from aiohttp import test_utils, web
    async def answer(request):
        return web.Response(text="hi")
    async def talk(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str("hi")
        return socket
    async def main():
        app = web.Application()
        app.add_routes([web.get("/talk", talk), web.get("/{any}", answer)])
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            for path in ["/a", "/healthz", "/b", "/c"] * 2:
                assert await (await client.get(path)).text() == "hi"
            async with client.ws_connect("/talk") as socket:
                assert await socket.receive_str() == "hi"
    asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("source", "units"), [(DJANGO, 6), (AIOHTTP, 7)], ids=["django", "aiohttp"]
)
def test_requests_and_websockets_count_but_health_checks_do_not(shop, source, units):
    result = shop.run(source)

    assert (result.status, result.report["units"]) == (0, units), result.stderr
