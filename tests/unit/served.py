"""A cluster view filled from JSON, by the same path as the operator's."""

import json

import msgspec

from makeway.kube.informer.store import Store
from makeway.model.cluster import Cluster
from makeway.model.kinds import KIND_OF
from makeway.model.versions import ServerVersion


def cluster_of(*objects, minor=37):
    cluster = Cluster(objects)
    cluster.set_server_version(ServerVersion(f"v1.{minor}.0"))
    return cluster


def serve(cluster, stored, name, **fields):
    """Deliver an object down the watch. It need not be readable."""
    kind = KIND_OF[stored]
    metadata = {"name": name, "uid": f"uid-{name}", "resourceVersion": "9"}
    metadata |= {"namespace": "default"} if kind.namespaced else {}
    raw = msgspec.Raw(json.dumps({"metadata": metadata, **fields}))
    Store(kind, cluster, lambda *_: None).watched("MODIFIED", raw)
    return cluster
