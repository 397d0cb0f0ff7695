"""Kueue's queues and Jobs for one test, and what can be observed of them."""

import time

from makeway.model.units import format_time
from tests.e2e.kueue_helpers import HOSTNAME
from tests.harness.scope import WORLD_LABEL, merged
from tests.kueue.controller import API, DRIVER, GPU_QUOTA

QUEUE = "kueue.x-k8s.io/queue-name"
WORKLOAD = "Workload.kueue.x-k8s.io"
HOLD = "makeway.dev/hold"
TOLERATES_HOLD = [{"key": HOLD, "operator": "Exists", "effect": "NoSchedule"}]


class Queues:
    POOL = "example.com/pool"
    """The flavor's own label, which the test's nodes get unless it says otherwise."""

    def __init__(self, world):
        self.world = world
        world.driver = DRIVER  # Kueue's configuration names the DeviceClass
        node = world.node
        world.node = lambda name, labels=None, **options: node(
            name, labels={self.POOL: "main", **(labels or {})}, **options
        )

    def enforce(self):
        """A PreemptionPolicy, once the webhook that it needs sees the test's pods."""
        self.world.preemption_policy()
        self.world.wait_webhook_sees_all_pods()

    def delete(self, owner):
        self.world.delete(owner)
        self.world.wait_for(lambda: not self.world.pods(owner), f"the pods of {owner} to go")

    def queue(self, *, topology=False, gpus=100, checked=False, **flavor):
        """A ClusterQueue over the test's nodes, with the LocalQueue `queue` in each namespace."""
        world, name = self.world, self.world.unique("queue")
        flavor = {"nodeLabels": {**world.labels, self.POOL: "main"}, **flavor}
        if topology:
            self._create("Topology", name, {"levels": [{"nodeLabel": HOSTNAME}]})
            flavor["topologyName"] = name
        self._create("ResourceFlavor", name, flavor)
        quotas = {"cpu": 1000, GPU_QUOTA: gpus}
        resources = [{"name": key, "nominalQuota": amount} for key, amount in quotas.items()]
        group = {"coveredResources": [*quotas], "flavors": [{"name": name, "resources": resources}]}
        selector = {"matchLabels": {WORLD_LABEL: world.id}}
        spec = {"namespaceSelector": selector, "resourceGroups": [group]}
        if checked:
            check = self._create("AdmissionCheck", name, {"controllerName": "example.com/check"})
            active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
            active["lastTransitionTime"] = format_time(time.time())
            world.patch(check, {"status": {"conditions": [active]}}, subresource="status")
            spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": name}]}
        self._create("ClusterQueue", name, spec)
        for namespace in world.namespaces:
            self._create("LocalQueue", "queue", {"clusterQueue": name}, namespace=namespace)

    def priority_class(self, value):
        name = self.world.unique(f"class-{value}")
        head = {"apiVersion": API, "kind": "WorkloadPriorityClass", "metadata": {"name": name}}
        return {"kueue.x-k8s.io/priority-class": self.world.create({**head, "value": value}).name}

    def job(self, name, pods=1, *, metadata=None, cpu=1, **options):
        """A queued Job that fails with its first pod, unless `backoff_limit` says otherwise."""
        limit = options.pop("backoff_limit", 0)
        spec = {
            "parallelism": pods,
            "completions": 100 if metadata else pods,
            "backoffLimit": limit,
        }
        spec["template"] = {"spec": {"restartPolicy": "Never"}}
        return self._owner("batch/v1", "Job", name, spec, metadata, cpu=cpu, **options)

    def deployment(self, name, replicas, **options):
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
        return self._owner("apps/v1", "Deployment", name, spec, None, cpu=1, **options)

    def group_pod(self, group, name, total, **options):
        """A plain pod of a group, whose Workload has the group's name."""
        labels = {QUEUE: "queue", "kueue.x-k8s.io/pod-group-name": group, "app": group}
        annotations = {"kueue.x-k8s.io/pod-group-total-count": str(total)}
        metadata = {"labels": labels, "annotations": annotations}
        manifest = self.world.pod_manifest(name, cpu=1, **options)
        return self.world.create(merged(manifest, {"metadata": metadata}))

    def pass_check(self, job):
        """Play the controller of the admission check, once the Job has its quota."""
        self.world.wait_for(lambda: self.workload(job).is_true("QuotaReserved"))
        (check,) = self.world.wait_for(lambda: self.workload(job).at("status.admissionChecks"))
        status = {"admissionChecks": [{**check, "state": "Ready"}]}
        self.world.patch(self.workload(job), {"status": status}, subresource="status")

    def workloads(self, job):
        return [
            w
            for w in self.world.list(WORKLOAD)
            if w.at("metadata.ownerReferences.0.uid") == job.uid
        ]

    def workload(self, job):
        """The Job's current Workload."""
        current = self.world.wait_for(
            lambda: [each for each in self.workloads(job) if not each.is_true("Finished")]
        )
        return current[0]

    def stops(self, job):
        """The reason of each time that makeway has stopped one of the Job's Workloads."""
        names = {workload.name for workload in self.workloads(job)}
        return [
            condition["reason"]
            for call in self.world.writes("workloads/status")
            if call.ok and call.name in names
            for condition in call.body["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == ("Evicted", "True")
            if "(requeued: " not in condition["message"]  # letting it back in repeats the condition
        ]

    def wait_kept_out(self, job):
        """Until its pods have gone, and Kueue has taken its quota back."""
        self.world.wait_for(
            lambda: self.kept_out(job) and not self.world.pods(job), f"{job} to be kept out"
        )

    def kept_out(self, job):
        workload = self.workload(job)
        return workload.is_true("makeway.dev/KeptOut") and not workload.at("status.admission")

    def wait_readmitted(self, job):
        self.world.wait_for(
            lambda: (now := self.workload(job)).is_true("Admitted") and not now.is_true("Evicted"),
            f"{job} to be admitted again",
        )

    def untouched(self, job):
        workload = self.workload(job)
        harmed = workload.condition("Evicted") or workload.at("status.unhealthyNodes")
        return not harmed and not self.world.get(job).is_true("Failed")

    def close(self):
        for namespace in self.world.namespaces:
            for kind in (
                "Job",
                "Deployment",
                WORKLOAD,
            ):  # a group's Workload has finalizers on its pods
                self.world.api.delete(kind, None, namespace)

    def _owner(self, api_version, kind, name, spec, metadata, queue_labels=None, **options):
        template = merged(
            {"metadata": {"labels": {"app": name}}}, self.world.pod_template(**options)
        )
        head = {"name": name, "labels": {QUEUE: "queue", **(queue_labels or {})}}
        return self.world.create(
            {
                "apiVersion": api_version,
                "kind": kind,
                "metadata": merged(head, metadata),
                "spec": merged({"template": template}, spec),
            }
        )

    def _create(self, kind, name, spec, **metadata):
        return self.world.create(
            {"apiVersion": API, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}
        )
