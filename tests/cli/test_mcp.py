"""A real MCP client uses `stanch mcp`."""

import asyncio
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.asyncio]

AGENT = """
    import collections
    print("This must not reach the protocol.")
    replies = {}
    def step():
        replies.append(bytes(10_000))
"""


def connect(shop):
    from mcp import Client, StdioServerParameters

    arguments = ["-m", "stanch", "mcp"]
    return Client(StdioServerParameters(command=sys.executable, args=arguments, cwd=shop.folder))


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def test_from_a_leak_to_a_proven_fix(shop):
    shop.write("agent.py", AGENT.format("[]"))
    async with connect(shop) as client:
        before = await call(client, "check_function", target="agent.py:step", calls=120)

        [finding] = before["findings"]
        assert (before["verdict"], finding["holder"]) == ("leak", "agent.replies")
        assert finding["allocated_at"]["file"] == "agent.py"
        assert finding["allocated_at"]["line"] == shop.line_of("append")
        assert "collections.deque(maxlen=...)" in finding["fix"]
        assert len(str(before)) < 2000
        leaking = before["recording"]
        unchanged = await call(client, "prove_fix", before=leaking, after=leaking)
        assert (unchanged["result"], len(unchanged["remaining"])) == ("not_fixed", 1)

        shop.write("agent.py", AGENT.format("collections.deque(maxlen=10)"))
        after = await call(client, "check_function", target="agent.py:step", calls=120)
        proof = await call(client, "prove_fix", before=leaking, after=after["recording"])

        assert proof["result"] == "fixed", proof
        again = await call(client, "read_recording", paths=[leaking])
        assert again["findings"][0]["fingerprint"] == finding["fingerprint"]
    assert not Path(leaking).exists()


async def test_heap_of_a_running_process(shop):
    source = (
        "import sys\nindex = [b'x' * n for n in range(9000)]\nprint(flush=True)\nsys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, shop.write("agent.py", source)], **pipes) as program:
        program.stdout.readline()
        async with connect(shop) as client:
            heap = await call(client, "look_at_heap", pid=program.pid)

    assert (heap["verdict"], heap["largest"][0]["holder"]) == ("snapshot", "agent.index")


async def test_only_the_tool_that_runs_code_says_so_and_errors_are_plain(shop):
    shop.write("agent.py", "def step():\n    raise KeyError('no such tool')")
    mistakes = [
        ("check_function", {"target": "missing.py:step"}, "missing.py"),
        ("check_function", {"target": "agent.py:step"}, "no such tool"),
        ("check_function", {"target": "--help"}, "--help"),
        ("check_function", {"target": "agent.py:step", "folder": "nowhere"}, "not a folder"),
        ("read_recording", {"paths": ["nowhere"]}, "not a recording"),
    ]
    async with connect(shop) as client:
        tools = (await client.list_tools()).tools
        for tool, arguments, words in mistakes:
            result = await client.call_tool(tool, arguments)
            assert (result.is_error, words in result.content[0].text) == (True, True), result

    runs_code = [each.name for each in tools if "RUNS THE USER'S CODE" in each.description]
    assert runs_code == ["check_function"]
    assert [each.name for each in tools if not each.annotations.read_only_hint] == runs_code


async def test_a_call_that_is_given_up_stops_the_users_code(shop):
    source = """
        import os, time
        def step():
            with open("pid.tmp", "w") as file:
                file.write(str(os.getpid()))
            os.rename("pid.tmp", "pid")
            time.sleep(50)
    """
    shop.write("agent.py", source)
    async with connect(shop) as client:
        checking = asyncio.create_task(
            client.call_tool("check_function", {"target": "agent.py:step"})
        )
        await asyncio.to_thread(shop.wait_for, "pid")
        target = psutil.Process(int((shop.folder / "pid").read_text()))

        checking.cancel()

        await asyncio.to_thread(shop.wait_until_gone, target.pid)
        assert not target.is_running() or target.status() == psutil.STATUS_ZOMBIE
