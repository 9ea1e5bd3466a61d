"""An agent keeps what its MCP tools return."""

import collections

from mcp import Client
from mcp.server import MCPServer

import stanch
from stanch.integrations.mcp import StanchClient

UNITS = 100
store = stanch.open_store("agent.db")
server = MCPServer("archive")
results, latest = [], collections.deque(maxlen=5)


@server.tool()
def read(page: int) -> str:
    return f"Page {page} is empty. " * 2_000


async def leak_mcp_results():
    async with Client(server) as client:
        results.append(await client.call_tool("read", {"page": 1}))


async def fix_mcp_results():
    async with StanchClient(Client(server), store) as client:
        latest.append(await client.call_tool("read", {"page": 1}))
