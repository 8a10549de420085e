"""A loopback OpenAI-compatible server whose replies a test or benchmark writes.

with Scripted(lambda request: program(CODE[request.operator])) as server:
    ...  # --model scripted --base-url server.url
"""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "scripted"


@dataclass
class Request:
    body: dict
    headers: dict
    path: str
    number: int
    """Counted from 0, in order of arrival."""

    @property
    def prompt(self):
        contents = (message["content"] for message in self.body["messages"])
        return "\n\n".join(one if isinstance(one, str) else one[0]["text"] for one in contents)

    @property
    def results(self):
        """What the tool has given in this conversation."""
        return [message["content"] for message in self.body["messages"] if message["role"] == "tool"]

    @property
    def operator(self):
        """draft, improve, debug or crossover, under the default templates."""
        return re.search(r"^# Your move: (\w+)", self.prompt, re.MULTILINE)[1].lower()


@dataclass
class Reply:
    """With a `fault` of "drop", the connection is cut after the content."""

    content: object
    reasoning: str = ""
    finish: str = "stop"
    usage: bool = True
    stream: bool = True
    fault: str = ""
    tool_calls: tuple = ()
    """Each is a tool's name and the text of its arguments."""
    cached: int = 0


@dataclass
class Raw:
    """A response sent just as it is."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


def error(status, message, **headers):
    return Raw(status, {"error": {"message": message}}, headers)


def program(code, plan="A scripted plan."):
    return f"{plan}\n\n```python\n{code.strip()}\n```\n"


def python(*codes, **options):
    """A reply that calls the tool with each of these."""
    calls = tuple(("python", json.dumps({"code": code})) for code in codes)
    return Reply(None, finish="tool_calls", tool_calls=calls, **options)


def edit(search, replace):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n"


class Scripted(ThreadingHTTPServer):
    """`script` turns a Request into text, a Reply or a Raw, on that request's own thread.

    `models=None` leaves out /models, and a Raw is sent as its answer. `key` is demanded where given.
    `native` has the JSON that other paths give, to any method.
    A token is four characters, and `tokens` sums the usage that was reported.
    """

    request_queue_size = 256

    def __init__(self, script: Callable, delay=0.0, *, models=(MODEL,), key=None, port=0, native=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.script, self.delay, self.models, self.key = script, delay, models, key
        self.native = native or {}
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.tokens = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self.path in self.server.native:
            self.send(Raw(200, self.server.native[self.path]))
        elif self.server.models is None:
            self.send(error(404, "Not found"))
        elif isinstance(self.server.models, Raw):
            self.send(self.server.models)
        elif self.admitted("/v1/models"):
            self.send(Raw(200, {"object": "list", "data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        server = self.server
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.closing.is_set():
            raise ConnectionAbortedError
        if self.path in server.native:
            self.send(Raw(200, server.native[self.path]))
            return
        if not self.admitted("/v1/chat/completions"):
            return
        try:
            body = json.loads(data)
        except ValueError:
            self.send(error(400, "The body is not JSON"))
            return
        with server.lock:
            headers = {name.lower(): value for name, value in self.headers.items()}
            request = Request(body, headers, self.path, len(server.requests))
            server.requests.append(request)
        reply = server.script(request)
        server.closing.wait(server.delay)
        if isinstance(reply, Raw):
            self.send(reply)
        else:
            self.answer(request, reply if isinstance(reply, Reply) else Reply(reply))

    def admitted(self, path):
        given = self.headers.get("Authorization")
        if self.path.partition("?")[0] != path:
            self.send(error(404, "Not found"))
        elif self.server.key and given != f"Bearer {self.server.key}":
            self.send(error(401, f"Incorrect API key: {given}"))
        else:
            return True
        return False

    def answer(self, request, reply):
        usage = None
        if reply.usage and not reply.fault:
            usage = {
                "prompt_tokens": len(request.prompt) // 4,
                "completion_tokens": len(f"{reply.reasoning}{reply.content or ''}{reply.tool_calls or ''}")
                // 4,
            }
            with self.server.lock:
                self.server.tokens += sum(usage.values())
            usage["prompt_tokens_details"] = {"cached_tokens": reply.cached}
        calls = [
            {"id": f"call-{request.number}-{n}", "function": {"name": name, "arguments": arguments}}
            for n, (name, arguments) in enumerate(reply.tool_calls)
        ]
        if reply.stream and request.body.get("stream"):
            self.stream(reply, calls, usage)
        else:
            message = {"role": "assistant", "content": reply.content, "reasoning": reply.reasoning}
            message["tool_calls"] = calls or None
            choice = {"index": 0, "message": message, "finish_reason": reply.finish}
            self.send(Raw(200, {"choices": [choice], "usage": usage}))

    def stream(self, reply, calls, usage):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        text = reply.content
        pieces = [text[i : i + 200] for i in range(0, len(text), 200)] if isinstance(text, str) else [text]
        deltas = [{"role": "assistant", "reasoning_content": reply.reasoning}]
        deltas += [{"content": piece} for piece in pieces]
        for index, call in enumerate(calls):
            name, text = call["function"].values()
            parts = [call | {"function": {"name": name, "arguments": ""}}]
            parts += [{"function": {"arguments": text[i : i + 20]}} for i in range(0, len(text), 20)]
            deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
        self.events(json.dumps({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas)
        if reply.fault:
            raise ConnectionAbortedError
        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish}]}
        self.events([json.dumps(last), json.dumps({"choices": [], "usage": usage}), "[DONE]"])
        self.events([])

    def events(self, events):
        self.chunk("".join(f"data: {event}\n\n" for event in events).encode())

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def send(self, raw):
        data = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        for name, value in {"Content-Type": "application/json", **raw.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
