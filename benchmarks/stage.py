"""A fresh control plane for one measurement, and quick ways to fill it and to time it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from urllib.parse import urlsplit

from benchmarks.usage import settle
from makeway.model import keys
from makeway.sandbox import objects
from tests.harness.builders import in_parallel
from tests.harness.cluster import sandbox_cluster
from tests.harness.waiting import wait_for

BATCH, URGENT = "batch", "urgent"
"""Each is both a namespace and a priority class."""
TAKEN_OVER = "urgent-never"
PATIENCE = 600


def scaled(number, scale):
    return max(1, round(number * scale))


@contextmanager
def stage(**options):
    """With Kubernetes' default feature gates, and no audit log."""
    with sandbox_cluster(audit=False, alpha_dra=False, **options) as cluster:
        client = cluster.plane.client
        for name, value in ((BATCH, 10), (URGENT, 1000)):
            client.create_namespace(name)
            client.create(objects.priority_class(name, value))
        client.create(objects.priority_class(TAKEN_OVER, 1000, never=True))
        yield cluster


def create_all(cluster, manifests):
    def create(manifest):
        cluster.plane.client.create(manifest)

    in_parallel(create, manifests)


def pod(name, namespace, *, cpu, gpus=0, meta=(), container=(), **spec):
    """`gpus` needs the ResourceClaimTemplate that `gpu_template` builds."""
    resources = {"requests": {"cpu": str(cpu)}}
    if gpus:
        resources["claims"] = [{"name": "gpu"}]
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": f"gpus-{gpus}"}]
    main = {"name": "main", "image": "example.com/pause", "resources": resources, **dict(container)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **dict(meta)},
        "spec": {"containers": [main], "priorityClassName": namespace, **spec},
    }


def gpu_template(namespace, gpus):
    return objects.claim_template(f"gpus-{gpus}", namespace, objects.claim_spec(gpus))


def custom(kind, name, spec, **metadata):
    head = {"apiVersion": keys.API_VERSION, "kind": kind}
    return {**head, "metadata": {"name": name, **metadata}, "spec": spec}


def preemption_policy(mode="Enforce"):
    preempt = {
        "for": {"priorityClassNames": [URGENT, TAKEN_OVER]},
        "from": {"priorityClassNames": [BATCH]},
        "takeOver": [TAKEN_OVER],
    }
    return custom("PreemptionPolicy", "bench", {"mode": mode, "preempt": preempt})


def start_operator(cluster, *flags):
    operator = cluster.operators.start(*flags)
    settle(cluster)
    return operator


def pods_path(namespace):
    return f"/api/v1/namespaces/{namespace}/pods"


def wait_all_running(cluster, namespace):
    stragglers = f"{pods_path(namespace)}?fieldSelector=status.phase!%3DRunning&resourceVersion=0"
    settle(cluster)
    wait_for(lambda: not cluster.plane.client.items(stragglers), "pods to run", timeout=PATIENCE)
    settle(cluster)


def seconds_to_bind(cluster, namespace, count, action):
    """From the start of `action` until a watch has shown that many more pods bound."""
    path = pods_path(namespace)
    version = cluster.plane.client.get(f"{path}?limit=1")["metadata"]["resourceVersion"]
    watching = threading.Event()
    with ThreadPoolExecutor(1) as thread:  # the server ends a watch that is not being read
        last_bind = thread.submit(_last_bind, cluster.plane.access, path, version, count, watching)
        watching.wait(PATIENCE)
        began = time.perf_counter()
        action()
        return last_bind.result() - began


def _last_bind(access, path, version, count, watching):
    address, tls = urlsplit(access.server).netloc, access.ssl_context()
    while True:
        query = f"watch=true&resourceVersion={version}&fieldSelector=spec.nodeName!%3D"
        with closing(HTTPSConnection(address, context=tls, timeout=PATIENCE)) as connection:
            connection.request("GET", f"{path}?{query}", headers=access.headers())
            lines = connection.getresponse()
            watching.set()
            for event in map(json.loads, lines):
                if event.get("type", "ERROR") == "ERROR":
                    raise RuntimeError(f"the watch failed with {count} pods unbound: {event}")
                version = event["object"]["metadata"]["resourceVersion"]
                count -= event["type"] == "ADDED"
                if not count:
                    return time.perf_counter()
