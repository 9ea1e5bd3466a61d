import asyncio
import random
import re

import pytest
from mcp import Client, types
from mcp.server import MCPServer

import stanch
from stanch.integrations.mcp import StanchClient
from support.recipes import run_recipes

pytestmark = pytest.mark.slow

BOOK = "é\N{TEACUP WITHOUT HANDLE}" + random.Random(1).randbytes(20_000).hex()
PICTURE = types.ImageContent(data="AAAA", mime_type="image/png")
server = MCPServer("library", log_level="CRITICAL")


@server.tool()
def look_up(topic: str, chars: int = len(BOOK)) -> str:
    if topic == "trouble":
        raise LookupError("no such topic")
    return BOOK[:chars]


@server.tool()
def illustrate() -> types.CallToolResult:
    caption = types.TextContent(text="A caption")
    return types.CallToolResult(
        content=[caption, PICTURE], structured_content={"book": BOOK, "pages": 3}
    )


@server.tool()
async def hang() -> str:
    return await asyncio.Event().wait()


def with_client(store, work, **options):
    async def main():
        async with StanchClient(Client(server), store, **options) as client:
            return await work(client)

    return asyncio.run(main())


async def read_on(client, result):
    text = ""
    while True:
        page, note = result.content[0].text.rsplit("\n", 1)
        assert len(result.content[0].text) <= client._max_chars
        text += page
        if not (more := re.search(r'handle="(.*)" and start=(\d+)', note)):
            return text
        result = await client.call_tool(
            "read_tool_result", {"handle": more[1], "start": int(more[2])}
        )


@pytest.mark.parametrize(("chars", "max_chars"), [(len(BOOK), 10_000), (501, 500)])
def test_oversized_result_is_cut_and_another_client_reads_the_rest(store, chars, max_chars):
    arguments = {"topic": "a", "chars": chars}
    result = with_client(
        store, lambda client: client.call_tool("look_up", arguments), max_chars=max_chars
    )
    [run] = store.executions()

    assert result.structured_content is None
    assert (
        with_client(store, lambda client: read_on(client, result), max_chars=max_chars)
        == BOOK[:chars]
    )
    [call] = run.tool_calls()
    assert (run.status, call.arguments, call.result) == ("completed", arguments, BOOK[:chars])


def test_oversized_result_is_stored_once(store):
    async def work(client):
        for _ in range(10):
            await client.call_tool("look_up", {"topic": "a"})

    with_client(store, work)

    assert next(store.executions()).stored_bytes < 1.3 * len(BOOK) / 2  # it is hexadecimal


def test_small_results_and_failures_pass_unchanged_and_are_logged_under_the_span(store):
    async def work(client):
        async with (
            store.execution("agent") as run,
            run.span("turn") as span,
            Client(server) as plain,
        ):
            for topic in ("tea", "trouble"):
                arguments = {"topic": topic, "chars": 9}
                assert await client.call_tool("look_up", arguments) == await plain.call_tool(
                    "look_up", arguments
                )
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call_tool("hang"), 0.05)
        assert client.server_info.name == "library"
        return span.id

    span_id = with_client(store, work)

    [run] = store.executions()
    assert [(each.span_id, bool(each.error)) for each in run.tool_calls()] == [
        (span_id, failed) for failed in (False, True, True)
    ]


def test_structured_content_can_be_read_and_pictures_pass(store):
    async def work(client):
        result = await client.call_tool("illustrate")
        assert result.content[1:] == [PICTURE]
        return await read_on(client, result)

    assert with_client(store, work) == f'A caption\n{{"book": "{BOOK}", "pages": 3}}'


def test_reader_is_listed_once_and_answers_a_models_mistakes(store):
    async def work(client):
        for _ in range(2):
            assert [each.name for each in (await client.list_tools()).tools].count(
                "read_tool_result"
            ) == 1
        first = await client.call_tool("look_up", {"topic": "a"})
        handle = re.search(r'handle="(.*)"', first.content[0].text)[1]

        async def read(**arguments):
            return await client.call_tool("read_tool_result", {"handle": handle, **arguments})

        assert (await read(start="5", length=3.0)).content[0].text.startswith(BOOK[5:8] + "\n")
        wrong_handles = ["", None, "'; --", f"{handle[:17]}{'0' * 16}", f"{'0' * 16}{handle[16:]}"]
        for wrong in [{"start": -1}, {"start": 10**9}, {"length": 0}, {"start": [1]}]:
            assert (await read(**wrong)).is_error
        for wrong in wrong_handles:
            assert "No stored result" in (await read(handle=wrong)).content[0].text

    with_client(store, work)


def test_result_survives_a_store_that_fails(tmp_path, caplog):
    store = stanch.open_store(tmp_path / "a.db")

    async def main():
        async with Client(server) as plain:
            client = StanchClient(plain.session, store)
            await client.call_tool("look_up", {"topic": "a", "chars": 1})
            await client.aclose()
            assert next(store.executions()).status == "completed"
            store.close()
            return await client.call_tool("look_up", {"topic": "a"})

    assert asyncio.run(main()).content[0].text == BOOK
    assert "passed on whole" in caplog.text


def test_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with run_recipes("integrations.md", "MCP", server=server)["store"] as store:
        assert [call.result for call in next(store.executions()).tool_calls()] == [BOOK]


@pytest.mark.parametrize("name", ["x" * 2000, "\0" + "\N{TEACUP WITHOUT HANDLE}" * 2000])
def test_name_that_a_model_made_up_gets_the_servers_answer_and_is_logged(store, name):
    result = with_client(store, lambda client: client.call_tool(name))

    [call] = next(store.executions()).tool_calls()
    assert result.is_error
    assert call.name.startswith(name[:50])
