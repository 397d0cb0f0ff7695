"""A fragmented pair of nodes, and a watch that counts ready replicas."""

import contextlib
import json
import threading
from collections import defaultdict

from makeway.sandbox import marks
from tests.e2e.preemption_helpers import HIGH, LOW, applied
from tests.harness.api import Obj
from tests.harness.builders import MAKEWAY_API

MOVING = "makeway.dev/moving"


class ReadyReplicas:
    """By the label `app`: the number of ready pods after each change to any pod."""

    def __init__(self, world):
        self._world = world
        self._pods = {}
        self._versions = {}
        self.counts = defaultdict(list)
        self._watch = world.api.request(
            "GET", world.api.path("Pod", None, world.namespace), watch="true", resourceVersion=0
        )
        threading.Thread(target=self._follow, daemon=True).start()

    def fewest(self, app, once):
        """The fewest that there have been, since there first were that many."""
        self._world.wait_for(self._has_caught_up, "the watch to catch up")
        counts = self.counts[app]
        return min(counts[counts.index(once) :])

    def _has_caught_up(self):
        pods = self._world.api.list("Pod", self._world.namespace)
        return self._versions == {pod.uid: pod.at("metadata.resourceVersion") for pod in pods}

    def _follow(self):
        with contextlib.suppress(OSError):  # it ends with the control plane
            for event in map(json.loads, filter(None, self._watch.iter_lines())):
                assert event["type"] != "ERROR", event
                pod = Obj(event["object"])
                ready = event["type"] != "DELETED" and pod.is_true("Ready") and not pod.terminating
                app = pod.labels.get("app")
                self._pods[pod.uid] = app, ready
                self.counts[app].append(list(self._pods.values()).count((app, True)))
                self._versions[pod.uid] = pod.at("metadata.resourceVersion")
                if event["type"] == "DELETED":
                    del self._versions[pod.uid]


def allow_moves(world, operator, **rule):
    """Returns once the webhook, if the operator serves it, is sent every new pod."""
    spec = {"mode": "Enforce", "relocate": {"for": world.match(), "from": world.match(), **rule}}
    head = {"apiVersion": MAKEWAY_API, "kind": "PreemptionPolicy"}
    world.wait_seen()
    applied(
        world, world.create({**head, "metadata": {"name": world.unique("moves")}, "spec": spec})
    )
    if "--webhook-url" in operator.flags:
        world.wait_webhook_sees_all_pods()


class Scene:
    """Replicas of one GPU on the only node that is large enough for the job, and room elsewhere."""

    def __init__(self, world, app="web", replicas=1, *, make=None, held=False, **options):
        """With `held`, a pod of the app is not started until the test lets it."""
        self.world, self.app, self.replicas = world, app, replicas
        self.where = {"spec": {"nodeSelector": {"scene": app}}}
        self.source = self.node("source", replicas + 1)
        options = {"priority": HIGH, "gpus": 1, "start": "never" if held else None} | options
        self.owner = (make or world.deployment)(app, replicas, **self.where, **options)
        if held:
            world.wait_for(lambda: len(world.pods(app)) == replicas)
            world.let_start(*world.pods(app))
        self.pods = world.wait_replicas(self.owner)
        self.target = self.node("target", replicas)

    def node(self, name, gpus):
        return self.world.node(f"{self.app}-{name}", gpus=gpus, labels={"scene": self.app})

    def job_manifest(self, priority=LOW):
        options = {"priority": priority, "gpus": self.replicas + 1, **self.where}
        return self.world.pod_manifest(f"{self.app}-job", **options)

    def submit(self, priority=LOW):
        self.job = self.world.create(self.job_manifest(priority))
        return self.job

    def replacement(self, *, bound=True):
        def new_pods():
            known = {pod.uid for pod in self.pods}
            return [p for p in self.live() if p.uid not in known and (p.node or not bound)]

        return self.world.wait_for(new_pods)[0]

    def live(self):
        return [pod for pod in self.world.pods(self.app) if not pod.terminating]

    def wait_undone(self, why):
        """Its first pods are their ReplicaSet's again, and no other is left."""
        world = self.world
        record = world.wait_preemption(self.job, "Abandoned")
        assert why in f"{record.at('status.reason')}: {record.at('status.message')}"

        def as_before():
            now = {pod.uid: (pod.labels, pod["metadata"]["ownerReferences"]) for pod in self.live()}
            return now == {p.uid: (p.labels, p["metadata"]["ownerReferences"]) for p in self.pods}

        world.wait_for(as_before)
        assert (world.evicted(), world.holds()) == ([], {})
        return record


def started_at_once():
    return {"spec": {"template": {"metadata": {"annotations": {marks.START_SECONDS: "0"}}}}}
