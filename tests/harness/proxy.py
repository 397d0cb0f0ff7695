"""A loopback proxy in front of the API server, which injects faults on request."""

import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from makeway.sandbox.processes import LOOPBACK
from tests.harness.waiting import wait_for

HOP_HEADERS = {"connection", "content-length", "host", "transfer-encoding"}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    text: str
    token: str = field(repr=False)
    status: int | None = None  # once answered

    @property
    def json(self):
        return json.loads(self.text or "{}")

    @property
    def watch(self):
        return self.query.get("watch", "").lower() in ("1", "true")

    @property
    def dry_run(self):
        return "dryRun" in self.query or bool(re.search(r'"dryRun":\s*\[\s*"All"', self.text))


@dataclass
class Rule:
    """Which requests to catch, and what to do with them, in the order of the fields."""

    method: str = ""  # a regular expression for the whole method; WATCH also names watches
    path: str = ""  # a regular expression, searched for in the path
    where: Callable | None = None
    dry_run: bool = False  # catch dry runs too
    skip: int = 0  # let this many matches through first
    times: int | None = 1  # None: until removed

    before: Callable | None = None  # called with the Request
    hold: bool = False  # wait for release()
    drop: bool = False  # hang up without forwarding
    status: int | None = None  # answer this without forwarding
    body: dict | str | None = None
    headers: dict = field(default_factory=dict)
    after: Callable | None = None  # called once the API server has answered, before the client sees
    drop_reply: bool = False  # the write lands, but the client never hears

    hits: list = field(default_factory=list, init=False)
    _released: threading.Event = field(default_factory=threading.Event, init=False, repr=False)

    def wait(self, count=1):
        """Wait until it has dealt with, or is holding, this many requests; return the last."""
        wait_for(lambda: len(self.hits) >= count, f"request {count} for {self.method} {self.path}")
        return self.hits[count - 1]

    def release(self):
        """Let held requests go on, and catch no more."""
        self.times = 0
        self._released.set()

    def catches(self, request):
        names = [request.method] + ["WATCH"] * request.watch
        if (
            self.times == 0
            or not any(re.fullmatch(self.method or ".*", name) for name in names)
            or not re.search(self.path, request.path)
            or (request.dry_run and not self.dry_run)
            or (self.where and not self.where(request))
        ):
            return False
        if self.skip:
            self.skip -= 1
            return False
        if self.times is not None:
            self.times -= 1
        return True


@dataclass(eq=False)
class Watch:
    path: str
    upstream: socket.socket
    stalled: bool = False
    ended: bool = False
    ending: bytes | None = None  # what to send last; None hangs up

    def end(self, ending=None):
        self.ended, self.ending = True, ending
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.upstream, socket.SHUT_RDWR)  # wakes the blocked reader


def status_body(code):
    reason = {410: "Expired", 500: "InternalError"}.get(code, http.HTTPStatus(code).phrase)
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason.replace(" ", ""),
        "message": f"injected {code}",
    }


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, plane):
        super().__init__((LOOPBACK, 0), _Handler)
        self.url = f"https://{LOOPBACK}:{self.server_port}"
        self.requests = []  # all that were seen, in order
        self.errors = []  # raised by callbacks; the fixture raises them again
        self.watches = set()
        self.upstream = urlsplit(plane.access.server).netloc
        self.client_tls = plane.access.ssl_context()
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server_tls.load_cert_chain(plane.pki.certificate, plane.pki.key)
        self._rules = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def on(self, method="", path="", **fields):
        """Add a Rule. The first that catches a request has it."""
        self._rules.append(Rule(method, path, **fields))
        return self._rules[-1]

    def stall_watches(self, path=""):
        """Open watches stay open but say nothing more. New ones work, unless a rule holds them."""
        for watch in self._open_watches(path):
            watch.stalled = True

    def cut_watches(self, path=""):
        for watch in self._open_watches(path):
            watch.end()

    def expire_watches(self, path=""):
        """End open watches with 410 Gone, after which a client must list again."""
        event = json.dumps({"type": "ERROR", "object": status_body(410)}) + "\n"
        for watch in self._open_watches(path):
            watch.end(event.encode())

    def clear(self):
        for rule in self._rules:
            rule.release()

    def close(self):
        self.clear()
        for watch in list(self.watches):
            watch.end()
        self.shutdown()
        self.server_close()

    def rule_for(self, request):
        with self._lock:
            self.requests.append(request)
            return next((rule for rule in self._rules if rule.catches(request)), None) or Rule()

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Either side hanging up is everyday business here.
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            self.server_tls.wrap_socket(request, server_side=True) as secured,
        ):
            super().finish_request(secured, client_address)

    def _open_watches(self, path):
        return wait_for(
            lambda: [watch for watch in list(self.watches) if re.search(path, watch.path)],
            f"an open watch on {path!r}",
        )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        server = self.server
        self._upstream = http.client.HTTPSConnection(server.upstream, context=server.client_tls)

    def finish(self):
        self._upstream.close()
        super().finish()

    def log_message(self, *_):
        pass

    def relay(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), body.decode(), token)
        rule = self.server.rule_for(request)
        self._call(rule.before, request)
        is_forwarded = not (rule.drop or rule.status)
        if rule.hold or not is_forwarded:
            rule.hits.append(request)
        if rule.hold:
            rule._released.wait()
        if rule.drop:
            self.close_connection = True
        elif rule.status:
            self._refuse(request, rule)
        else:
            self._forward(request, rule, body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _call(self, callback, request):
        try:
            if callback:
                callback(request)
        except Exception as error:
            self.server.errors.append(error)

    def _refuse(self, request, rule):
        request.status = rule.status
        body = rule.body or status_body(rule.status)
        is_text = isinstance(body, str)
        headers = {"Content-Type": "text/plain" if is_text else "application/json", **rule.headers}
        self._answer(rule.status, headers.items(), (body if is_text else json.dumps(body)).encode())

    def _forward(self, request, rule, body):
        headers = {k: v for k, v in self.headers.items() if k.lower() not in HOP_HEADERS}
        if request.watch:
            headers.pop("Accept-Encoding", None)  # events are relayed line by line
        self._upstream.request(self.command, self.path, body or None, headers)
        response = self._upstream.getresponse()
        request.status = response.status
        self._call(rule.after, request)
        if not rule.hold:
            rule.hits.append(request)
        if rule.drop_reply:
            self.close_connection = True
        elif request.watch and response.status == 200:
            self._stream(request, response)
        else:
            self._answer(response.status, response.getheaders(), response.read())

    def _answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, request, response):
        self.close_connection = True
        watch = Watch(request.path, self._upstream.sock)
        self.server.watches.add(watch)
        try:
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            with contextlib.suppress(OSError, http.client.HTTPException):
                while line := response.readline():
                    if not watch.stalled:
                        self._chunk(line)
            if watch.ending:
                self._chunk(watch.ending)
                self._chunk(b"")
            elif watch.stalled and not watch.ended:
                self.rfile.read()  # stay silent until the client gives up
            elif not watch.ended:
                self._chunk(b"")
        finally:
            self.server.watches.discard(watch)

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
