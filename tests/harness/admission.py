"""Somebody else's validating webhook, on loopback, that the real API server consults."""

import json
import ssl
import threading
from base64 import b64encode
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from makeway.kube.tls import pki
from makeway.sandbox.processes import LOOPBACK
from tests.harness.api import Obj
from tests.harness.audit import OPERATOR

DENIAL = "not on a Friday"
_RESOURCES = ("pods", "pods/status", "pods/eviction", "nodes")


class Review(Obj):
    """An AdmissionRequest."""

    name = property(lambda self: self["name"])
    new = property(lambda self: Obj(self["object"] or {}))
    old = property(lambda self: Obj(self["oldObject"] or {}))

    @property
    def resource(self):
        return "/".join(filter(None, (self.at("resource.resource"), self.get("subResource"))))

    @property
    def dry_run(self):
        return self["dryRun"] or bool(self.new.at("deleteOptions.dryRun"))


class AdmissionWebhook(ThreadingHTTPServer):
    """`judge` is given each of the operator's writes to the world's pods and nodes.

    It may take its time, and returns a status code to refuse the write with, or None.
    """

    def __init__(self, world, folder):
        super().__init__((LOOPBACK, 0), _Handler)
        self.judge = lambda review: None
        self.consulted = threading.Event()
        self._world = world
        self._files = pki.renewed({}, {LOOPBACK}, datetime.now(UTC))
        (folder / "tls.pem").write_bytes(self._files[pki.CERTIFICATE] + self._files[pki.KEY])
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "tls.pem")
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def register(self):
        """Returns the configuration, once the API server has begun to call."""
        world = self._world
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": _RESOURCES}
        home = (
            f"(has(request.namespace) ? request.namespace : request.name).startsWith('{world.id}')"
        )
        user = f"request.userInfo.username == '{OPERATOR}' || request.name == 'probe'"
        webhook = {
            "name": "policy.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "rules": [{**rule, "operations": ["CREATE", "UPDATE"]}],
            "matchConditions": [
                {"name": "world", "expression": home},
                {"name": "user", "expression": user},
            ],
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{self.server_port}",
                "caBundle": b64encode(self._files[pki.AUTHORITY]).decode(),
            },
        }
        configuration = world.create(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": world.unique("webhook")},
                "webhooks": [webhook],
            }
        )
        probe = world.pod_manifest("probe")
        world.wait_for(lambda: world.create(probe, dryRun="All") and self.consulted.is_set())
        return configuration

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review = Review(asked.pop("request"))
        self.server.consulted.set()
        code = review.name != "probe" and self.server.judge(review)
        response = {"uid": review["uid"], "allowed": not code}
        if code:
            response["status"] = {"code": code, "message": DENIAL}
        body = json.dumps({**asked, "response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
