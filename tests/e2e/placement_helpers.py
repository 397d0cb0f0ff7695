"""What the placement scenarios share: pods with a preference, and a policy that is in force."""

import base64
import contextlib
import json
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from makeway.sandbox.processes import LOOPBACK

GATE = "makeway.dev/placement"
POLICY = "makeway.dev/placement-policy"
PLUGIN = "makeway.dev/preferred-plugin"
OTHER_GATE = "example.com/quota"
RACK = "example.com/rack"
FAST = {"example.com/pool": "fast"}
SOFT_TAINT = {"key": "example.com/spot", "effect": "PreferNoSchedule"}
LIKES_TAINT = [{**SOFT_TAINT, "operator": "Exists"}]

_IN_POOL = {"matchExpressions": [{"key": "example.com/pool", "operator": "In", "values": ["fast"]}]}
PREFERS_FAST = {
    "affinity": {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "preference": _IN_POOL}
            ]
        }
    }
}


def hard_spread(key=RACK, **fields):
    return {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", **fields}


def fan(world, name, **options):
    """A one-CPU pod that prefers the fast pool."""
    return world.pod(name, **{"cpu": 1, "spec": PREFERS_FAST, **options})


def wait_nodes_known(world):
    """Wait until the operator's cache has every node made so far: its watch keeps their order."""
    marker = f"example.com/{world.id}"
    world.patch(world.own_nodes()[0], {"metadata": {"labels": {marker: "yes"}}})
    probe = world.placement_policy("probe", mode="DryRun", defaultSpread=[hard_spread(marker)])
    world.wait_for(lambda: world.get(probe).is_true("TopologyKeysFound"))
    world.delete(probe)


def enforce(world, **spec):
    """A policy, once the webhook applies it and a leader knows the world's nodes."""
    wait_nodes_known(world)
    policy = world.placement_policy(**spec)
    probe = world.pod_manifest("probe", spec=PREFERS_FAST, annotations={PLUGIN: "NodeAffinity"})
    world.wait_for(lambda: world.create(probe, dryRun="All").annotations.get(POLICY) == policy.name)
    return policy


def by_node(world, pods):
    """How many of the pods each node has, by its short name."""
    return Counter(pod.node.removeprefix(f"{world.id}-") for pod in pods)


def nominations(world):
    """The short name of the node that the operator last nominated for each pod, or None."""
    nodes = {
        call.name: call.body["status"]["nominatedNodeName"]
        for call in world.writes("pods/status")
        if call.ok
    }
    return {pod: node and node.removeprefix(f"{world.id}-") for pod, node in nodes.items()}


@contextlib.contextmanager
def later_webhook(world, patch):
    """A mutating webhook that runs after makeway's. Yields the pods that it is shown."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            seen.append(request["object"])
            review["response"] = {
                "uid": request["uid"],
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(patch(request["object"])).encode()).decode(),
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

        def log_message(self, *_):
            pass

    pki = world.cluster.plane.pki
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki.certificate, pki.key)
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            world.create(_configuration(world, server.server_port, pki.ca.read_bytes()))
            probe = world.pod_manifest("probe")
            world.wait_for(lambda: world.create(probe, dryRun="All") and seen)
            yield seen
        finally:
            server.shutdown()


def _configuration(world, port, ca):
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
    webhook = {
        "name": "later.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": world.labels},
        "rules": [{**rule, "resources": ["pods"]}],
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}",
            "caBundle": base64.b64encode(ca).decode(),
        },
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": world.unique("later")},  # They run in the order of their names.
        "webhooks": [webhook],
    }
