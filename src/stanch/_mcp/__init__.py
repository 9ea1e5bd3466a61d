"""The server behind `stanch mcp`. It needs the `mcp` extra."""
