"""Serve the tools on standard input and output until the host closes them."""

import asyncio
import json
import signal
from typing import Any

from mcp import MCPError, stdio_server, types
from mcp.server import Server

from .. import __version__
from ..errors import D1Error
from . import descriptions
from .tools import Tools


def run(tools: Tools) -> None:
    offered = descriptions.tools(tools.questions, tools.folders)

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=offered)

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        if all(tool.name != call.name for tool in offered):
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {call.name!r}")
        try:
            result = await tools.call(call.name, call.arguments or {})
        except D1Error as error:
            return types.CallToolResult(content=_text(str(error)), is_error=True)
        return types.CallToolResult(content=_text(json.dumps(result)), structured_content=result)

    server = Server("d1gguf", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)

    async def serve() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    # The SDK's reader cannot be cancelled, and there is nothing to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve())


def _text(text: str) -> list[types.ContentBlock]:
    return [types.TextContent(text=text)]
