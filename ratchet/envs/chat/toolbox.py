"""All the tools of a dataset, and each episode's use of them."""

import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ratchet.common.background_loop import BackgroundLoop
from ratchet.common.errors import RatchetError
from ratchet.envs.chat.tools import FunctionTool, ToolResult, failure
from ratchet.envs.messages import ToolCall

if TYPE_CHECKING:
    from ratchet.envs.chat.mcp_tools import McpConnection, McpServer


class Connections:
    """Starts each MCP server at its first call, and again if it has ended."""

    def __init__(self, loop: BackgroundLoop, opening_seconds: float) -> None:
        self._loop, self._seconds, self._lock = loop, opening_seconds, threading.Lock()
        self._open: dict[McpServer, McpConnection] = {}

    def to(self, server: "McpServer") -> "McpConnection":
        from ratchet.envs.chat.mcp_tools import McpConnection

        with self._lock:
            if server in self._open and not self._open[server].is_alive:
                self._open.pop(server).close()
            if server not in self._open:
                self._open[server] = McpConnection(server, self._loop, self._seconds)
            return self._open[server]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class Toolbox:
    def __init__(self, functions: Sequence[str], mcp: Path | None, seconds: float, opening_seconds: float) -> None:
        tools = list(map(FunctionTool, functions))
        self._functions, self._servers = {tool.name: tool for tool in tools}, dict[str, "McpServer"]()
        self._seconds, self._opening_seconds = seconds, opening_seconds
        self.loop = BackgroundLoop("tools")
        """All asynchronous code runs on this one loop, so that it can share a client."""
        try:
            self.schemas = (*(tool.schema for tool in tools), *(self._list_served(mcp) if mcp else ()))
            names = Counter(schema["function"]["name"] for schema in self.schemas)
            if repeated := [name for name, count in names.items() if count > 1]:
                raise RatchetError(f"Two tools are called {repeated[0]}, and the model could not tell them apart.")
        except BaseException:
            self.loop.close()
            raise
        self.waits = bool(self._servers) or any(tool.is_async for tool in tools)
        """Whether a tool is asynchronous or in another process, and so gains from being called in many episodes."""

    def _list_served(self, file: Path) -> list[dict[str, Any]]:
        from ratchet.envs.chat.mcp_tools import read_servers

        schemas = []
        with closing(self.connections()) as connections:
            for server in read_servers(file):
                schemas += (own := connections.to(server).schemas(self._opening_seconds))
                self._servers |= {schema["function"]["name"]: server for schema in own}
        return schemas

    @property
    def served_version(self) -> str:
        """A text that changes with the MCP servers' tools, or with a file that their commands name."""
        return "".join(server.code_digest for server in self._servers.values()) + str(self._servers and self.schemas)

    def connections(self) -> Connections:
        return Connections(self.loop, self._opening_seconds)

    def call(self, call: ToolCall, episode: dict[str, Any], connections: Connections) -> ToolResult:
        if call.name in self._functions:
            return self._functions[call.name].call(call.arguments, episode, self._seconds, self.loop)
        if call.name in self._servers:
            return connections.to(self._servers[call.name]).call(call.name, call.arguments, self._seconds)
        names = ", ".join([*self._functions, *self._servers]) or "none"
        return failure(f"there is no tool {call.name[:80]!r}. The tools are: {names}.")
