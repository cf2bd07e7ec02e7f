"""The official MCP client on both transports, with the old handshake and without one."""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

sarctl, url, token = sys.argv[1:]


async def work(client, name):
    async def call(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        return bool(result.is_error), json.loads(result.content[0].text)

    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert tools["records__query"].annotations.read_only_hint and "run__start" not in tools
    records = [{"id": name, "x": 1, "y": 2}]
    failed, preview = await call("records__add", records=records, dryRun=True)
    assert not failed and name in json.dumps(preview["diff"]), preview
    assert await call("records__add", records=records) == (False, preview["output"])
    failed, refusal = await call("records__add", records=records)
    assert failed and refusal["hint"], refusal

    [resource] = (await client.list_resources()).resources
    [template] = (await client.list_resource_templates()).resource_templates
    assert template.uri_template.startswith("sar://resource/")
    [page] = (await client.read_resource(str(resource.uri))).contents
    print(name, json.loads(page.text)["total"])


async def main():
    for mode in ["legacy", "auto"]:
        env = {**os.environ, "SAR_TOKEN": token}
        stdio = StdioServerParameters(command=sarctl, args=["mcp", "--document", "notes"], env=env)
        async with Client(stdio, mode=mode) as client:
            await work(client, f"stdio-{mode}")
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
            transport = streamable_http_client(f"{url}/mcp?document=notes", http_client=http)
            async with Client(transport, mode=mode) as client:
                await work(client, f"http-{mode}")


asyncio.run(main())
