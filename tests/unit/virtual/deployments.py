"""A Deployment on virtual time, with its ReplicaSet and disruption controllers simulated."""

import itertools

from makeway.controllers.webhooks.mutation import mutate

HASH = "pod-template-hash"


class App:
    """A Deployment, and what Kubernetes' controllers would do for it and for its budget."""

    def __init__(self, virtual, *nodes, name="web", spare=0, startup=5, cpu=1, **spec):
        self.virtual, self.name, self.startup, self.cpu = virtual, name, startup, cpu
        self.fewest_ready, self.most_pods, self.deleted = len(nodes), len(nodes), []
        self.creates = self.meets_webhook = True
        self._spare, self._numbers, self._seen = spare, itertools.count(), {}
        self.deployment = virtual.create(
            "Deployment",
            name,
            spec={"replicas": len(nodes), **spec},
            status={"observedGeneration": 1},
        )
        self.replica_set = self.add_replica_set("a", len(nodes))
        self.budget = virtual.budget(name, allowed=spare, desired=len(nodes) - spare)
        for node in nodes:
            self._seen[self._create(on=node).name] = virtual.now - startup
        self._due = None
        virtual.server.listeners.append(self._changed)
        self._sync()

    def add_replica_set(self, template, replicas):
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": self.name, HASH: template}},
        }
        metadata = owned_by(self.deployment)
        return self.virtual.create(
            "ReplicaSet", f"{self.name}-{template}", metadata=metadata, spec=spec
        )

    def pods(self):
        pods = self.virtual.all("Pod")
        return [p for p in pods if p.labels.get("app") == self.name and not p.terminating]

    def places(self):
        return {pod.name: pod.node for pod in self.pods()}

    def detached(self):
        return [pod.name for pod in self.pods() if HASH not in pod.labels]

    def _create(self, **options):
        name, labels = f"{self.name}-{next(self._numbers)}", {"app": self.name, HASH: "a"}
        metadata = owned_by(self.replica_set)
        return self.virtual.pod(name, cpu=self.cpu, labels=labels, metadata=metadata, **options)

    def _changed(self, plural, obj=None, _event=None):
        bound = plural == "pods" and obj and obj["spec"].get("nodeName")
        name = obj["metadata"]["name"] if bound else ""
        if name.startswith(f"{self.name}-") and name not in self._seen:
            self.virtual.loop.call_soon(self._sync)  # the virtual kubelet has made it Ready at once
        if plural in ("pods", "replicasets"):
            self._due = self._due or self.virtual.loop.call_later(0.03, self._sync)

    def _sync(self):
        virtual, self._due = self.virtual, None
        for pod in self.pods():
            if HASH in pod.labels and not pod.at("metadata.ownerReferences.0.controller"):
                virtual.patch(pod, metadata=owned_by(self.replica_set))
            if pod.node and pod.name not in self._seen:
                virtual.loop.call_later(self.startup, self._changed, "pods")
            started = (
                pod.node
                and virtual.now >= self._seen.setdefault(pod.name, virtual.now) + self.startup
            )
            if pod.node and pod.is_true("Ready") != started:
                ready = {"type": "Ready", "status": str(started)}
                virtual.patch(pod, status={"conditions": [ready]})
        own = [pod for pod in self.pods() if HASH in pod.labels]
        wanted = virtual.get(self.replica_set).spec["replicas"]
        if len(own) < wanted and self.creates:
            self._create(**self._gates() if self.meets_webhook else {})
        elif len(own) > wanted:
            surplus = min(own, key=_deletion_order)
            self.deleted.append(surplus.name)
            virtual.server.terminate(surplus)
        ready = sum(pod.is_true("Ready") for pod in self.pods())
        self.fewest_ready = min(self.fewest_ready, ready)
        self.most_pods = max(self.most_pods, len(self.pods()))
        status = {"currentHealthy": ready, "desiredHealthy": wanted - self._spare}
        status["disruptionsAllowed"] = max(ready - status["desiredHealthy"], 0)
        if not status.items() <= virtual.get(self.budget).status.items():
            virtual.patch(self.budget, status=status)

    def _gates(self):
        runtime = self.virtual.runtime
        runtime.leadership.leader_alive = True
        body = {"metadata": {"namespace": "default", **owned_by(self.replica_set)}, "spec": {}}
        return mutate(runtime, body).patch.get("spec", {})


def owned_by(obj):
    owner = {"apiVersion": "apps/v1", "kind": obj["kind"], "name": obj.name, "uid": obj.uid}
    return {"ownerReferences": [{**owner, "controller": True}]}


def _deletion_order(pod):
    cost = int(pod.annotations.get("controller.kubernetes.io/pod-deletion-cost", 0))
    return pod.is_true("Ready"), cost, pod.name
