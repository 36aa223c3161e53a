"""The tools of MCP servers, which are started as programs and spoken to over their standard input and output."""

import asyncio
import json
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.types import CONNECTION_CLOSED
from pydantic import BaseModel, Field

from ratchet.common.background_loop import BackgroundLoop
from ratchet.common.credentials import mask_from_now_on
from ratchet.common.errors import EnvironmentFaultError, EnvironmentHangError, RatchetError
from ratchet.envs.chat.tools import ToolResult, failure, overdue, result_within
from ratchet.envs.messages import tool_schema
from ratchet.storage.files import content_digest, read_model

_FORM = '{"mcpServers": {"desk": {"command": "python", "args": ["desk_server.py"]}}}'
_CLOSING_SECONDS = 10
_SHORTEST_SECRET = 16


class _Command(BaseModel):
    command: str
    args: list[str] = []
    env: dict[str, str] = {}


class _ServerFile(BaseModel):
    servers: dict[str, _Command] = Field(alias="mcpServers", min_length=1)


class McpServer:
    """How to start one server. It runs in the folder of the file that names it."""

    def __init__(self, name: str, command: _Command, folder: Path) -> None:
        self.name, self.parameters = name, StdioServerParameters(**command.model_dump(), cwd=folder)
        files = (folder / word for word in (command.command, *command.args) if len(word) < 200)
        self.code_digest = "".join(content_digest(file) for file in files if file.is_file())
        for value in (value for value in command.env.values() if len(value) >= _SHORTEST_SECRET and "/" not in value):
            mask_from_now_on(value)


def read_servers(file: Path) -> list[McpServer]:
    try:
        listed = read_model(file, _ServerFile).servers
    except RatchetError as error:
        raise RatchetError(f"{error} It must name programs to start, as in {_FORM}.") from error
    return [McpServer(name, command, file.parent) for name, command in listed.items()]


class McpConnection:
    """One running server. It is opened and closed by one task, as the client's cancel scopes require."""

    def __init__(self, server: McpServer, loop: BackgroundLoop, seconds: float) -> None:
        self._name, self._loop, self._closing = server.name, loop, asyncio.Event()
        opened: Future[Client] = Future()
        self._running = loop.start(self._run(server, opened))
        try:
            self._client = result_within(seconds, opened)
        except BaseException:
            self._running.cancel()
            raise
        self.is_alive = True

    async def _run(self, server: McpServer, opened: Future[Client]) -> None:
        # Servers log to their standard error, which is worth showing only if one does not start.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with Client(stdio_client(server.parameters, log)) as client:
                    opened.set_result(client)
                    await self._closing.wait()
            except Exception as error:
                if not opened.done():
                    log.seek(0)
                    cause = log.read()[-1000:].strip() or error
                    opened.set_exception(EnvironmentFaultError(f"The MCP server {self._name} did not start: {cause}"))

    def schemas(self, seconds: float) -> list[dict[str, Any]]:
        tools, cursor = list[Any](), None
        while True:
            page = result_within(seconds, self._loop.start(self._client.list_tools(cursor=cursor)))
            tools += page.tools
            if not (cursor := page.next_cursor):
                return [tool_schema(tool.name, tool.description, tool.input_schema) for tool in tools]

    def call(self, name: str, arguments: Mapping[str, Any], seconds: float) -> ToolResult:
        try:
            result = result_within(seconds, self._loop.start(self._client.call_tool(name, dict(arguments))))
        except EnvironmentHangError:
            return overdue(seconds)
        except MCPError as error:
            if error.code != CONNECTION_CLOSED:
                return failure(error.message)
            self.is_alive = False
            raise EnvironmentFaultError(f"The MCP server {self._name} ended during a call of {name}.") from error
        parts = [getattr(part, "text", f"[{part.type}]") for part in result.content]
        text = "\n".join(parts) if parts else json.dumps(result.structured_content, ensure_ascii=False)
        return failure(text) if result.is_error else ToolResult(text)

    def close(self) -> None:
        async def ask_to_close() -> None:
            self._closing.set()

        self._loop.start(ask_to_close())
        wait([self._running], _CLOSING_SECONDS)
