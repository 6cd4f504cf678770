"""A stand-in for Slack on loopback, for the real client to talk to. It enforces Slack's limits.

Import the `fake_slack` fixture, or use `with FakeSlack() as slack` and pass `slack.environment` to a process.
"""

import html
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

TOKEN = "xoxb-0000-fake-secret"
WEBHOOK_PATH = "/services/T0/B0/fake-secret"
CHANNEL = "#risk"


@dataclass(frozen=True)
class Answer:
    """A status of None closes the connection without a word."""

    status: int | None
    body: str = ""
    headers: dict = field(default_factory=dict)


def refusal(code):
    return Answer(200, json.dumps({"ok": False, "error": code}))


def _accepted(headers=None, **body):
    return Answer(200, json.dumps({"ok": True, **body}), headers or {})


def words(message):
    """All that a reader sees of a message."""
    return html.unescape("\n".join(block["text"]["text"] for block in message["blocks"]))


def within_limits(message):
    blocks = message.get("blocks", [])
    limits = {"header": 150, "section": 3_000}
    lengths = [(len(b["text"]["text"].encode("utf-16-le")) // 2, limits[b["type"]]) for b in blocks]
    return len(blocks) <= 50 and len(message["text"]) <= 4_000 and all(0 < n <= most for n, most in lengths)


class FakeSlack:
    """`messages` and `uploads` hold what it took. Set `fault` to an `Answer` for every request, or to a
    function of (method, body) that gives one or None."""

    def __init__(self):
        self.messages, self.uploads, self.requests = [], [], []
        self.fault = None
        self.scopes = "chat:write,files:write"
        self._file = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.slack = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.webhook_url = self.url + WEBHOOK_PATH
        self.environment = {
            "SLACK_API_URL": f"{self.url}/api/",
            "SLACK_BOT_TOKEN": TOKEN,
            "SLACK_CHANNEL": CHANNEL,
            "no_proxy": "127.0.0.1,localhost",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def texts(self):
        return [words(message) for message in self.messages]

    def answer(self, path, headers, content):
        method = "webhook" if path.startswith("/services/") else path.rpartition("/")[2]
        if method == "upload":
            body = content
        else:
            is_json = "json" in headers.get("Content-Type", "")
            body = json.loads(content or "{}") if is_json else dict(parse_qsl(content.decode()))
        self.requests.append(method)
        if fault := self.fault(method, body) if callable(self.fault) else self.fault:
            return fault
        if method == "upload":
            self._file = body
            return Answer(200, "OK")
        if method == "webhook":
            if path != WEBHOOK_PATH:
                return Answer(404, "no_service")
            if not within_limits(body):
                return Answer(400, "invalid_blocks")
            self.messages.append(body)
            return Answer(200, "ok")
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return refusal("invalid_auth")
        return self._call(method, body)

    def _call(self, method, body):
        match method:
            case "auth.test":
                return _accepted({"X-OAuth-Scopes": self.scopes})
            case "chat.postMessage":
                if not within_limits(body):
                    return refusal("invalid_blocks")
                ts = f"1700000000.{len(self.messages):06d}"
                self.messages.append(body | {"ts": ts})
                return _accepted(ts=ts, channel="C" + body["channel"].lstrip("#").upper())
            case "files.getUploadURLExternal":
                return _accepted(file_id="F0", upload_url=f"{self.url}/upload")
            case "files.completeUploadExternal":
                if not body.get("channel_id", "").startswith("C"):
                    return refusal("invalid_arguments")
                self.uploads.append(body | {"content": self._file})
                return _accepted(files=[{"id": "F0"}])
        return refusal("unknown_method")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.slack.answer(urlsplit(self.path).path, self.headers, content)
        if answer.status is not None:
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def fake_slack(monkeypatch, isolated_environment):
    """A bot token and a channel in the environment, so that child processes reach it too."""
    with FakeSlack() as slack:
        for name, value in slack.environment.items():
            monkeypatch.setenv(name, value)
        yield slack
