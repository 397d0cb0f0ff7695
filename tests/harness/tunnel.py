"""A loopback proxy of the kind that a kubeconfig's `proxy-url` names."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from makeway.sandbox.processes import LOOPBACK


class Tunnel(ThreadingHTTPServer):
    """Joins every CONNECT to one loopback port, whatever address it asks for."""

    def __init__(self, port, *, authorization=None, tls=None):
        super().__init__((LOOPBACK, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.target, self.authorization = (LOOPBACK, port), authorization
        self.address = f"{LOOPBACK}:{self.server_port}"
        self.asked, self.authorizations = set(), set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.asked.add(self.path)
        self.server.authorizations.add(given := self.headers["Proxy-Authorization"])
        if self.server.authorization not in (None, given):
            self.send_error(407)
            return
        with socket.create_connection(self.server.target) as upstream:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=_copy, args=(upstream, self.connection), daemon=True).start()
            _copy(self.connection, upstream)

    def log_message(self, *_):
        pass


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
