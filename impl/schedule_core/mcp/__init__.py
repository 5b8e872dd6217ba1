"""An MCP server, over stdio, that gives an agent durable reminders."""

import asyncio
import json
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from schedule_core import InputError, ScheduleError

from .answers import present
from .reminders import Reminders
from .tools import TOOLS, instructions

__all__ = ["Reminders", "serve"]


def serve(reminders: Reminders) -> None:
    """Answer on standard input and output until the host closes them."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(TOOLS.values()))

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            answer, failed = await asyncio.to_thread(_call, reminders, params.name, params.arguments or {}), False
        except ScheduleError as error:
            answer, failed = {"code": error.code, "message": error.message}, True
        answer |= present(reminders.time_zone)
        text = types.TextContent(type="text", text=json.dumps(answer, ensure_ascii=False))
        return types.CallToolResult(content=[text], structured_content=answer, is_error=failed)

    # The low-level server, since MCPServer drops unknown arguments without a word.
    server = Server(
        "schedule-core",
        version=version("schedule-core"),
        instructions=instructions(reminders.time_zone),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(run())


def _call(reminders: Reminders, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if tool not in TOOLS:
        raise InputError("invalid_rule", f"unknown tool {tool[:80]!r}: use {', '.join(TOOLS)}")
    known = TOOLS[tool].input_schema["properties"]
    for name in arguments:
        if name not in known:
            raise InputError("invalid_rule", f"unknown argument {name[:80]!r}: {tool} takes {', '.join(known)}")
    answer: dict[str, Any] = getattr(reminders, tool)(**arguments)
    return answer
