#!/usr/bin/python3
"""An MCP server on standard streams. Its one tool, `note`, adds a line to notes.txt."""
import json
import sys
from typing import Any

Json = dict[str, Any]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def answer(method: str, parameters: Json) -> Json:
    if method == "initialize":
        version = parameters["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
    if method == "tools/list":
        return {"tools": [{"name": "note", "description": "Adds a note", "inputSchema": SCHEMA}]}
    if method == "tools/call":
        with open("notes.txt", "a") as notes:
            print(parameters["arguments"]["text"], file=notes)
        return {"content": [{"type": "text", "text": "noted"}]}
    return {}


for line in sys.stdin:
    request: Json = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
