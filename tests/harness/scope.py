"""One test's share of a cluster: its names, its objects, and their removal."""

import contextlib
import copy
import secrets

from makeway.model.keys import NAMESPACE
from tests.harness import waiting
from tests.harness.api import ApiError, kind_of

WORLD_LABEL = "test.makeway.dev/world"
OWNER_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "Job", "DaemonSet")


def merged(base, override):
    """A deep merge in which lists replace and None removes, as in a merge patch."""
    result = dict(base)
    for key, value in (override or {}).items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result


class Scope:
    def __init__(self, cluster):
        self.cluster = cluster
        self.api = cluster.api
        self.id = self.namespace = f"t{secrets.token_hex(3)}"
        self.labels = {WORLD_LABEL: self.id}
        self.namespaces = []
        self._cluster_objects = []
        self._namespaced_kinds = set()
        self.add_namespace()

    def unique(self, name):
        """The cluster-wide name for a short one: "a" becomes "t1f3c9e-a"."""
        return name if name.startswith(self.id) else f"{self.id}-{name}"

    def add_namespace(self, name=None, labels=None):
        name = self.unique(name or self.id)
        metadata = {"name": name, "labels": {**self.labels, **(labels or {})}}
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.namespaces.append(name)
        account = {"name": "default", "namespace": name}
        self.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
        return name

    def create(self, obj, **params):
        """Create any object, in the test's namespace by default, and remove it after the test."""
        obj = copy.deepcopy(dict(obj))
        kind = kind_of(obj)
        if self.api.is_namespaced(kind):
            obj["metadata"].setdefault("namespace", self.namespace)
        created = self.api.create(obj, **params)
        if "dryRun" in params:
            return created
        if created.namespace in self.namespaces:
            self._namespaced_kinds.add(kind)
        else:
            self._cluster_objects.append(created)
        if obj["kind"] == "CustomResourceDefinition":
            self.wait_for(lambda: self._serves(created))
        return created

    def get(self, kind, name=None):
        """`get("Pod", "a")`, or `get(obj)` for its current state; None if it is gone."""
        return self.api.get(kind, name, self.namespace)

    def list(self, kind, labels=None, **params):
        """The objects of a kind in the test's namespaces; of a cluster-scoped kind, all."""
        namespaces = self.namespaces if self.api.is_namespaced(kind) else [None]
        return [obj for ns in namespaces for obj in self.api.list(kind, ns, labels, **params)]

    def patch(self, obj, body, **options):
        """A merge patch. Options: subresource="status", how="json" or "strategic"."""
        return self.api.patch(obj, body, **options)

    def delete(self, kind, name=None, *, grace=None):
        assert name or isinstance(kind, dict), "name the object to delete"
        self.api.delete(kind, name, self.namespace, grace=grace)

    def wait_for(self, condition, what=None, *, timeout=waiting.TIMEOUT):
        __tracebackhide__ = True
        return waiting.wait_for(condition, what, timeout=timeout, check=self._check_processes)

    stays = staticmethod(waiting.stays)

    def close(self):
        """Remove all that the test made. Emptied namespaces finish going in the background."""
        policies = [obj for obj in self._cluster_objects if obj["apiVersion"].startswith("makeway")]
        for policy in policies:
            self.api.delete(policy)
        for namespace in self.namespaces:
            self.api.delete("Namespace", namespace)  # from here on, nothing is created in it
            self._empty(namespace)
        # By label first: one call, however many nodes there are.
        for kind in {kind_of(obj) for obj in self._cluster_objects if self._is_labelled(obj)}:
            self.api.delete(kind, labelSelector=f"{WORLD_LABEL}={self.id}")
        for obj in reversed(self._cluster_objects):
            if not self._is_labelled(obj):
                self.api.delete(obj)
            if obj["kind"] == "CustomResourceDefinition":
                self._wait_removed(obj)
        if self.cluster.sandbox:
            self.api.delete("ConfigMap", "makeway-pause", NAMESPACE)

    def _is_labelled(self, obj):
        return obj.labels.get(WORLD_LABEL) == self.id and not obj.namespace

    def _serves(self, crd):
        return self.api.serves(f"{crd.spec['names']['kind']}.{crd.spec['group']}")

    def _wait_removed(self, crd):
        """Discovery lags, and the next test would take this CRD for its own."""
        waiting.wait_for(lambda: not (self.api.get(crd) or self._serves(crd)), f"{crd} to go")

    def _empty(self, namespace):
        kinds = {"Pod", *self._namespaced_kinds}
        bare = {kind.partition(".")[0] for kind in kinds}
        if "Deployment" in bare:
            kinds.add("ReplicaSet")
        if "ResourceClaimTemplate" in bare:
            kinds.add("ResourceClaim")

        def owners_first(kind):
            return kind.partition(".")[0] not in OWNER_KINDS, kind != "Pod"

        def remove_all():
            self.api.delete(kind, None, namespace, grace=0)
            left = self.api.list(kind, namespace)
            for obj in left:
                with contextlib.suppress(ApiError):
                    self.api.patch(obj, {"metadata": {"finalizers": None}})
            return not left

        for kind in sorted(kinds, key=owners_first):
            with contextlib.suppress(LookupError, ApiError):  # the test has removed its CRD
                waiting.wait_for(remove_all, f"each {kind} in {namespace} to go")

    def _check_processes(self):
        if self.cluster.sandbox:
            self.cluster.plane.check()
            self.cluster.operators.check_shared()
