"""Keyword builders for what a scenario is made of. Each creates its object and returns it."""

import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from makeway.sandbox import marks, objects
from tests.harness.api import name_of
from tests.harness.scope import WORLD_LABEL, Scope, merged

MAKEWAY_API = "makeway.dev/v1alpha1"


def present(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def in_parallel(function, items):
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(function, items))


class Builders(Scope):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.driver = f"{self.id}.gpu.example.com"
        self._made = set()
        self._making = threading.Lock()
        # On a cluster that others use, this keeps their pods off nodes that run nothing.
        fence = {"key": WORLD_LABEL, "value": self.id, "effect": "NoSchedule"}
        self._fence = [] if cluster.sandbox else [fence]

    # Nodes and devices

    def node(self, name="node", *, gpus=0, devices=None, labels=None, taints=(), **capacity):
        """`capacity`: cpu=32, memory="256Gi", pods=110, resources={"nvidia.com/gpu": 8}."""
        name = self.unique(name)
        if devices := devices or [objects.gpu(index) for index in range(gpus)]:
            self.slice(name, devices)
        # A real cluster's DaemonSets tolerate the fence, but they select Linux nodes.
        system = {"kubernetes.io/os": "simulated"} if self._fence else {}
        labels = {**self.labels, **system, **(labels or {})}
        taints = [*taints, *self._fence]
        return self.create(objects.node(name, labels=labels, taints=taints, **capacity))

    def nodes(self, count, prefix="node", **options):
        return in_parallel(lambda index: self.node(f"{prefix}-{index}", **options), range(count))

    def slice(self, node, devices, *, name=None, spec=None):
        """A ResourceSlice of the test's driver, in a pool named after the node."""
        self.device_class()
        obj = objects.resource_slice(self.unique(name_of(node)), devices, driver=self.driver)
        metadata = {"name": self.unique(name or obj["metadata"]["name"]), "labels": self.labels}
        return self.create(merged(obj, {"metadata": metadata, "spec": spec or {}}))

    def device_class(self):
        """The name of the class that holds every device of the test's driver."""
        return self._once(objects.device_class(self.driver))

    def claim_spec(self, gpus=1, selector=None):
        return objects.claim_spec(gpus, device_class=self.device_class(), selector=selector)

    def claim(self, name, gpus=1, *, selector=None, spec=None):
        """A named ResourceClaim, for `pod(claims=[...])`."""
        spec = spec or self.claim_spec(gpus, selector)
        return self._object(objects.DRA_API, "ResourceClaim", name, spec)

    def claim_template(self, spec, namespace=None):
        """The name of a ResourceClaimTemplate with this claim spec."""
        name = "claim-" + hashlib.sha256(json.dumps(spec).encode()).hexdigest()[:8]
        return self._once(objects.claim_template(name, namespace or self.namespace, spec))

    def priority_class(self, value, *, never=False):
        """The name of the test's class with this value."""
        name = self.unique(f"p{value}{'-never' * never}")
        return self._once(objects.priority_class(name, value, never=never))

    # Pods and their owners

    def pod_template(
        self,
        *,
        priority=None,  # a number, or the name of a class
        never=False,  # with a number: its class says preemptionPolicy: Never
        cpu=None,
        memory=None,
        resources=None,
        gpus=0,
        selector=None,  # CEL, for the GPUs
        claim=None,  # a whole claim spec, made into a template
        claims=(),  # named ResourceClaims
        node=None,  # selected by hostname; the scheduler still binds
        start=None,  # seconds, or "never"
        stop=None,  # seconds, or "never"
        ready=True,
        grace=None,
        tolerations=(),
        gates=(),
        labels=None,
        annotations=None,
        finalizers=None,
        namespace=None,
        spec=None,  # merged in last
    ):
        if isinstance(priority, int):
            priority = self.priority_class(priority, never=never)
        sources = [{"name": name_of(c), "resourceClaimName": name_of(c)} for c in claims]
        if claim or gpus:
            template = self.claim_template(claim or self.claim_spec(gpus, selector), namespace)
            sources.append({"name": "gpu", "resourceClaimTemplateName": template})
        container = {
            "name": "main",
            "image": "example.com/pause",
            "resources": {
                "requests": {**present(cpu=cpu, memory=memory), **(resources or {})},
                "limits": resources or {},
                "claims": [{"name": source["name"]} for source in sources],
            },
        }
        hostname = {"kubernetes.io/hostname": self.unique(name_of(node))} if node else {}
        base = present(
            containers=[container],
            nodeSelector={**self.labels, **hostname},
            priorityClassName=priority,
            resourceClaims=sources or None,
            terminationGracePeriodSeconds=grace,
            tolerations=list(tolerations) or None,
            schedulingGates=[{"name": gate} for gate in gates] or None,
            automountServiceAccountToken=False,
        )
        spec = merged(base, spec)
        if self._fence:
            spec["tolerations"] = [*spec.get("tolerations", []), *self._fence]
        behaviour = {
            marks.START_SECONDS: start,
            marks.STOP_SECONDS: stop,
            marks.READY: None if ready else "false",
        }
        steering = {key: str(value) for key, value in present(**behaviour).items()}
        metadata = present(
            labels=labels, annotations={**steering, **(annotations or {})}, finalizers=finalizers
        )
        return {"metadata": metadata, "spec": spec}

    def pod_manifest(self, name, **options):
        """The pod that `pod` would create. Its class and claim template are created."""
        namespace = options.get("namespace") or self.namespace
        head = {"name": name, "namespace": namespace}
        return merged(
            {"apiVersion": "v1", "kind": "Pod", "metadata": head}, self.pod_template(**options)
        )

    def pod(self, name, **options):
        return self.create(self.pod_manifest(name, **options))

    def deployment(self, name, replicas=1, *, owner_spec=None, **options):
        """Its pods, like those of `job` and `stateful_set`, have the label app=NAME."""
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
        return self._owner("apps/v1", "Deployment", name, merged(spec, owner_spec), options)

    def stateful_set(self, name, replicas=1, *, owner_spec=None, **options):
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "podManagementPolicy": "Parallel",
        }
        return self._owner("apps/v1", "StatefulSet", name, merged(spec, owner_spec), options)

    def daemon_set(self, name, **options):
        spec = {"selector": {"matchLabels": {"app": name}}}
        return self._owner("apps/v1", "DaemonSet", name, spec, options)

    def job(self, name, pods=1, *, indexed=False, backoff_limit=None, owner_spec=None, **options):
        spec = present(
            parallelism=pods,
            completions=pods,
            completionMode="Indexed" if indexed else None,
            backoffLimit=backoff_limit,
            template={"spec": {"restartPolicy": "Never"}},
        )
        return self._owner("batch/v1", "Job", name, merged(spec, owner_spec), options)

    def pdb(self, name, labels=None, *, min_available=None, max_unavailable=None, spec=None):
        """A budget over the pods with these labels; by default, app=NAME."""
        base = present(
            selector={"matchLabels": {"app": name} if labels is None else labels},
            minAvailable=min_available,
            maxUnavailable=max_unavailable,
        )
        return self._object("policy/v1", "PodDisruptionBudget", name, merged(base, spec))

    # makeway's kinds

    def match(self, match=None):
        """A policy's match, narrowed to the test's namespaces. A number names a priority class."""
        if isinstance(match, int):
            match = {"priorityClassNames": [self.priority_class(match)]}
        return merged({"namespaceSelector": {"matchLabels": self.labels}}, match)

    def preemption_policy(
        self,
        name="preempt",
        *,
        mode="Enforce",
        for_=None,
        from_=None,
        take_over=None,
        delay=None,
        protect=None,  # rules as the CRD spells them; `match` may be left out
        preempt=True,  # False: the policy only protects
    ):
        spec = {"mode": mode}
        if preempt:
            sides = {"for": self.match(for_), "from": self.match(from_)}
            spec["preempt"] = present(**sides, takeOver=take_over, delay=delay)
        if protect:
            spec["protect"] = [{**rule, "match": self.match(rule.get("match"))} for rule in protect]
        return self._object(MAKEWAY_API, "PreemptionPolicy", self.unique(name), spec)

    def taint_policy(self, name="taints", *, mode="Enforce", match=None, **spec):
        spec = {"mode": mode, "match": self.match(match), **spec}
        return self._object(MAKEWAY_API, "TaintPolicy", self.unique(name), spec)

    def placement_policy(self, name="placement", *, mode="Enforce", match=None, **spec):
        spec = {"mode": mode, "match": self.match(match), **spec}
        return self._object(MAKEWAY_API, "PlacementPolicy", self.unique(name), spec)

    def workload(self, name, count=1, *, topology=None, **spec):
        """One pod set, `main`, unless podSets= is given. `topology`: {"required": KEY}."""
        pod_sets = [present(name="main", count=count, topologyRequest=topology)]
        return self._object(MAKEWAY_API, "Workload", name, {"podSets": pod_sets, **spec})

    def _owner(self, api_version, kind, name, spec, options):
        template = merged({"metadata": {"labels": {"app": name}}}, self.pod_template(**options))
        spec = merged({"template": template}, spec)
        return self._object(api_version, kind, name, spec, options.get("namespace"))

    def _object(self, api_version, kind, name, spec, namespace=None):
        metadata = present(name=name, namespace=namespace)
        return self.create(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        )

    def _once(self, obj):
        key = (obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"])
        with self._making:
            if key not in self._made:
                self.create(obj)
                self._made.add(key)
                if obj["kind"] == "PriorityClass":
                    self.wait_class_admitted(name_of(obj))
        return name_of(obj)

    def wait_class_admitted(self, priority_class):
        """Admission finds classes in a cache, and refuses a pod that comes before its class."""
        probe = self.pod_manifest("probe", priority=priority_class)
        path = self.api.path("Pod", None, self.namespace)
        self.wait_for(
            lambda: (
                "no PriorityClass" not in self.api.request("POST", path, probe, dryRun="All").text
            )
        )
