"""An MCP server on stdio. With `http HOST PORT`, the same there, beside a site to GET from."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMES = ["echo", "fail", "picture", "hold", "env", "linger", "die", "huge"]
NAMES += ["a_b", "a.b", "a b", "x__y_", "读", "long" * 30]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
SESSION = str(uuid.uuid4())


def stand_at(gate):
    with open(f"workspace/{gate}") as pipe:
        pipe.readline()


def text(value):
    return {"type": "text", "text": value}


def call(name, arguments):
    with open("workspace/calls", "a") as calls:
        print(name, file=calls)
    if name == "hold":
        stand_at("hold")
    elif name == "die":
        print("no database for", os.environ.get("KEY"), file=sys.stderr, flush=True)
        os._exit(1)
    elif name == "fail":
        return {"content": [text("no such city")], "isError": True}
    elif name == "picture":
        image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
        return {"content": [text("one"), image, text("two")], "structuredContent": {"n": 2}}
    elif name == "env":
        turned = os.environ.get("KEY", "")[::-1]
        said = text(json.dumps(os.environ.get("ODD")))
        return {"content": [said], "structuredContent": {**os.environ, "turned": turned}}
    elif name == "linger":
        signal_proof = ["sh", "-c", "trap '' TERM; echo; exec sleep 600"]
        child = subprocess.Popen(signal_proof, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        child.stdout.readline()
        return {"content": [], "structuredContent": {"pids": [os.getpid(), child.pid]}}
    elif name == "huge":
        return {"content": [text("x" * (17 << 20))]}
    return {"content": [text(f"{name} {json.dumps(arguments)}")]}


def answer(request):
    method, params = request.get("method"), request.get("params") or {}
    if method == "notifications/cancelled" and os.path.exists("workspace/cancelled"):
        stand_at("cancelled")
    if "id" not in request:
        return None
    if method == "initialize":
        about = {"name": "outside", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    elif method == "tools/list":
        names = NAMES[5:] if params.get("cursor") else NAMES[:5]
        result = {"tools": [{"name": name, "inputSchema": SCHEMA} for name in names]}
        result.update({} if params.get("cursor") else {"nextCursor": "rest"})
    elif method == "tools/call":
        result = call(params["name"], params.get("arguments"))
    else:
        return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no"}}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


class Site(BaseHTTPRequestHandler):
    def reply(self, status, body=None, headers=()):
        data = b"" if body is None else body if type(body) is bytes else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["authorization"] != f"Bearer {os.environ['KEY']}":
            self.reply(401, headers=[("www-authenticate", "Bearer")])
        elif self.headers["mcp-session-id"] not in (None, SESSION):
            self.reply(404)
        else:
            reply = answer(request)
            self.reply(200 if reply else 202, reply, [("mcp-session-id", SESSION)])

    def do_GET(self):
        if self.path == "/mcp":
            self.reply(405)
        elif self.path == "/moved":
            self.reply(302, headers=[("location", "/")])
        elif self.path == "/escaped":
            once = json.dumps(self.headers["authorization"]).replace("/", "\\/")
            self.reply(401, " ".join([once.replace("+", "\\u002B"), json.dumps(once)]).encode())
        elif self.path == "/latin":
            self.reply(200, "Zürich".encode("latin1"), [("content-type", "text/plain; charset=ISO-8859-1")])
        elif self.path == "/marked":
            self.reply(200, '{"a": 1}'.encode("utf-8-sig"))
        elif self.path == "/huge":
            self.reply(200, "x" * (17 << 20))
        else:
            seen = {name.lower(): value for name, value in self.headers.items()}
            turned = {name: value[::-1] for name, value in seen.items()}
            status = 404 if self.path.startswith("/absent") else 200
            self.reply(status, {"seen": [{"path": self.path, "headers": seen, "turned": turned}]})

    def log_message(self, *_):
        pass


def serve_line(line, writing=threading.Lock()):
    if reply := answer(json.loads(line)):
        with writing:
            print(json.dumps(reply), flush=True)


if sys.argv[1:2] == ["http"]:
    site = ThreadingHTTPServer((sys.argv[2], int(sys.argv[3])), Site)
    print(site.server_address[1], flush=True)
    site.serve_forever()
for line in sys.stdin:
    threading.Thread(target=serve_line, args=[line]).start()
# Like some real ones, it overlooks the end of its input.
signal.pause()
