"""A small stand-in for Kueue's Workload CRD, and the part that Kueue would play."""

from datetime import UTC, datetime

GROUP = "kueue.x-k8s.io"
HOSTNAME = "kubernetes.io/hostname"


def crd(version, kind="Workload", scope="Namespaced"):
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "properties": {"spec": anything, "status": anything}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def condition(type_, status=True, reason=None):
    return {
        "type": type_,
        "status": str(status),
        "reason": reason or type_,
        "message": "",
        "lastTransitionTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


class Kueue:
    def __init__(self, world, version):
        self.world, self.version = world, version
        world.create(crd(version))

    def topology_aware_flavor(self):
        self.world.create(crd(self.version, "ResourceFlavor", "Cluster"))
        head = {"apiVersion": f"{GROUP}/{self.version}", "kind": "ResourceFlavor"}
        self.world.create({**head, "metadata": {"name": "flavor"}, "spec": {"topologyName": "t"}})

    def workload(self, name, count, *, hosts=None, owner=None):
        """An admitted Workload. With `hosts`, one pod is assigned to each of these nodes."""
        metadata = {"name": name}
        if owner:
            reference = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
            metadata["ownerReferences"] = [{**reference, "name": owner.name, "uid": owner.uid}]
        workload = self.world.create(
            {
                "apiVersion": f"{GROUP}/{self.version}",
                "kind": "Workload",
                "metadata": metadata,
                "spec": {"podSets": [{"name": "main", "count": count}]},
            }
        )
        return self.admit(workload, hosts)

    def admit(self, workload, hosts=None):
        conditions = [condition("QuotaReserved"), condition("Admitted")]
        return self.set_status(
            workload, admission=self._admission(workload, hosts), conditions=conditions
        )

    def swap(self, workload, hosts):
        return self.set_status(
            workload, admission=self._admission(workload, hosts), unhealthyNodes=None
        )

    def set_status(self, workload, **status):
        return self.world.patch(workload, {"status": status}, subresource="status")

    def pod(self, workload, name, **options):
        return self.world.pod(
            f"{workload.name}-{name}",
            labels={"app": workload.name, f"{GROUP}/podset": "main"},
            annotations={f"{GROUP}/workload": workload.name},
            **options,
        )

    def evicted(self, workload):
        """The reason, if the Workload has been told to stop."""
        now = self.world.get(workload)
        return now.is_true("Evicted") and now.condition("Evicted")["reason"]

    def wait_evicted(self, workload):
        return self.world.wait_for(lambda: self.evicted(workload), f"{workload.name} to be evicted")

    def stop(self, workload):
        """Remove its pods, as Kueue does by suspending the Job."""
        pods = self.world.pods(workload.name)
        for pod in pods:
            self.world.delete(pod)
        self.world.wait_gone(*pods)

    def wait_seen(self):
        """Wait until the operator has found the CRD, and read every Workload made so far."""
        probe = self.workload("probe", 1, hosts=["nowhere"])
        pod = self.pod(probe, "0", gates=["example.com/never"])
        match = {"podSelector": {"matchLabels": {"app": "probe"}}}
        policy = self.world.taint_policy("probe", mode="DryRun", match=match)
        self.world.wait_for(lambda: self.world.get(policy).at("status.workloads"))
        for obj in (policy, pod, probe):
            self.world.delete(obj)

    def _admission(self, workload, hosts):
        assignment = {"name": "main", "count": workload.at("spec.podSets.0.count")}
        if hosts:
            assignment["topologyAssignment"] = self._topology(hosts)
        return {"clusterQueue": "queue", "podSetAssignments": [assignment]}

    def _topology(self, hosts):
        if self.version == "v1beta1":
            domains = [{"values": [self.world.unique(host)], "count": 1} for host in hosts]
            return {"levels": [HOSTNAME], "domains": domains}
        values = {"individual": {"prefix": f"{self.world.id}-", "roots": list(hosts)}}
        part = {
            "domainCount": len(hosts),
            "podCounts": {"universal": 1},
            "valuesPerLevel": [values],
        }
        return {"levels": [HOSTNAME], "slices": [part]}
